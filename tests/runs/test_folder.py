import json
import pickle
import shutil

import pytest
import torch

from afed_callbacks import Callback
from afed_lightning import InputError, Stopped, fit, load
from afed_lightning.runs import checkpoint
from afed_lightning.runs.checkpoint import LATEST, PREVIOUS, load_checkpoint
from afed_lightning.runs.folder import RunFolder
from tests.training import SMALL, StopAfter, applicants, model_bytes, train

OFTEN = {"train.checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(Stopped):
        train(tmp_path / "stopped", OFTEN, callbacks=[StopAfter(2)])
    return tmp_path / "stopped"


def resume(folder, *layers, data=None):
    return fit({"resume": folder}, *layers, data=applicants() if data is None else data, progress=False)


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(tmp_path, whole):
    again, other = (
        fit(
            whole.folder / "config.yaml",
            {"out": tmp_path / str(seed), "seed": seed},
            data=applicants(),
            progress=False,
        )
        for seed in (0, 1)
    )
    assert model_bytes(again.folder) == model_bytes(whole.folder) != model_bytes(other.folder)
    assert (again.config.train.stack, again.config.train.threads) == (True, 1)


def test_fit_leaves_the_callers_threads_and_random_state_alone(tmp_path):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    train(tmp_path, {"train.threads": threads + 1, "train.stack": False, "train.rounds": 1})
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


def test_runs_with_no_out_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {fit(SMALL, {"train.rounds": 1}, data=applicants(), progress=False).folder for _ in range(2)}
    assert [folder.parent.name for folder in folders] == ["runs", "runs"]


def test_a_folder_in_use_is_never_overwritten(tmp_path, whole, stopped):
    with pytest.raises(InputError, match="already holds a run"):
        train(whole.folder)
    with pytest.raises(InputError, match="not an empty folder"):
        train(tmp_path)
    with RunFolder(stopped).locked(), pytest.raises(InputError, match="Another process"):
        resume(stopped)


def test_a_cut_off_checkpoint_falls_back_on_the_one_before(whole, stopped):
    (stopped / LATEST).write_bytes((stopped / LATEST).read_bytes()[:-100])
    assert load_checkpoint(stopped).round == 1
    assert model_bytes(resume(stopped).folder) == model_bytes(whole.folder)
    assert RunFolder(stopped).history()["round"].tolist() == [1, 2, 3, 4]


def test_a_run_killed_before_its_first_checkpoint_starts_again(whole, stopped):
    for name in (LATEST, PREVIOUS):
        (stopped / name).unlink()
    assert model_bytes(resume(stopped).folder) == model_bytes(whole.folder)


def test_a_full_disk_loses_no_checkpoint(monkeypatch, whole, stopped):
    def fill_the_disk(content, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    before = {name: (stopped / name).read_bytes() for name in (LATEST, PREVIOUS)}
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save_file", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            resume(stopped)
    assert {name: (stopped / name).read_bytes() for name in before} == before
    assert not list(stopped.glob(".partial*"))
    assert model_bytes(resume(stopped).folder) == model_bytes(whole.folder)


def test_a_strangers_checkpoint_runs_no_code(tmp_path, stopped):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for name in (LATEST, PREVIOUS):
        (stopped / name).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="damaged"):
        resume(stopped)
    assert not (tmp_path / "ran").exists()


def test_a_resume_refuses_what_would_make_it_another_run(stopped):
    with pytest.raises(InputError, match=r"train\.lr"):
        resume(stopped, {"train.lr": 1})
    with pytest.raises(InputError, match="2 rounds are done"):
        resume(stopped, {"train.rounds": 1})
    with pytest.raises(InputError, match="data has changed"):
        resume(stopped, data=applicants(seed=1))
    with pytest.raises(InputError, match="has not finished"):
        load(stopped)


def test_a_finished_run_can_be_given_more_rounds(tmp_path):
    constant = {"train.schedule": "constant"}
    train(tmp_path / "short", constant, {"train.rounds": 2})
    assert resume(tmp_path / "short").summary["rounds"] == 2
    longer = resume(tmp_path / "short", {"train.rounds": 4})
    assert model_bytes(longer.folder) == model_bytes(train(tmp_path / "long", constant).folder)


def test_a_later_format_is_refused_by_name(tmp_path, whole):
    shutil.copytree(whole.folder, tmp_path / "run")
    record = json.loads((tmp_path / "run/model.json").read_text())
    (tmp_path / "run/model.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        load(tmp_path / "run")


def test_callbacks_hear_the_events_in_order(tmp_path):
    heard = []
    hooks = [name for name in vars(Callback) if name.startswith("on_")]
    listener = type("Listener", (), {name: lambda self, name=name, **event: heard.append(name) for name in hooks})
    train(tmp_path, OFTEN, {"train.rounds": 2}, callbacks=[listener()])
    assert heard == ["on_run_start", *["on_round_end", "on_snapshot"] * 2, "on_run_end", "on_run_exit"]


def test_a_misspelt_hook_is_refused(tmp_path):
    class Typo(Callback):
        def on_round_ended(self, run, record): ...

    with pytest.raises(InputError, match="Did you mean 'on_round_end'"):
        train(tmp_path, callbacks=[Typo()])


def test_tied_weights_and_views_are_each_written_whole(tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    given = {"weight": weight, "tied": weight, "turned": torch.eye(2, 3).T, "row": torch.eye(3)[1]}
    checkpoint.write_tensors(tmp_path / "file", given)
    stored, _ = checkpoint.read_tensors(tmp_path / "file")
    torch.testing.assert_close({name: torch.tensor(array) for name, array in stored.items()}, given)
