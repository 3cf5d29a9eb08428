"""The methods do what they are for."""

import numpy as np
import pandas as pd
import pytest

from afed_lightning import InputError, fit
from afed_lightning.methods.budget import splits_agree
from tests.training import applicants, train

ROWS = applicants((2500, 2000, 1500))
LONGER = {"train.rounds": 40, "train.batch_size": 256, "data.test": 0.4, "model.latent": 16}
LOCAL = LONGER | {"train.optimizer": "adam", "train.lr": 0.01, "server.optimizer": "average"}
BUDGET = LONGER | {"method.name": "budget", "train.rounds": 80, "method.folds": 1, "train.sparsity": 0.01}


@pytest.fixture(scope="module")
def free(tmp_path_factory):
    return train(tmp_path_factory.mktemp("free"), LOCAL, {"method.name": "fedavg"}, data=ROWS).summary["test"]


@pytest.mark.parametrize(
    "method",
    [
        {"name": "afed_gan", "lam": 2},
        {"name": "afed_g", "lam": 2},
        {"name": "fedreg", "lam": 1},
        {"name": "fairfed", "lam": 1},
        {"name": "central", "lam": 1},
        {"name": "fedfb", "step": 0.3},
        {"name": "fedgft", "lam": 10},
    ],
    ids=lambda method: method["name"],
)
def test_a_fair_method_halves_the_gap_and_still_learns(tmp_path, free, method):
    found = train(tmp_path, LOCAL, {"method": method}, data=ROWS).summary["test"]
    assert free["dp_gap"] > 0.25
    assert found["dp_gap"] < free["dp_gap"] / 2
    assert found["accuracy"] > 0.75


def test_with_one_group_a_site_fedreg_is_fedavg_and_afed_is_not(tmp_path):
    rows, plain = ROWS.assign(office=ROWS.sex), {"train.optimizer": "sgd", "train.lr": 0.3}
    gaps = {
        name: train(tmp_path / name, LOCAL, plain, {"method.name": name} | lam, data=rows).summary["test"]["dp_gap"]
        for name, lam in [("fedavg", {}), ("fedreg", {"method.lam": 2}), ("afed_g", {"method.lam": 2})]
    }
    assert gaps["fedreg"] == pytest.approx(gaps["fedavg"], abs=1e-3)
    assert gaps["afed_g"] < gaps["fedavg"] / 2


def test_a_huge_lambda_is_flagged_as_a_collapse(tmp_path):
    huge = {"method.name": "fedreg", "method.lam": 1000, "train.rounds": 20, "data.bins": 4}
    summary = fit("adult", huge, {"wandb.mode": "disabled", "out": tmp_path}, progress=False).summary
    assert summary["collapsed"]
    assert any("collapsed" in warning for warning in summary["warnings"])


def test_a_model_that_only_guesses_is_flagged_too(tmp_path):
    noise = ROWS.assign(hired=np.random.default_rng(0).permutation(ROWS.hired))
    summary = train(tmp_path, {"method.name": "fedavg", "decision.share": 0.5}, data=noise).summary
    assert not summary["collapsed"]
    assert any("chance" in warning for warning in summary["warnings"])


def test_a_small_table_gets_more_weight_decay_and_overfitting_is_flagged(tmp_path):
    rows = applicants((150, 150))
    rows = rows.join(pd.DataFrame(np.random.default_rng(0).normal(size=(300, 12))).add_prefix("noise"))
    layer = BUDGET | {"method.budget": 1, "train.rounds": 150, "data.bins": 48, "data.validation": 0.3, "data.test": 0}
    decayed, most, bare = (train(tmp_path / str(d), layer, {"server.weight_decay": d}, data=rows) for d in (None, 3, 0))
    assert decayed.summary["validation"] == most.summary["validation"]
    assert decayed.summary["validation"]["auc"] > bare.summary["validation"]["auc"]
    assert any("overfits" in warning for warning in bare.summary["warnings"])


@pytest.mark.parametrize("fairness", ["dp", "eo", "eodds"])
@pytest.mark.parametrize("groups", ["ab", "abc"])
def test_budget_is_met_on_the_rows_it_was_solved_on(tmp_path, fairness, groups):
    rows = applicants((2500, 2000, 1500), tuple(groups), favour=4)
    layer = {"method.fairness": fairness, "method.budget": 0.02, "method.solve_on": "all", "data.test": 0}
    layer |= {"method.slack": 0}
    result = train(tmp_path, BUDGET, layer, data=rows)
    for budget in (None, 0.01):
        found = result.model.evaluate(rows, budget=budget)
        assert found[f"{fairness}_gap"] <= (budget or 0.02)
        assert found["accuracy"] > 0.65
    assert result.model.evaluate(rows, budget=1)[f"{fairness}_gap"] > 0.025


def test_a_ratio_budget_is_met(tmp_path):
    result = train(tmp_path, BUDGET, {"method.ratio": 0.8, "method.solve_on": "all", "data.test": 0}, data=ROWS)
    assert 0.8 <= result.model.evaluate(ROWS)["dp_ratio"] < 0.85
    stricter = result.model.evaluate(ROWS, budget=0.945)
    assert 0.95 <= stricter["dp_ratio"] < 1
    assert stricter["warnings"] == ["Using the rule that was solved for a ratio of selection rates of at least 0.95."]


def test_the_front_in_the_summary_is_what_prediction_applies(tmp_path):
    held = applicants((400, 300, 200), seed=1)
    ROWS.to_csv(tmp_path / "train.csv", index=False)
    held.to_csv(tmp_path / "test.csv", index=False)
    files = {"data.path": tmp_path / "train.csv", "data.test_path": tmp_path / "test.csv"}
    columns = {
        "data.label": "hired",
        "data.sensitive": "sex",
        "data.site": "office",
        "wandb.mode": "disabled",
    }
    result = fit(files, columns, BUDGET, {"out": tmp_path / "run"}, progress=False)
    for point in result.summary["front"][::15]:
        found = result.model.evaluate(held, budget=point["budget"])
        assert (found["accuracy"], found["dp_gap"]) == (point["test"]["accuracy"], point["test"]["dp_gap"])
    assert "too few to tell" in result.summary["budget"]["message"]


def test_budget_says_when_only_a_constant_would_do(tmp_path):
    rows = ROWS.assign(clue=ROWS.sex.map({"f": "x", "m": "y"}))
    rows = rows.assign(hired=np.where((ROWS.sex == "m") & (ROWS.skill > -0.5), "yes", "no"))
    result = train(tmp_path, BUDGET, {"method.budget": 0, "data.drop": "skill,height,degree"}, data=rows)
    assert result.summary["budget"]["verdict"] == "constant"


def test_only_a_budget_model_takes_another_budget(tmp_path):
    with pytest.raises(InputError, match=r"method\.name budget"):
        train(tmp_path, {"method.name": "fedavg"}).model.predict(ROWS, budget=0.1)


def test_training_rows_are_trusted_only_while_they_agree_with_validation_rows():
    def counts(right, wrong):
        return np.array([[[[right, wrong], [wrong, right]]] * 2 + [[[0, 0], [0, 0]]]])

    assert splits_agree(counts(8500, 1500), counts(168, 32), np.array([[1, 1]]))
    assert not splits_agree(counts(9900, 100), counts(168, 32), np.array([[1, 1]]))
