import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from sklearn.metrics import roc_auc_score

from afed_lightning import InputError
from afed_lightning.cli import main
from afed_lightning.runs.audit import Audited, AuditSite, audit, audit_sites
from afed_lightning.runs.resolve import resolve
from tests.runs.sites import Sites


def decisions(rows=900):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(values, rows) for name, values in COLUMNS.items()})
    logit = rng.normal(size=rows) + (frame.sex == "m") - (frame.race == "b")
    frame["risk"] = (1 / (1 + np.exp(-logit))).round(4)
    frame["repaid"] = np.where(logit + rng.normal(size=rows) > 0, "yes", "no")
    return frame.assign(granted=np.where(frame.risk > 0.55, "yes", "no"), age=rng.integers(18, 80, rows))


COLUMNS = {"sex": ["f", "m"], "race": ["a", "b", "c"], "branch": ["east", "north", "south"]}
ROWS = decisions()


def test_the_figures_equal_fairlearns_for_each_attribute_their_intersections_and_each_site():
    found = audit(ROWS, "granted", score="risk", label="repaid", sensitive=["sex", "race"], site="branch")
    parts = [(found, ROWS, ["sex", "race"])]
    parts += [(found["by_attribute"][column], ROWS, column) for column in ("sex", "race")]
    parts += [(site, ROWS[ROWS.branch == site["site"]], ["sex", "race"]) for site in found["by_site"]]
    assert len(parts) == 6
    for figures, rows, columns in parts:
        for name, metric in {
            "dp_gap": fairlearn.demographic_parity_difference,
            "dp_ratio": fairlearn.demographic_parity_ratio,
            "eo_gap": fairlearn.equal_opportunity_difference,
            "eodds_gap": fairlearn.equalized_odds_difference,
        }.items():
            expected = metric(rows.repaid == "yes", rows.granted == "yes", sensitive_features=rows[columns])
            assert figures[name] == pytest.approx(expected)
            assert figures["intervals"][name][0] < expected < figures["intervals"][name][1]
    assert found["accuracy"] == pytest.approx((ROWS.repaid == ROWS.granted).mean())
    assert found["auc"] == pytest.approx(roc_auc_score(ROWS.repaid, ROWS.risk), abs=1e-3)
    assert found["calibration"]
    assert not found["warnings"]


def test_selection_rates_need_no_label():
    found = audit(ROWS.drop(columns="repaid"), "granted", sensitive="age", cuts={"age": [40]})
    rates = (ROWS.granted == "yes").groupby(ROWS.age >= 40).mean()
    assert [group["selection_rate"] for group in found["by_group"]] == pytest.approx(rates.tolist())
    assert (found["selected"], found["accuracy"], found["eo_gap"]) == ("yes", None, None)


def test_rows_with_no_prediction_label_group_or_site_are_counted_in_a_warning():
    rows = ROWS.copy()
    rows.loc[:1, "granted"], rows.loc[2:4, "repaid"], rows.loc[5:8, "sex"] = None, None, None
    rows.loc[9:14, "branch"] = None
    found = audit(rows, "granted", label="repaid", sensitive="sex", site="branch")
    assert (found["rows"], len(found["by_site"])) == (len(rows) - 5, 3)
    for said in ("no 'granted': 2 rows", "no 'repaid': 3 rows", "no gap: 4", "not shown by site: 6"):
        assert said in " ".join(found["warnings"])


def test_a_gap_that_a_handful_of_rows_set_is_also_given_without_them():
    rows = pd.DataFrame({"sex": ["f"] * 100 + ["m"] * 100 + ["x"], "granted": [0, 1] * 50 + [0, 1, 1, 1] * 25 + [0]})
    (warning,) = audit(rows, "granted", sensitive="sex")["warnings"]
    assert "set the gap: 'x'. Among the others, dp_gap is 0.250 and dp_ratio 0.667" in warning
    assert audit(rows[:-1], "granted", sensitive="sex")["warnings"] == []


def test_a_score_that_is_no_probability_has_an_auc_and_can_be_cut_into_decisions():
    rows = ROWS.assign(decile=np.ceil(ROWS.risk * 10))
    found = audit(rows, "decile", score="decile", selected=">=5", label="repaid", sensitive="sex")
    assert found["selection_rate"] == pytest.approx((rows.decile >= 5).mean())
    assert found["auc"] == pytest.approx(roc_auc_score(rows.repaid, rows.decile))
    assert found["calibration"] == []


def across_branches(rows, audited, **keys):
    config = resolve({"data": {"sensitive": "sex"} | keys})
    sites = Sites(*(AuditSite(part, config.data, audited, branch) for branch, part in rows.groupby("branch")))
    return audit_sites(sites, config, audited)


@pytest.mark.parametrize(
    "scale",
    [
        lambda p: 99.1 + p / 1e6,
        lambda p: p * 1e30,
        lambda p: p / 1e12,
        lambda p: -1 / p,
        lambda p: 0.5 + p.round(1) / 1e9,
    ],
    ids=["narrow", "large", "tiny", "negative", "tied"],
)
@pytest.mark.parametrize("rows", [12, 20_000])
def test_the_auc_of_scores_on_any_scale_is_scikit_learns_across_sites_too(scale, rows):
    rows = decisions(rows).assign(risk=lambda frame: scale(frame.risk))
    found = across_branches(rows, Audited("granted", "risk"), label="repaid", min_count=1)
    for metrics, part in [(found, rows), (found["by_group"][0], rows[rows.sex == "f"])]:
        assert metrics["auc"] == pytest.approx(roc_auc_score(part.repaid, part.risk), abs=5e-4)


