"""A resume mends what it can, and never trains over a model."""

import shutil

import numpy as np
import pytest

from afed_lightning import InputError, fit
from afed_lightning.runs.checkpoint import load_checkpoint, save_checkpoint
from afed_lightning.runs.folder import LATEST, PREVIOUS, RunFolder
from tests.training import applicants, model_bytes, train


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), {"method.name": "fedavg", "train.checkpoint_seconds": 0}).folder


@pytest.fixture
def run(tmp_path, whole):
    return shutil.copytree(whole, tmp_path / "run")


def resume(folder, *layers):
    return fit({"resume": folder}, *layers, data=applicants(), progress=False)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("change", ["more rounds", "rounds edited", "no summary"])
def test_a_model_with_no_checkpoint_is_not_trained_over(run, whole, change):
    for name in (LATEST, PREVIOUS, *(["summary.json"] if change == "no summary" else [])):
        (run / name).unlink()
    if change == "rounds edited":
        edit(run / "config.yaml", "rounds: 4", "rounds: 6")
    with pytest.raises(InputError, match="no checkpoint"):
        resume(run, {"train.rounds": 6} if change == "more rounds" else {})
    assert model_bytes(run) == model_bytes(whole)


@pytest.mark.parametrize("keys", [{"method.name": "fedavg", "train.patience": 9}, {"method.name": "scorecard"}])
def test_a_run_that_might_have_ended_early_and_did_not_is_not_called_finished(tmp_path, keys):
    columns = {"data.label": "hired", "data.sensitive": "sex", "wandb.mode": "disabled"}
    fit(columns, keys, {"train.rounds": 3, "out": tmp_path}, data=applicants(), progress=False)
    for name in (LATEST, PREVIOUS):
        (tmp_path / name).unlink(missing_ok=True)
    with pytest.raises(InputError, match="no checkpoint"):
        resume(tmp_path, {"train.rounds": 6})


@pytest.mark.parametrize(("old", "new"), [("lr: 0.005", "lr: 0.5"), ("seed: 0", "seed: 1")])
def test_a_deciding_key_edited_in_the_stored_config_is_refused(run, whole, old, new):
    edit(run / "config.yaml", old, new)
    with pytest.raises(InputError, match=f"trained with {old.split()[1]}"):
        resume(run, {"train.rounds": 6})
    assert model_bytes(run) == model_bytes(whole)


@pytest.mark.parametrize("name", ["model.safetensors", "model.json", "summary.json", "history.csv"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_that_was_cut_off_is_written_again(run, whole, name, kept):
    content = (run / name).read_bytes()
    (run / name).write_bytes(content[: int(kept * len(content))])
    result = resume(run)
    assert model_bytes(run) == model_bytes(whole)
    assert result.history.equals(RunFolder(whole).history())


def test_an_empty_history_is_named(run):
    (run / "history.csv").write_text("")
    with pytest.raises(InputError, match=r"history\.csv is damaged"):
        RunFolder(run).history()


@pytest.mark.parametrize("start", [20, -300], ids=["in the header", "in the tensors"])
def test_a_checkpoint_with_zeroed_bytes_gives_way_to_the_one_before(run, start):
    content = bytearray((run / LATEST).read_bytes())
    content[start : start + 200] = bytes(200)
    (run / LATEST).write_bytes(content)
    assert load_checkpoint(run).round == 3


def test_a_checkpoint_whose_weights_are_not_numbers_gives_way_to_the_one_before(run):
    snapshot = load_checkpoint(run)
    snapshot.tensors["weights"]["label_head.output.bias"].fill(np.nan)
    save_checkpoint(run, snapshot)
    assert np.isfinite(load_checkpoint(run).tensors["weights"]["label_head.output.bias"]).all()
