"""Whole private runs, in simulation."""

import json
import math

import numpy as np
import pytest
from torch import nn

from afed_callbacks import Callback
from afed_lightning import fit
from afed_lightning.cli import main
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.learners.neural import measurements
from afed_lightning.metrics.intervals import wilson
from afed_lightning.privacy import mechanism as guard
from afed_lightning.runs.resolve import resolve
from tests.privacy.formula import epsilon_by_formula
from tests.training import StopAfter, applicants, model_bytes

PLAIN = {"data.label": "hired", "data.sensitive": "sex", "data.drop": ["office"], "wandb.mode": "disabled"}
PRIVATE = PLAIN | {"privacy.epsilon": 3, "train.rounds": 20}
RARE, EXTREME = ("zyzzyva", "quokka"), 987654321.5
ROWS = applicants(sizes=[12_000])
ROWS.loc[:5, "degree"], ROWS.loc[6:9, "sex"], ROWS.loc[10, "skill"] = *RARE, EXTREME


def train(out, *layers, data=ROWS, **arguments):
    return fit(PRIVATE, *layers, {"out": out}, data=data, progress=False, **arguments)


def seed_the_noise(monkeypatch):
    """So that a test of figures cannot fail by chance. Returns the list of draws."""
    rng, draws = np.random.default_rng(0), []

    def gaussian(sigma, shape):
        draws.append(shape)
        return np.rint(rng.normal(0, sigma, shape)).astype(np.int64)

    monkeypatch.setattr(guard, "gaussian", gaussian)
    return draws


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        seed_the_noise(monkeypatch)
        return train(tmp_path_factory.mktemp("private") / "run", {"method.budget": 0.05, "wandb.mode": "offline"})


def test_a_private_model_is_accurate_and_keeps_to_its_budget_on_new_rows(run):
    found = run.model.evaluate(applicants(sizes=[20_000], seed=1))
    assert found["accuracy"] > 0.78
    assert found["dp_gap"] < 0.1
    assert found["accuracy"] == pytest.approx(run.summary["test"]["accuracy"], abs=0.05)


def test_the_recorded_releases_come_to_the_named_epsilon_by_an_independent_formula(run):
    privacy = run.summary["privacy"]
    squares = [kind["times"] * (kind["sensitivity"] / kind["noise"]) ** 2 for kind in privacy["releases"]]
    assert 2.9 < epsilon_by_formula(math.sqrt(sum(squares)), privacy["delta"]) <= privacy["epsilon"] == 3
    assert 0.97 < sum(kind["share"] for kind in privacy["releases"]) <= 1 + 1e-9


def test_rare_values_and_an_extreme_number_are_nowhere_in_the_run_folder_or_the_wandb_log(run):
    files = [path for path in run.folder.rglob("*") if path.is_file()]
    assert any(path.suffix == ".wandb" for path in files)
    content = b"".join(path.read_bytes() for path in files)
    assert b"college" in content
    for secret in (*(name.encode() for name in RARE), b"98765432", np.float64(EXTREME).tobytes()):
        assert secret not in content
    inputs = json.loads((run.folder / "model.json").read_text())["schema"]["inputs"]
    assert max(max(column.get("edges", [0])) for column in inputs) < 100


def test_two_runs_with_one_seed_have_different_noise(tmp_path):
    one, other = (train(tmp_path / name, {"method.name": "fedavg", "train.rounds": 2}) for name in "ab")
    assert one.summary["test"]["by_group"] != other.summary["test"]["by_group"]
    assert model_bytes(one.folder)[0] != model_bytes(other.folder)[0]


def test_intervals_are_wider_than_sampling_error_alone(run):
    test = run.summary["test"]
    _, low, high = wilson(np.array(test["accuracy"] * test["rows"]), np.array(test["rows"]))
    assert np.ptp(test["intervals"]["accuracy"]) > 1.02 * (high - low)


def test_the_card_of_a_private_run_states_its_guarantee(run, tmp_path):
    assert not main(["card", str(run.folder), "--out", str(tmp_path / "card.html")])
    assert "ε = 3" in (tmp_path / "card.html").read_text(encoding="utf-8")


def test_fedavg_can_select_a_share_of_the_rows(tmp_path, monkeypatch):
    seed_the_noise(monkeypatch)
    model = train(tmp_path, {"method.name": "fedavg", "decision.share": 0.2}).model
    assert (model.predict(ROWS[20:])["prediction"] == "yes").mean() == pytest.approx(0.2, abs=0.03)


def test_a_resumed_run_draws_noise_only_for_what_was_not_yet_released(tmp_path, monkeypatch):
    seed_the_noise(monkeypatch)
    with pytest.raises(Stopped):
        train(tmp_path, callbacks=[StopAfter(15)])
    with pytest.raises(InputError, match="divided its budget over 20 rounds"):
        fit({"resume": tmp_path, "train.rounds": 30}, data=ROWS)
    (tmp_path / "answers").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=r"would spend privacy\.epsilon twice"):
        fit({"resume": tmp_path}, data=ROWS)
    (tmp_path / "elsewhere").rename(tmp_path / "answers")

    draws = seed_the_noise(monkeypatch)
    releases = fit({"resume": tmp_path}, data=ROWS, progress=False).summary["privacy"]["releases"]
    times = {kind["name"]: kind["times"] for kind in releases}
    assert times["gradient.sum"] == 20
    assert len(draws) == 5 + times["rule_counts.rows"] + times["held_out_counts.rows"]


class Nosy(Callback):
    def on_run_start(self, run):
        assert not hasattr(run.profile, "features")
        run.algorithm.transport.request(measurements.scores.summed, {"split": "train"})


def test_a_callback_gets_no_rows_and_no_exact_sum(tmp_path):
    with pytest.raises(TrainingError, match="no sum with a bound"):
        train(tmp_path, callbacks=[Nosy()])


def test_too_small_an_epsilon_is_said_before_the_first_round(tmp_path, caplog, monkeypatch):
    seed_the_noise(monkeypatch)
    with pytest.raises(Stopped):
        train(tmp_path, {"privacy.epsilon": 0.8, "train.lr": 0.1}, callbacks=[StopAfter(1)])
    assert "privacy.epsilon 0.8 is small for about" in caplog.text
    assert "no effect: 'train.lr'" in caplog.text


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"method.name": "afed_gan"}, "nothing bounds"),
        ({"data.unit": "office"}, "a unit has any number of rows"),
        ({"latents.plot": "pca"}, "shows single rows"),
        ({"method.site_budget": 0.1}, "each site's own counts"),
        ({"train.participation": 0.5}, "every site responds"),
        ({"fabric.devices": 2}, "one process"),
        ({"privacy.delta": 1 / len(ROWS)}, "not below 1 / rows"),
        ({"model.head": 2}, "model.head above 2"),
    ],
)
def test_what_the_guarantee_does_not_cover_is_refused_with_the_reason_and_leaves_no_folder(tmp_path, keys, reason):
    with pytest.raises(InputError, match=reason):
        train(tmp_path / "run", keys)
    assert not (tmp_path / "run").exists()


def test_columns_inferred_without_noise_and_an_extractor_of_ones_own_are_refused(tmp_path):
    with pytest.raises(InputError, match="inferred without noise"):
        train(tmp_path, data=load_dataset(resolve(PLAIN), ROWS[20:200]))
    with pytest.raises(InputError, match="takes no `extractor=`"):
        train(tmp_path, extractor=nn.Identity())
