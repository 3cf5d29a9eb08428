"""What a consortium does from start to end, with real processes on loopback."""

import numpy as np
import pandas as pd
import pytest

from afed_lightning import load, validate
from afed_lightning.sites import keys
from tests.sites.consortium import COLUMNS, FOUR, THREE, Offices, succeed
from tests.sites.rehearsal import Rehearsal
from tests.tables import applicants

SCORECARD = [*COLUMNS, "--method.name=scorecard", "--model.increasing=skill"]


def quarter(seed, sites):
    rows = applicants((900, 700, 600, 500)[: len(sites)], seed=seed, favour=3)
    today = np.where(rows.skill + rows.height > 0, "yes", "no")
    return rows.assign(office=rows.office.map(dict(zip(rows.office.unique(), sites, strict=True))), today=today)


def gap(decisions, rows):
    return np.ptp((decisions == "yes").groupby(rows.sex).mean())


def test_three_lenders_through_two_quarters(tmp_path):
    with Offices(tmp_path, THREE) as lenders:

        def job(name, command, *flags, sites=THREE):
            coordinator = lenders.serve(command, *flags, "--out", tmp_path / name)
            succeed(coordinator, *(lenders.join(site, out=name.partition(".")[0]) for site in sites))
            return coordinator.output

        first = quarter(1, THREE)
        for site in THREE:
            lenders.write(site, first)
        job("audit.json", "audit", "--prediction=today", "--selected=yes", *COLUMNS[:2])
        assert lenders.read("audit.json")["dp_gap"] == pytest.approx(gap(first.today, first))

        job("q1", "fit", *SCORECARD, "--method.budget=0.05", "--data.drop=today")
        assert lenders.read("q1", "summary.json")["test"]["dp_gap"] < 0.15
        assert "alone" not in str(lenders.read("q1", "summary.json")["sites"])
        for site in THREE:
            summary = lenders.read(site, "q1", "summary.json")
            assert summary["alone"]["joint"]["accuracy"] == summary["test"]["accuracy"]
        succeed(lenders.afed("card", tmp_path / "north/q1", "--out", tmp_path / "card.html"))
        assert summary_message(lenders, "north") in (tmp_path / "card.html").read_text()

        second = quarter(2, FOUR)
        for site in FOUR:
            lenders.write(site, second)
        job("monitor.json", "evaluate", tmp_path / "q1", "--against=today")
        old_lenders = second[second.office != "west"]
        predicted = load(tmp_path / "q1").predict(old_lenders).prediction
        monitor = lenders.read("monitor.json")
        assert monitor["accuracy"] == pytest.approx((predicted == old_lenders.hired).mean())
        assert monitor["against"]["differences"]["intervals"]["dp_gap"][1] < 0

        keys.admit(lenders.hub, [keys.new_site(tmp_path / "west", "west")])
        job("q2", "fit", *SCORECARD, "--method.budget=0.2", "--data.drop=today", sites=FOUR)
        said = job("compare.json", "evaluate", tmp_path / "q2", "--against", tmp_path / "q1", sites=FOUR)
        new, old = (load(tmp_path / run).predict(second).prediction for run in ("q2", "q1"))
        against = lenders.read("compare.json")["against"]
        difference = (new == second.hired).mean() - (old == second.hired).mean()
        assert against["differences"]["accuracy"] == pytest.approx(difference)
        assert sum(swaps["swapped_in"] for swaps in against["swaps"]) == ((new == "yes") & (old == "no")).sum()
        assert against["message"] in said


def summary_message(lenders, site):
    """Its last words, which have no character that a page would escape."""
    return lenders.read(site, "q1", "summary.json")["alone"]["message"].rpartition(":")[2]


@pytest.mark.parametrize("killed", [False, True])
def test_folds_at_real_sites_take_one_consent_and_give_the_simulations_result(tmp_path, killed):
    with Rehearsal(tmp_path) as offices:

        def kill_in_second_fold(site, message):
            if (tmp_path / "folds/fold-2/history.csv").exists():
                offices.on_send = lambda site, message: None
                offices.kill(keys.COORDINATOR)

        if killed:
            offices.on_send = kill_in_second_fold
        coordinator = offices.serve(
            "validate", *SCORECARD, "--method.budget=1", "--folds=3", "--out", tmp_path / "folds"
        )
        sites = offices.join_all(typed="y\n")
        if killed:
            assert coordinator.status() == -9
            coordinator = offices.afed("validate", "--resume", tmp_path / "folds")
        succeed(coordinator, *sites)
        assert [site.output.count("Take part?") for site in sites] == [1, 1, 1]
        real, at_site = offices.read("folds", "validation.json"), offices.read("north", "joint", "validation.json")
    settings = dict(flag[2:].split("=") for flag in SCORECARD)
    settings |= {"method.budget": 1, "data.path": offices.files, "out": tmp_path / "simulated"}
    simulated = validate(settings, folds=3, progress=False).evaluation
    assert real["rows"] == len(offices.rows)
    assert at_site["auc"] == real["auc"]
    pd.testing.assert_frame_equal(pd.DataFrame(real["folds"]), pd.DataFrame(simulated["folds"]))
