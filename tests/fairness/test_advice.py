"""Each trouble gets its true cause, and the command that is printed for it ends it."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

from afed_lightning.cli import main
from tests.tables import applicants, graded

COLUMNS = "--data.label hired --data.sensitive sex --wandb.mode disabled"
NETWORK = (
    "--data.bins 4 --model.latent 12 --model.head 8 --train.rounds 25 --train.local_steps 1 --train.batch_size 256"
)


@pytest.fixture
def follow(tmp_path, capsys):
    """Fits with these flags, and then runs the command that is advised. Returns both summaries."""

    def summary_of(words, out):
        assert main([*words, "--out", str(tmp_path / out)]) == 0
        return json.loads((tmp_path / out / "summary.json").read_text())

    def run(rows, flags, test=None):
        words = ["fit", *shlex.split(f"{COLUMNS} {flags}")]
        for key, table in {"path": rows, "test_path": test}.items():
            if table is not None:
                table.to_csv(tmp_path / f"{key}.csv", index=False)
                words += [f"--data.{key}", str(tmp_path / f"{key}.csv")]
        first = summary_of(words, "first")
        if first["advice"] is None:
            return first, None
        command = capsys.readouterr().out.split(" Try:\n")[1].splitlines()[0]
        return first, summary_of(shlex.split(command)[1:], "second")

    return run


def verdicts(summary):
    return [limit["verdict"] for limit in summary["limits"]]


def rare():
    """One row in twenty has the label, and the scores rank well though none reaches ½."""
    rows = applicants((4000,))
    chance = np.where(rows.skill > 0.8, 0.2, 0.01)
    return rows.assign(hired=np.where(np.random.default_rng(1).random(4000) < chance, "yes", "no"))


@pytest.mark.parametrize(
    "method",
    [
        f"--method.name fedavg --train.lr 0.05 {NETWORK}",
        f"--method.name fedreg --method.lam 0.3 --train.lr 0.05 {NETWORK}",
        f"--method.name budget --method.folds 1 {NETWORK} --train.rounds 80",
        "--method.name scorecard --decision.threshold 0.6",
        "--method.name budget --privacy.epsilon 30 --train.rounds 20",
    ],
    ids=["fedavg", "fedreg", "budget", "scorecard", "private"],
)
def test_a_rare_outcome_is_given_a_share_and_not_a_looser_limit(follow, method):
    first, second = follow(rare(), method)
    assert first["test"]["selection_rate"] < 0.01
    assert first["advice"]["keys"] == {"decision.share": pytest.approx(0.05, abs=0.025)}
    assert not second["collapsed"]
    assert second["test"]["precision"] > 2 * second["test"]["base_rate"]


def test_a_limit_that_only_a_constant_meets_is_loosened_until_the_decisions_are_of_use(follow):
    rng = np.random.default_rng(0)
    man = rng.random(4000) < 0.5
    hired = rng.random(4000) < np.where(man, 0.8, 0.2)
    rows = pd.DataFrame({"score": 2 * man + rng.normal(size=4000), "sex": np.where(man, "m", "f"), "hired": hired})
    first, second = follow(rows, "--method.name scorecard --method.budget 0.02")
    assert (verdicts(first), list(first["advice"]["keys"])) == (["constant"], ["method.budget"])
    assert verdicts(second)[0] not in ("constant", "missed")
    assert second["test"]["balanced_accuracy"] > 0.54


def test_inputs_that_tell_nothing_get_no_command_since_none_would_work(follow):
    rows = applicants((3000,))
    first, _ = follow(rows.assign(hired=np.random.default_rng(1).permutation(rows.hired)), "--method.name scorecard")
    assert (verdicts(first), first["advice"]) == (["constant"], None)


def test_a_network_that_has_hardly_trained_is_given_more_rounds(follow):
    rng = np.random.default_rng(0)
    u, v = rng.integers(2, size=(2, 1000))
    rows = pd.DataFrame({"u": u, "v": v, "sex": rng.choice(["f", "m"], 1000), "hired": u ^ v})
    first, second = follow(rows, "--method.name fedavg --train.rounds 1 --train.local_steps 1 --train.lr 0.002")
    assert list(first["advice"]["keys"]) == ["train.rounds"]
    assert second["test"]["accuracy"] > 0.95


def test_one_class_that_outweighs_the_others_is_balanced(follow):
    rows = graded((3000,))
    rows = rows.assign(hired=rows.hired.where(np.random.default_rng(0).random(3000) < 0.2, "middle"))
    first, second = follow(rows, f"--method.name fedavg --train.lr 0.05 {NETWORK}")
    assert (first["collapsed"], second["collapsed"], second["advice"]) == (True, False, None)


@pytest.mark.parametrize(
    ("method", "cause"),
    [("afed_gan --method.lam 0 --method.budget 0.05", "method.lam fixed it"), ("fedreg --method.lam 0", "remains")],
    ids=["afed_gan", "fedreg"],
)
def test_a_penalty_that_misses_its_gap_gives_way_to_post_processing(follow, method, cause):
    first, second = follow(
        applicants((4000,), favour=2), f"--method.name {method} {NETWORK} --train.lr 0.05 --train.rounds 60"
    )
    assert cause in first["advice"]["cause"]
    assert (second["method"], second["advice"]) == ("budget", None)
    assert second["test"]["dp_gap"] < 0.1 < 0.2 < first["test"]["dp_gap"]


def test_a_lone_network_that_overfits_is_given_folds(follow):
    def noisy(size, seed):
        rows = applicants((size,), seed=seed, favour=3)
        return rows.join(pd.DataFrame(np.random.default_rng(seed).normal(size=(size, 20)).round(2)).add_prefix("noise"))

    flags = f"--method.budget 0.1 --method.folds 1 --method.solve_on train {NETWORK} --data.bins 16 --train.rounds 80"
    first, second = follow(noisy(400, 0), f"{flags} --train.sparsity 0 --server.weight_decay 0", test=noisy(2000, 1))
    assert (verdicts(first), first["advice"]["keys"]) == (["missed"], {"method.folds": 3})
    assert verdicts(second) != ["missed"]


def test_a_miss_within_the_training_rows_own_error_is_given_a_confidence(follow):
    flags = "--method.name scorecard --method.budget 0.15"
    first, second = follow(applicants((800,), seed=0), flags, test=applicants((20_000,), seed=99))
    assert (verdicts(first), first["advice"]["keys"]) == (["missed"], {"method.confidence": 0.9})
    assert verdicts(second) == ["held"]


def test_test_rows_that_differ_are_brought_within_the_limit_by_a_tighter_one(follow):
    test = applicants((8000,), seed=1)
    test = test.assign(skill=test.skill + 0.2 * (test.sex == "m"))
    first, second = follow(applicants((6000,)), "--method.name scorecard --method.budget 0.15", test=test)
    assert (verdicts(first), list(first["advice"]["keys"])) == (["missed"], ["method.budget"])
    assert second["test"]["dp_gap"] == pytest.approx(0.15, abs=0.015)