def test_weights_and_strata_across_sites_equal_a_calculation_in_pandas():
    rows = ROWS.assign(w=np.random.default_rng(1).lognormal(9, 1, len(ROWS)), yes=ROWS.granted == "yes")
    keys = {"label": "repaid", "weight": "w", "control": "age", "cuts": {"age": [30, 55]}}
    found = across_branches(rows, Audited("granted", "risk"), **keys)
    strata = pd.cut(rows.age, [0, 30, 55, 99], right=False)
    rates = (rows.w * rows.yes).groupby([rows.sex, strata]).sum() / rows.w.groupby([rows.sex, strata]).sum()
    assert found["conditional_gap"] == pytest.approx(
        np.ptp(rates.unstack() @ (rows.w.groupby(strata).sum() / rows.w.sum()))
    )
    assert found["accuracy"] == pytest.approx(np.average(rows.repaid == rows.granted, weights=rows.w))
    assert found["auc"] == pytest.approx(roc_auc_score(rows.repaid, rows.risk, sample_weight=rows.w), abs=5e-4)
    assert found == audit(rows, "granted", score="risk", sensitive="sex", site="branch", **keys)


def test_scores_in_tenths_are_calibrated_each_in_its_own_band_and_empty_ones_are_counted():
    rows = {
        "sex": [*"fm"] * 30,
        "y": [0, 0, 1, 1, 1, 1] * 10,
        "p": [0, 1] * 30,
        "s": [0.3, 0.3, 0.2, 0.2, None, None] * 10,
    }
    found = audit(rows, "p", score="s", label="y", sensitive="sex")
    assert (found["rows"], found["calibration_error"]) == (60, pytest.approx((0.3 + 0.8) / 2))
    assert "leave out 20 rows with no score" in found["warnings"][0]


@pytest.mark.parametrize("selected", [">=0.4", ">=40%", ">=40"])
def test_percentages_are_cut_where_the_bound_means(selected):
    rows = {"sex": [*"ffmm"] * 5, "s": ["5%", "39%", "41%", "90%"] * 5}
    assert audit(rows, "s", selected=selected, sensitive="sex")["dp_ratio"] == 0


@pytest.mark.parametrize(("selected", "said"), [(">=0", "Everyone is selected"), (">2", "Nobody is selected")])
def test_an_audit_that_selects_everyone_or_nobody_says_so(selected, said):
    assert said in audit(ROWS, "risk", selected=selected, sensitive="sex")["warnings"][0]


def test_a_site_that_spells_its_decisions_otherwise_is_named():
    rows = ROWS.assign(granted=ROWS.granted.where(ROWS.branch != "south", ROWS.granted.map({"yes": "ok", "no": "ko"})))
    with pytest.raises(InputError, match="south"):
        audit(rows, "granted", selected="yes", sensitive="sex", site="branch")


def test_a_note_on_a_file_leaves_out_its_folder(tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS.to_csv(index=False) + "Total: 900\n")
    [note] = audit(tmp_path / "rows.csv", "granted", sensitive="sex")["warnings"]
    assert ("rows.csv" in note, str(tmp_path) in note) == (True, False)


def test_rows_of_one_unit_widen_the_intervals_to_those_of_the_units():
    repeated = pd.concat([ROWS.rename_axis("customer")] * 5)
    alone, found = audit(ROWS, "granted", sensitive="sex"), audit(repeated, "granted", sensitive="sex", unit="customer")
    assert found["intervals"]["dp_gap"] == pytest.approx(alone["intervals"]["dp_gap"])


@pytest.mark.parametrize(
    ("prediction", "keys", "said"),
    [
        ("risk", {}, "'risk' holds scores.*--score"),
        ("risk", {"label": "repaid", "positive": "yes"}, "'risk' holds scores"),
        ("branch", {"label": "repaid"}, "'branch' have .*'north'.*but the label 'repaid' has 'no', 'yes'"),
        ("granted", {"label": "race", "positive": "a"}, "but the label 'race' has"),
        ("flag", {"label": "age", "positive": ">=40"}, "but the label 'age' has '<40', '>=40'"),
        ("age", {}, "^The prediction 'age' has the values .*Set --selected to.*looks like a measurement"),
        ("branch", {"selected": "west"}, "^--selected has 'west', but the prediction 'branch' has"),
        ("grantd", {}, "Did you mean 'granted'"),
        ("granted", {"score": "branch"}, "--score must be a column of numbers"),
        ("repaid", {"label": "repaid"}, "named twice"),
    ],
)
def test_a_column_that_holds_no_decisions_gets_a_message(prediction, keys, said):
    with pytest.raises(InputError, match=said):
        audit(ROWS.assign(flag=ROWS.index % 2), prediction, sensitive="sex", **keys)


def test_the_command_writes_json_and_a_page_without_torch(tmp_path):
    (tmp_path / "sites").mkdir()
    for branch, rows in ROWS.groupby("branch"):
        rows.drop(columns="branch").to_csv(tmp_path / f"sites/{branch}.csv", index=False)
    command = ["audit", str(tmp_path / "sites"), "--prediction", "granted", "--data.sensitive", "sex", "--out"]
    lines = [f"main({[*command, str(tmp_path / out)]})" for out in ("a.json", "a.html")]
    script = "; ".join(["import sys; from afed_lightning.cli import main", *lines, "sys.exit('torch' in sys.modules)"])
    subprocess.run([sys.executable, "-c", script], check=True)
    assert json.loads((tmp_path / "a.json").read_text()) == audit(ROWS, "granted", sensitive="sex", site="branch")
    assert "four-fifths" in (tmp_path / "a.html").read_text()
    assert main([*command, str(tmp_path / "a.csv")]) == 2
