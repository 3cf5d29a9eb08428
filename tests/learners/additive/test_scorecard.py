"""Whole fits of a scorecard in one process."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from afed_callbacks import Callback
from afed_lightning import InputError, fit, load
from afed_lightning.errors import Stopped
from afed_lightning.runs.resolve import resolve
from tests.learners.additive.tables import BANDS, KEYS, gap, loans, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NEW = loans(20_000, seed=1)
ALL_ROWS = {"data.test": 0, "data.validation": 0}
MONOTONE = {"model.increasing": ["income"], "model.decreasing": ["debt"], "data.ordered": {"debt": []}}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), ALL_ROWS, {"method.budget": 0.03})


def test_it_finds_the_pair_and_is_calibrated_and_the_limit_holds_on_new_rows(result):
    pairs = [line["column"] for line in result.model.predictor.points() if line["kind"] == "pair"]
    assert pairs[0] == "age × job"
    limited, free = result.model.predict(NEW), result.model.predict(NEW, budget=1)
    assert roc_auc_score(NEW.repaid, limited.score) > 0.81
    assert limited.score.mean() == pytest.approx(NEW.repaid.mean(), abs=0.02)
    assert gap(limited.prediction, NEW.sex) < 0.06 < 0.15 < gap(free.prediction, NEW.sex)
    assert gap(result.model.predict(loans()).prediction, loans().sex) <= 0.035
    assert (free.prediction == (free.score > 0.5)).all()
    assert result.summary["exchanges"] <= 80


@pytest.mark.parametrize("partition", [{"clients": 1}, {"clients": 50, "by": "label"}])
def test_the_model_does_not_depend_on_how_the_rows_are_spread(result, tmp_path, partition):
    other = train(tmp_path, ALL_ROWS, {"method.budget": 0.03, "partition": partition}, data=loans()[::-1])
    assert (other.folder / "model.safetensors").read_bytes() == (result.folder / "model.safetensors").read_bytes()
    assert other.model.predict(NEW).equals(result.model.predict(NEW))


@pytest.mark.parametrize("back", [1, 4])
def test_a_resumed_run_ends_with_the_same_model(result, tmp_path, back):
    class Stop(Callback):
        def on_round_end(self, run, record):
            if run.round == result.summary["rounds"] - back:
                run.request_stop()

    with pytest.raises(Stopped):
        train(tmp_path, ALL_ROWS, {"method.budget": 0.03}, callbacks=[Stop()])
    fit({"resume": tmp_path}, data=loans(), progress=False)
    for name in ("model.safetensors", "model.json"):
        assert (tmp_path / name).read_bytes() == (result.folder / name).read_bytes()


def test_reasons_and_the_average_training_row_add_up_to_the_margin(result):
    reasons = result.model.predict(NEW[:200], reasons=5)
    parts = reasons.filter(like="reason_").map(lambda text: float(re.search(r"\(([-+][\d.]+)\)$", text)[1]))
    average = result.model.predict(loans(), reasons=0).margin.mean()
    np.testing.assert_allclose(average + parts.sum(axis=1), reasons.margin, atol=0.003)
    assert result.model.predictor.points()[0]["decision_points"] == pytest.approx(average, abs=1e-5)


def test_what_leaving_out_a_column_would_do_is_what_it_does(result, tmp_path):
    without = {line["column"]: line for line in result.summary["without"]["rows"]}
    for name in ("income", "debt"):
        model = train(tmp_path / name, ALL_ROWS, {"method.budget": 1, "data.drop": [name]}).model
        selected = model.predict(loans()).prediction
        assert without[name]["accuracy"] == pytest.approx((selected == loans().repaid).mean(), abs=0.012)
        assert without[name]["gap"] == pytest.approx(gap(selected, loans().sex), abs=0.015)
    assert without["income"]["accuracy"] < without[None]["accuracy"] - 0.05


@pytest.mark.parametrize("keys", [{"method.budget": 0.01}, {"method.budget": 0.02, "privacy.epsilon": 4}])
def test_monotone_columns_hold_exactly_at_every_point_of_the_front(tmp_path, keys):
    model = train(tmp_path, MONOTONE, keys).model
    incomes = np.arange(0, 100, 0.5)
    grid = NEW[:5].drop(columns=["income", "debt"]).merge(pd.Series(incomes, name="income"), how="cross")
    grid = grid.merge(pd.Series(BANDS, name="debt"), how="cross")
    for point in model.predictor.decision.front:
        predicted = model.predict(grid, budget=point["budget"], reasons=0)
        for values in predicted[["score", "margin"]].to_numpy().T.reshape(2, 5, len(incomes), len(BANDS)):
            assert np.diff(values, axis=1).min() >= 0 >= np.diff(values, axis=2).max()
    assert predicted.score.nunique() > 50


def test_a_capacity_holds_together_with_a_limit(tmp_path):
    model = train(tmp_path, ALL_ROWS, {"decision.share": 0.1, "method.budget": 0.01}).model
    for budget, (low, high) in {0.01: (0, 0.012), 1: (0.03, 1)}.items():
        selected = model.predict(loans(), budget=budget).prediction
        assert selected.mean() == pytest.approx(0.1, abs=0.005)
        assert low <= gap(selected, loans().sex) <= high


@pytest.mark.parametrize(
    ("keys", "matched"), [({}, True), ({"decision.threshold": 0.5}, False), ({"privacy.epsilon": 8}, True)]
)
def test_a_rare_outcome_selects_as_many_as_have_it_unless_the_user_chose(tmp_path, keys, matched):
    rows = loans(6000, intercept=-4.6).drop(columns=["age", "debt"])
    result = train(tmp_path, ALL_ROWS, keys, {"method.budget": 0.05}, data=rows)
    share = result.model.predict(rows).prediction.mean() / rows.repaid.mean()
    assert share == pytest.approx(1, abs=0.25) if matched else share < 0.25
    assert any("The outcome is rare" in warning for warning in result.summary["warnings"]) == matched


def test_weights_count_in_the_fit_and_in_the_limit(tmp_path):
    rows = loans().assign(weight=lambda rows: np.where((rows.repaid == 1) & (rows.sex == "m"), 4.0, 1.0))
    predicted = train(tmp_path, ALL_ROWS, {"data.weight": "weight"}, data=rows).model.predict(rows)
    repeated = rows.index.repeat(rows.weight.astype(int))
    assert predicted.score[repeated].mean() == pytest.approx(rows.repaid[repeated].mean(), abs=0.002)
    assert gap(predicted.prediction[repeated], rows.sex[repeated]) <= 0.022 < gap(predicted.prediction, rows.sex)


@pytest.mark.parametrize("within", [0, 1.5])
def test_a_limit_within_strata_costs_nothing_where_they_explain_the_gap(tmp_path, within):
    def applicants(rows, seed):
        rng = np.random.default_rng(seed)
        male = rng.integers(2, size=rows)
        senior, skill = rng.random(rows) < 0.25 + 0.5 * male, rng.normal(size=rows) + within * (male - 0.5)
        columns = {"grade": np.where(senior, "senior", "junior"), "skill": skill.round(2), "sex": male}
        repaid = rng.logistic(size=rows) < 3 * senior + skill - 1.5
        return pd.DataFrame(columns | {"height": (2 * male + rng.normal(size=rows)).round(1), "repaid": repaid})

    def conditional_gap(selected):
        rates = selected.groupby([new.grade, new.sex]).mean().unstack()
        return np.ptp(new.grade.value_counts(normalize=True) @ rates)

    model, new = (
        train(tmp_path, ALL_ROWS, {"data.control": "grade"}, data=applicants(8000, 0)).model,
        applicants(40_000, 1),
    )
    limited, free = (model.predict(new, budget=budget).prediction for budget in (0.02, 1))
    assert conditional_gap(limited) < 0.045
    assert gap(limited, new.sex) > 0.15
    if within:
        assert conditional_gap(free) > 0.15
    else:
        assert (limited == new.repaid).mean() > (free == new.repaid).mean() - 0.003


@pytest.mark.parametrize("scale", [lambda p: p, lambda p: 300 + 550 * p])
def test_an_existing_models_scores_keep_their_order_and_the_table_only_corrects(tmp_path, scale):
    def scored(rows):
        return rows.assign(old=scale(incumbent.predict_proba(rows[["income", "height"]].fillna(50))[:, 1]))

    incumbent = LogisticRegression().fit(NEW[["income", "height"]].fillna(50), NEW.repaid)
    model, new = train(tmp_path, {"model.base": "old"}, data=scored(loans())).model, scored(NEW)
    predicted = model.predict(new, reasons=1)
    assert np.diff(predicted.score.to_numpy()[new.old.argsort()]).min() >= 0
    assert roc_auc_score(new.repaid, predicted.score) == pytest.approx(roc_auc_score(new.repaid, new.old), abs=1e-4)
    assert gap(predicted.prediction, new.sex) < 0.06 < gap(predicted.score > 0.5, new.sex)
    assert predicted.reason_1.str.startswith("old = ").any()
    assert {line["column"] for line in model.predictor.points() if line["risk_points"]} == {"intercept", "old"}


def test_scores_that_run_against_the_label_are_refused_and_the_advice_works(tmp_path):
    rows = loans(600).assign(old=lambda rows: -rows.income.fillna(50))
    with pytest.raises(InputError, match=r"data\.positive"):
        train(tmp_path / "refused", {"model.base": "old"}, data=rows)
    assert train(tmp_path / "run", {"model.base": "old", "data.positive": "0"}, data=rows).summary["test"]["auc"] > 0.6


@pytest.mark.parametrize(
    "rows",
    [
        loans(400).assign(repaid=lambda rows: rows.job == "nurse"),
        loans(400).assign(repaid=lambda rows: rows.age > 40),
        loans(400).assign(income=1.0, job="clerk", debt=[None] * 398 + ["a", "b"]),
        loans(20),
        loans(400).assign(repaid=[1, 1, 1] + [0] * 397),
    ],
    ids=["separated by a category", "separated by a number", "constant columns", "twenty rows", "three positives"],
)
def test_a_degenerate_table_ends_with_a_finite_model(tmp_path, rows):
    result = train(tmp_path, ALL_ROWS, data=rows)
    assert np.isfinite(result.model.predict(rows, reasons=0)[["score", "margin"]]).all(axis=None)
    assert not any("converged" in warning for warning in result.summary["warnings"])


def test_a_wide_table_gets_fewer_bins_and_a_wider_one_is_refused(tmp_path):
    def wide(columns):
        return loans(900).join(pd.DataFrame(np.random.default_rng(0).normal(size=(900, columns))).add_prefix("x"))

    cells = train(tmp_path / "run", ALL_ROWS, {"method.budget": 1}, data=wide(50)).history.cells
    assert 150 < cells.max() <= 300 + 5
    codes = pd.DataFrame(np.random.default_rng(0).integers(40, size=(900, 20)).astype(str)).radd("k").add_prefix("x")
    assert train(tmp_path / "codes", ALL_ROWS, data=loans(900).join(codes)).history.cells.max() <= 300 + 25
    with pytest.raises(InputError, match=r"more than 300 input columns.*budget"):
        train(tmp_path / "refused", {"data.bins": 2}, data=wide(300)[:60])


@pytest.mark.parametrize(
    "keys",
    [
        *({"train.lr": 0.1}, {"method.site_budget": 0.1}, {"method.folds": 2}, {"model.hidden": [8]}),
        *({"server.optimizer": "adam"}, {"train.participation": 0.5}, {"train.patience": 3}),
        *({"data.numeric": "standard"}, {"latents.plot": "pca"}),
        {"model.increasing": ["age"], "method.name": "budget"},
        {"model.increasing": ["age"], "model.decreasing": ["age"]},
        {"model.pairs": 3, "privacy.epsilon": 1},
        {"model.base": "age", "privacy.epsilon": 1},
    ],
    ids=" ".join,
)
def test_a_key_that_it_does_not_take_is_refused_by_name(keys):
    with pytest.raises(InputError, match=re.escape(next(iter(keys)))):
        resolve({"method.name": "scorecard"}, keys)


@pytest.mark.parametrize(("column", "advice"), [("incom", "Did you mean 'income'"), ("debt", r"data\.ordered")])
def test_a_column_that_cannot_be_monotone_is_refused(tmp_path, column, advice):
    with pytest.raises(InputError, match=advice):
        train(tmp_path, {"model.increasing": [column]}, data=loans(200))


@pytest.mark.parametrize("damage", [('"features": 0', '"features": 1'), ('"costs"', '"cost"'), ('"bins"', '"bin"')])
def test_a_damaged_model_gets_a_message(result, tmp_path, damage):
    (tmp_path / "model.json").write_text((result.folder / "model.json").read_text().replace(*damage))
    (tmp_path / "model.safetensors").write_bytes((result.folder / "model.safetensors").read_bytes())
    with pytest.raises(InputError, match="whole scorecard"):
        load(tmp_path)


def test_fit_predict_and_export_import_no_torch_and_two_processes_give_the_same_model(tmp_path):
    loans(600).to_csv(rows := tmp_path / "rows.csv", index=False)
    fitting = ["fit", f"--data.path={rows}", *(f"--{key}={value}" for key, value in KEYS.items())]
    commands = [
        [*fitting, f"--out={tmp_path / 'one'}"],
        ["predict", str(tmp_path / "one"), str(rows), "--reasons=2", f"--out={tmp_path / 'decisions.csv'}"],
        ["export", str(tmp_path / "one"), f"--out={tmp_path / 'model.onnx'}"],
    ]
    script = f"import sys; from afed_lightning.cli import main; assert not any(map(main, {commands}))\n"
    subprocess.run(
        [sys.executable, "-c", f"{script}assert not sys.modules.keys() & {{'torch', 'lightning'}}"], check=True
    )
    two = [*fitting, "--fabric.devices=2", "--fabric.accelerator=cpu", f"--out={tmp_path / 'two'}"]
    subprocess.run([sys.executable, "-m", "afed_lightning", *two], check=True, timeout=300)
    assert (tmp_path / "two/model.safetensors").read_bytes() == (tmp_path / "one/model.safetensors").read_bytes()


def test_a_users_metric_reaches_the_history_and_the_summary(tmp_path):
    from torchmetrics.classification import BinaryAccuracy

    result = train(tmp_path, data=loans(600), metrics={"right": BinaryAccuracy()})
    np.testing.assert_allclose(result.history.validation_right, result.history.validation_accuracy, atol=1e-6)
    assert result.summary["test"]["metrics"]["right"] == pytest.approx(result.summary["test"]["accuracy"])


def test_a_limit_holds_on_new_rows_where_noise_would_flatter_it(tmp_path):
    """Thirty categories of pure noise seem to give the group away on a few hundred training rows."""

    def noisy(rows, seed):
        noise = np.random.default_rng([seed, 1]).integers(30, size=(rows, 4)).astype(str)
        return loans(rows, seed).drop(columns="height").join(pd.DataFrame(noise).radd("kind ").add_prefix("x"))

    new = noisy(10_000, 99)
    models = (train(tmp_path / str(seed), ALL_ROWS, data=noisy(800, seed)).model for seed in range(6))
    assert np.mean([gap(model.predict(new).prediction, new.sex) for model in models]) < 0.07
