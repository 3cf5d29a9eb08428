"""A model of three classes, from its summary to its card, against pandas and scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from afed_lightning import audit, fit
from afed_lightning.cli import main
from tests.runs.test_export import assert_same, exported, serve
from tests.training import SMALL, graded, train

CLASSES = ["high", "low", "middle"]
SCORES = [f"score_{name}" for name in CLASSES]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def rows():
    return graded((500, 300), groups=tuple("abc"))


@pytest.fixture(scope="module", params=[{"method.name": "fedavg"}, {"method.budget": 0.05, "method.exchanges": 30}])
def run(tmp_path_factory, rows, request):
    folder = tmp_path_factory.mktemp("classes")
    rows.to_csv(folder / "rows.csv", index=False)
    new_rows().to_csv(folder / "new.csv", index=False)
    layer = {"train.rounds": 30, "train.lr": 0.03, "train.batch_size": 128, "data.path": folder / "rows.csv"}
    return fit(SMALL, request.param, layer, {"data.test_path": folder / "new.csv", "out": folder / "run"})


def new_rows():
    return graded((200, 150), groups=tuple("abc"), seed=5)


def widest(rows, given):
    """The largest gap in the rate of each class, among the rows that `given` keeps for it."""
    rates = [(rows.prediction == name)[given(name)].groupby(rows.sex).mean() for name in CLASSES]
    return [np.ptp(own) for own in rates]


def test_the_summary_evaluate_and_audit_equal_an_independent_calculation(run):
    rows = new_rows().join(run.model.predict(new_rows()))
    dp, eo = widest(rows, lambda name: rows.index >= 0), widest(rows, lambda name: rows.hired == name)
    shares = pd.crosstab(rows.sex, rows.prediction, normalize="index")
    expected = {
        "accuracy": (rows.prediction == rows.hired).mean(),
        "balanced_accuracy": balanced_accuracy_score(rows.hired, rows.prediction),
        "dp_gap": max(dp),
        "eo_gap": max(eo),
        "eodds_gap": max(*eo, *widest(rows, lambda name: rows.hired != name)),
        "dp_ratio": (shares.min() / shares.max()).min(),
    }
    audited = audit(rows, "prediction", score="score", label="hired", sensitive="sex")
    for found in (run.summary["test"], run.model.evaluate(new_rows()), audited):
        assert {name: found[name] for name in expected} == pytest.approx(expected)
        assert [own["class"] for own in found["by_class"]] == CLASSES
        assert [own["dp_gap"] for own in found["by_class"]] == pytest.approx(dp)
        assert [own["positives"] for own in found["by_class"]] == rows.hired.value_counts()[CLASSES].tolist()
        assert found["intervals"]["dp_gap"][0] <= max(dp) <= found["intervals"]["dp_gap"][1]
    assert audit(rows, "prediction", sensitive="sex")["dp_gap"] == pytest.approx(max(dp))


def test_calibration_is_that_of_the_likeliest_class(run):
    scores = run.model.predict(new_rows())[SCORES]
    right = scores.idxmax(axis=1).str.removeprefix("score_") == new_rows().hired
    for found in (run.summary["test"], run.model.evaluate(new_rows())):
        table = pd.DataFrame(found["calibration"])
        assert np.average(table.observed, weights=table.rows) == pytest.approx(right.mean())
        assert np.average(table.score, weights=table.rows) == pytest.approx(scores.max(axis=1).mean(), abs=1e-3)


def test_a_prediction_has_its_probability_and_one_for_each_class(run):
    found = run.model.predict(new_rows())
    assert list(found) == ["score", "prediction", *SCORES]
    assert found[SCORES].sum(axis=1).tolist() == pytest.approx([1] * len(found), abs=1e-5)
    assert found.score.tolist() == [row[f"score_{row.prediction}"] for _, row in found.iterrows()]


def test_reasons_explain_the_lead_on_the_runner_up(run):
    found = run.model.predict(new_rows(), reasons=3)
    assert (found.margin > 0).all()
    assert found.reason_1.str.startswith("skill = ").mean() > 0.5
    if run.summary["method"] == "fedavg":
        second, first = np.sort(found[SCORES].to_numpy())[:, -2:].T
        assert found.margin[second > 0.01].tolist() == pytest.approx(np.log(first / second)[second > 0.01], abs=1e-3)


def test_the_exported_model_serves_the_same_classes_and_scores(run, tmp_path):
    session = exported(run.folder, tmp_path)
    assert_same(serve(session, new_rows()), run.model.predict(new_rows()))
    assert session.get_outputs()[2].shape == ["rows", 3]


def test_every_command_speaks_of_each_class(run, tmp_path, capsys):
    folder, new, decided = str(run.folder), str(run.folder.parent / "new.csv"), str(tmp_path / "decided.csv")
    assert main(["predict", folder, new, "--out", decided, "--keep", "sex", "hired"]) == 0
    assert main(["evaluate", folder, new, "--out", str(tmp_path / "figures.json")]) == 0
    assert set(CLASSES) <= set(capsys.readouterr().out.split())
    assert len(json.loads((tmp_path / "figures.json").read_text())["by_class"]) == 3
    auditing = ["audit", decided, "--prediction=prediction", "--data.sensitive=sex", "--data.label=hired"]
    for command in (["card", folder], ["report", folder], auditing):
        assert main([*command, "--out", str(page := tmp_path / f"{command[0]}.html")]) == 0
        assert all(f"“{name}” by sex" in page.read_text() for name in CLASSES)


def test_a_model_without_groups_is_evaluated_and_compared_by_accuracy(tmp_path, rows, capsys):
    layer = {"data.sensitive": [], "train.rounds": 20, "train.lr": 0.03, "latents.plot": "pca"}
    runs = [train(tmp_path / name, layer, {"method.name": name}, data=rows) for name in ("fedavg", "moon")]
    found = runs[0].model.evaluate(new_rows())
    assert (found["dp_gap"], found["warnings"]) == (None, [])
    assert runs[0].model.evaluate(new_rows(), sensitive="sex")["dp_gap"] > 0.1
    assert main(["card", str(runs[0].folder), "--out", str(tmp_path / "card.html")]) == 0
    outputs = ["--out", str(tmp_path / "report.html"), "--table", str(tmp_path / "table.csv")]
    assert main(["report", *(str(run.folder) for run in runs), *outputs]) == 0
    assert (tmp_path / "table.csv").read_text().startswith("Method,Setting,Accuracy (%)\n")
    best = max(runs, key=lambda run: run.summary["validation"]["accuracy"]).summary["method"]
    assert f"By accuracy on validation rows, choose {best}" in capsys.readouterr().out
