"""What each released format stored still opens. Never regenerate a fixture: add a migration, and a new folder."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from afed_lightning import fit, load, sweep, validate
from afed_lightning.cli import main
from afed_lightning.data import readers
from afed_lightning.data.readers.header import Expected
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.ledger import Ledger
from afed_lightning.runs.folder import RunFolder
from afed_lightning.sites.policy import Policy

FIXTURES = Path(__file__).with_name("fixtures")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=sorted(folder.name for folder in FIXTURES.glob("format-*")))
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "stored")


@pytest.mark.parametrize(
    "predictions",
    sorted(FIXTURES.glob("format-*/*-predictions.csv")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_run_predicts_what_it_did(predictions):
    stored, run = predictions.parent, predictions.stem.removesuffix("-predictions")
    found = load(stored / run).predict(stored / ("swatches" if run == "pictures" else "rows.csv"))
    pd.testing.assert_frame_equal(found, pd.read_csv(predictions), atol=2e-6, check_dtype=False)


def test_a_run_opens_whole(stored):
    folder = RunFolder(stored / "run")
    assert len(folder.history()) == folder.summary()["rounds"] == folder.config().train.rounds
    assert main(["report", str(stored / "run"), str(stored / "budget"), "--out", str(stored / "page.html")]) == 0


def test_a_checkpoint_resumes_to_the_model_that_it_would_have_given(stored):
    before = RunFolder(stored / "stopped").history().seconds
    result = fit({"resume": stored / "stopped"}, data=pd.read_csv(stored / "rows.csv"), progress=False)
    assert result.history.seconds[: len(before)].equals(before)
    # Scores and not weights, since Adam magnifies the rounding in a weight that has no gradient.
    found, expected = (load(stored / run).predict(stored / "rows.csv") for run in ("stopped", "run"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_a_sweep_opens_and_repeats_no_run(stored):
    before, runs = pd.read_csv(stored / "sweep/results.csv"), sorted((stored / "sweep/runs").iterdir())
    again = sweep({"resume": stored / "sweep"}, data=pd.read_csv(stored / "rows.csv"), workers=0, progress=False)
    assert sorted((stored / "sweep/runs").iterdir()) == runs
    pd.testing.assert_frame_equal(pd.read_csv(again.folder / "results.csv")[list(before)], before)
    assert (again.folder / "report.html").exists()


def test_a_stopped_run_with_units_keeps_its_split(tmp_path):
    stored = shutil.copytree(FIXTURES / "format-2", tmp_path / "stored")
    result = fit({"resume": stored / "stopped-unit"}, data=pd.read_csv(stored / "unit-rows.csv"), progress=False)
    expected = pd.read_csv(stored / "stopped-unit-resumed.csv")
    pd.testing.assert_frame_equal(result.model.predict(stored / "unit-rows.csv"), expected, atol=1e-5)


def test_a_stopped_private_run_resumes_within_its_budget(tmp_path):
    stored = shutil.copytree(FIXTURES / "format-2", tmp_path / "stored")
    result = fit({"resume": stored / "stopped-private"}, data=pd.read_csv(stored / "rows.csv"), progress=False)
    assert result.summary["rounds"] == 10
    assert sum(release["share"] for release in result.summary["privacy"]["releases"]) <= 1


def test_a_private_run_makes_the_requests_that_its_release_made(tmp_path):
    """With every noisy response of the release at hand, a resume draws no noise and gives that release's model."""
    stored = shutil.copytree(FIXTURES / "format-2", tmp_path / "stored")
    responses = shutil.copytree(
        stored / "stopped-private-later-answers", stored / "stopped-private/answers", dirs_exist_ok=True
    )
    before = sorted(responses.iterdir())
    result = fit({"resume": stored / "stopped-private"}, data=pd.read_csv(stored / "rows.csv"), progress=False)
    assert sorted(responses.iterdir()) == before
    expected = pd.read_csv(stored / "stopped-private-resumed.csv")
    pd.testing.assert_frame_equal(result.model.predict(stored / "rows.csv"), expected, atol=1e-5)


def test_a_stopped_scorecard_resumes_to_the_table_that_it_would_have_given(tmp_path):
    stored = shutil.copytree(FIXTURES / "format-3", tmp_path / "stored")
    result = fit({"resume": stored / "stopped-scorecard"}, data=pd.read_csv(stored / "rows.csv"), progress=False)
    expected = pd.read_csv(stored / "scorecard-predictions.csv")
    pd.testing.assert_frame_equal(result.model.predict(stored / "rows.csv"), expected, atol=1e-5)
    assert main(["card", str(stored / "scorecard"), "--out", str(stored / "card.html")]) == 0


def test_a_cross_validation_adds_up_its_stored_folds_as_it_did(tmp_path):
    folds = shutil.copytree(FIXTURES / "format-3/folds", tmp_path / "folds")
    before = RunFolder(folds).read_json("validation.json")
    again = validate({"resume": folds}, progress=False).evaluation
    for name in ("rows", "accuracy", "auc", "dp_gap"):
        assert again[name] == pytest.approx(before[name])


def test_a_sites_ledger_still_knows_its_rows_and_its_policy_still_holds(tmp_path):
    site = shutil.copytree(FIXTURES / "format-3/site", tmp_path / "site")
    pd.read_csv(site / "north.csv")[:50:-1].to_csv(file := tmp_path / "renamed.csv", index=False)
    ledger = Ledger(site / "keys/ledger", [file], lambda: [readers.read(file, Expected())], None)
    assert "spent ε = 8 of these rows" in ledger.admit("new", PrivacyBudget(1.0))
    policy = Policy.of_site(site / "keys")
    assert (policy.min_sites, policy.never, policy.epsilon) == (3, ["name"], 12)
