import numpy as np
import pytest

from afed_lightning import fit
from afed_lightning.data.load import load_dataset
from tests.tables import applicants

KEYS = {"data.label": "hired", "data.sensitive": "sex", "data.site": "office", "wandb.mode": "disabled"}
KEYS |= {"method.name": "scorecard", "method.budget": 1}


def compared(out, rows, *layers):
    result = fit(KEYS, *layers, {"out": out}, data=rows, progress=False)
    return result, {site["site"]: site.get("alone") for site in result.summary["sites"]}


def test_a_site_whose_outcome_runs_the_other_way_does_better_alone(tmp_path):
    rows = applicants((3000, 2000, 600), favour=0)
    rows.loc[rows.office == "office2", "skill"] *= -1
    result, by_site = compared(tmp_path, rows)
    assert [alone["verdict"] for alone in by_site.values()][2] == "worse"
    test = rows.iloc[load_dataset(result.config, rows).held["office2"]["test"]]
    odd = by_site["office2"]
    assert odd["joint"]["accuracy"] == pytest.approx((result.model.predict(test).prediction == test.hired).mean())
    assert odd["alone"]["accuracy"] > 0.75 > 0.4 > odd["joint"]["accuracy"]
    assert odd["differences"]["accuracy"] == pytest.approx(odd["joint"]["accuracy"] - odd["alone"]["accuracy"])
    assert odd["differences"]["intervals"]["accuracy"][1] < 0


def test_a_sites_own_model_is_under_the_same_limit(tmp_path):
    rows = applicants((4000, 4000), favour=3)
    free, limited = (compared(tmp_path / str(b), rows, {"method.budget": b})[1]["office0"] for b in (1, 0.02))
    assert free["alone"]["dp_gap"] > 0.25
    assert limited["alone"]["dp_gap"] < 0.1


def test_a_site_that_cannot_fit_is_named_and_the_run_goes_on(tmp_path):
    rows = applicants((400, 300, 60))
    rows["hired"] = np.where(rows.office == "office2", "yes", rows.hired)
    _, by_site = compared(tmp_path, rows)
    assert by_site["office2"]["verdict"] is None
    assert "lack a class" in by_site["office2"]["message"]
    assert by_site["office0"]["verdict"]


def test_a_private_simulation_releases_no_comparison(tmp_path):
    keys = {"privacy.epsilon": 4, "data.site": None, "data.drop": "office"}
    _, by_site = compared(tmp_path, applicants((2000, 2000)), keys)
    assert set(by_site.values()) == {None}
