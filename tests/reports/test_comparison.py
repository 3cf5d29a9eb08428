"""Fronts, rankings and the answer, on results worked by hand."""

import math
from itertools import combinations

import pandas as pd
import pytest

from afed_lightning.errors import InputError
from afed_lightning.reports.comparison import Goal, compare, front_table
from afed_lightning.reports.comparison_charts import comparison_charts, method_styles
from afed_lightning.reports.ranking import conclusion, standings
from afed_lightning.reports.results import read_results, write_table
from afed_lightning.reports.wording import slug
from afed_lightning.sweeps.folder import read_study
from tests.sweeps.samples import AWKWARD, result, results


def panel_of(*rows, **goal):
    (panel,) = compare(results(*rows), Goal(**goal))
    return panel


def test_settings_are_chosen_on_validation_rows_and_reported_on_test_rows():
    panel = panel_of(
        result("fedavg", None, (0.2, 0.86)),
        result("afed_g", 1, (0.04, 0.84), test=(0.06, 0.83)),
        result("afed_g", 2, (0.05, 0.83), test=(0.0, 0.99)),
        result("afed_g", 3, (0.01, 0.80), test=(0.02, 0.81)),
    )
    front = panel.fronts[1]
    assert [point.value for point in front.chosen] == [3, 1]
    assert front.within(0.005) is None
    assert panel.best.test == (0.06, 0.83)
    # Over a constant 75%: 6 points from gap 0.02 to 0.06, and 8 from there to FedAvg's 0.2.
    assert panel.hypervolume(front) == pytest.approx((0.04 * 0.06 + 0.14 * 0.08) / 0.2)
    assert conclusion(panel) == [
        "Within a demographic parity gap of 0.05, choose afed_g (lam 1): "
        "83.0% accuracy at a gap of 0.060 on test rows (0.040 on the validation rows that chose it).",
        "That is 3.0 points less accurate than fedavg, which has 86.0% accuracy at a gap of 0.200.",
    ]


@pytest.mark.parametrize(("gap", "shown"), [(0.041, "0.041"), (0.03004, "0.03004")])
def test_an_answer_with_no_method_within_the_gap_does_not_contradict_itself(gap, shown):
    panel = panel_of(
        result("afed_g", 1, (gap, 0.84), test=(0.02, 0.83)), result("fedavg", None, (0.2, 0.86)), within=0.03
    )
    assert conclusion(panel)[:2] == [
        "No method is within a demographic parity gap of 0.03 on validation rows, "
        f"where the closest is afed_g (lam 1) at {shown}.",
        "On test rows, which play no part in the choice, it has 83.0% accuracy at a gap of 0.020.",
    ]


def test_a_winner_whose_rule_saw_the_validation_rows_is_said_to_be_flattered():
    rows = [result("budget", 0.02, (0.02, 0.85), flattered=True), result("afed_g", 1, (0.02, 0.84))]
    assert "they flatter it" in conclusion(panel_of(*rows))[-1]


def test_means_and_spreads_are_over_seeds():
    panel = panel_of(
        *(result("afed_g", 1, pair, seed=s) for s, pair in enumerate([(0.01, 0.8), (0.03, 0.82), (0.08, 0.84)])),
        result("fedavg", None, (0.2, 0.86)),
    )
    row = front_table([panel]).iloc[0]
    assert (row.seeds, row.test_gap, row.test_accuracy, row.test_accuracy_sd) == pytest.approx((3, 0.04, 0.82, 0.02))
    assert panel.best.best_run.seed == 1
    (mark,) = next(chart for chart in comparison_charts([panel]) if chart.kind == "spread").series[0].marks
    assert (mark.x, mark.y) == pytest.approx((0.04, math.sqrt(0.0013)))


def test_a_setting_with_one_collapsed_seed_is_never_chosen():
    collapsed = [result("afed_g", 9, (0, 0.75), collapsed=True), result("afed_g", 9, (0.02, 0.85), seed=1)]
    panel = panel_of(*collapsed, result("afed_g", 1, (0.1, 0.7)))
    assert panel.best is None
    assert conclusion(panel)[0].startswith(
        "No usable federated model is within a demographic parity gap of 0.05 on validation rows"
    )
    assert "do not use it" in conclusion(panel_of(*collapsed))[1]
    assert conclusion(panel_of(*collapsed, result("central", 1, (0, 0.8)))) == [
        "No model can be recommended: each federated one has collapsed."
    ]


def test_references_are_shown_and_not_recommended():
    panel = panel_of(
        result("central", 1, (0.01, 0.9)),
        result("fedavg", None, (0.2, 0.86)),
        result("fedreg", 1, (0.1, 0.85)),
        result("afed_g", 1, (0.02, 0.82)),
        result("afed_gan", 1, (0.04, 0.83)),
    )
    assert [(line.place, line.front.label, line.remark) for line in standings(panel)] == [
        ("1", "afed_gan", ""),
        ("2", "afed_g", ""),
        ("", "fedreg", "not within"),
        ("", "fedavg", "not within"),
        ("", "central", "pools all rows"),
    ]


def test_a_lead_within_the_noise_is_said_to_be():
    accuracies = {"afed_gan": (0.83, 0.85), "afed_g": (0.82, 0.85), "fedreg": (0.7, 0.71)}
    rows = [result(m, 1, (0.01, a), seed=s) for m, own in accuracies.items() for s, a in enumerate(own)]
    assert conclusion(panel_of(*rows))[-1] == "These seeds do not show it to be more accurate than afed_g."


def test_an_undefined_gap_is_not_taken_for_zero():
    panel = panel_of(result("afed_g", 1, (None, 0.9)), result("afed_g", 2, (None, 0.8)))
    assert panel.best is None
    assert "has no demographic parity gap to judge by" in conclusion(panel)[0]
    assert comparison_charts([panel]) == []


def test_a_grid_of_lone_points_is_drawn_against_its_key():
    rows = [
        result(method, None, (gap, 0.8), **{"grid": "partition.alpha", "partition.alpha": alpha})
        for alpha, gap in [("10", 0.1), ("0.5", 0.3), ("2", 0.2)]
        for method in ("fedavg", "moon")
    ]
    panels = compare(results(*rows), Goal())
    accuracy, gap = comparison_charts(panels)
    assert panels[0].title == "partition.alpha 10"
    assert panels[0].heading == "Dirichlet concentration α 10"
    assert (slug(accuracy.name), gap.x.label) == ("accuracy-by-partition.alpha", "Dirichlet concentration α")
    assert gap.x.names == ["0.5", "2", "10"]
    assert [mark.y for mark in gap.series[0].marks] == [0.3, 0.2, 0.1]


def test_runs_on_other_data_are_not_ranked_together():
    rows = [result("fedavg", None, (0.1, 0.8), data=data) for data in ("adult", "compas")]
    assert [panel.title for panel in compare(results(*rows), Goal())] == ["adult", "compas"]


def test_a_method_keeps_its_colour_and_its_variants_differ():
    variant = result("afed_g", 1, (0.1, 0.8), label="a variant")
    alone = method_styles([panel_of(result("afed_g", 1, (0.1, 0.8)))])
    among = method_styles([panel_of(variant, result("fedavg", None, (0.1, 0.8)), result("afed_g", 1, (0.1, 0.8)))])
    assert among["afed_g"] == alone["afed_g"] != among["a variant"]
    assert among["a variant"].colour == among["afed_g"].colour != among["fedavg"].colour


def test_users_methods_get_colours_far_from_each_other_and_from_those_beside_them():
    methods = ["fedavg", "budget", "afed_gan", *(f"mine {number}" for number in range(5))]
    styles = method_styles([panel_of(*(result(method, None, (0.1, 0.8)) for method in methods))]).values()
    colours = [bytes.fromhex(style.colour[1:]) for style in styles]
    assert min(math.dist(one, other) for one, other in combinations(colours, 2)) > 80
    assert len({style.shape for style in styles}) == len(methods)


def test_results_survive_their_file_and_hold_no_formula(tmp_path):
    labels = [*AWKWARD, "NA", "007", "'quoted", "-a", "two\nlines"]
    table = results(*(result("afed_g", 1e-7, (0.1, 1 / 3), label=label) for label in labels)).drop(columns="folder")
    write_table(tmp_path / "results.csv", table)
    assert "\n'=1+1," in (tmp_path / "results.csv").read_text()
    pd.testing.assert_frame_equal(read_results(tmp_path / "results.csv"), table)
    assert table["value"][0] == 1e-7


def test_the_same_method_from_two_tables_stays_apart(tmp_path):
    for name, other in (("before", "fedavg"), ("after", "moon")):
        write_table(
            tmp_path / f"{name}.csv",
            results(result("afed_g", 1, (0.1, 0.8)), result(other, None, (0.2, 0.9))),
        )
    (panel,) = compare(read_study([tmp_path / "before.csv", tmp_path / "after.csv"]).results, Goal())
    assert [front.label for front in panel.fronts] == ["afed_g [before]", "fedavg", "afed_g [after]", "moon"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"age,sex\n1,f\n",
        b"\xff\xfe\x00",
        b"method,seed,test_accuracy,validation_accuracy\nfedavg,0,high,1\n",
    ],
)
def test_another_file_is_not_taken_for_results(tmp_path, content):
    (tmp_path / "other.csv").write_bytes(content)
    with pytest.raises(InputError, match="not a sweep's results table"):
        read_study([tmp_path / "other.csv"])


@pytest.mark.parametrize("name", [*AWKWARD, "..", "a\\b:c", "é" * 300])
def test_a_slug_is_one_plain_part_of_a_path(name):
    assert not set(slug(name)) & set("/\\<>$=: ")
    assert not slug(name).startswith(".")
    assert len(slug(name).encode()) <= 120


def with_sites(method, value, accuracy, worst):
    sites = {"worst_site_accuracy": worst, "site_accuracy_spread": 2 * (accuracy - worst), "brier": 1 - worst}
    columns = {f"{split}_{name}": number for split in ("validation", "test") for name, number in sites.items()}
    return result(method, value, (0.01, accuracy), **columns)


@pytest.mark.parametrize(
    ("rank_by", "finding"),
    [
        ("accuracy", "fedavg: 90.0% accuracy"),
        ("worst_site_accuracy", "qffl (lam 1): 80.0% worst-site accuracy"),
        ("site_accuracy_spread", "qffl (lam 5): 4.0% site accuracy spread"),
        ("-brier", "qffl (lam 1): 0.200 brier"),
    ],
)
def test_methods_are_ranked_by_the_metric_that_was_named(rank_by, finding):
    rows = [with_sites("fedavg", None, 0.9, 0.6), with_sites("qffl", 1, 0.86, 0.8), with_sites("qffl", 5, 0.8, 0.78)]
    panel = panel_of(*rows, rank_by=rank_by)
    assert f"choose {finding} at a gap of 0.010" in conclusion(panel)[0]
    assert {"Accuracy", "Worst-site accuracy", "Site accuracy spread", "brier"} <= standings(panel)[0].cells.keys()
    assert list(front_table([panel])["test_brier"]) == [0.4, 0.2, 0.22]
    assert sorted(front_table([panel])["place"].dropna()) == [1, 2]


def test_the_gap_that_ranks_leaves_out_exempt_groups():
    held = {"validation_held_gap": 0.03, "test_held_gap": 0.04, "exempt": "Other"}
    panel = panel_of(result("budget", 0.05, (0.4, 0.85), **held), result("fedreg", 1, (0.04, 0.8)))
    assert (panel.best.label, panel.best.test) == ("budget", (0.04, 0.85))
    assert conclusion(panel)[-1].endswith("too small to be held to a limit: Other.")


def test_a_ranking_by_accuracy_of_a_rare_outcome_advises_one_that_tells_the_methods_apart():
    rare = {"test_base_rate": 0.04, "test_precision": 0.3}
    rows = [
        result(method, None, (0.01, accuracy), validation_balanced_accuracy=balanced, **rare)
        for method, accuracy, balanced in [("fedavg", 0.96, 0.52), ("scorecard", 0.94, 0.65)]
    ]
    assert "--rank-by balanced_accuracy" in conclusion(panel_of(*rows))[-1]
    assert standings(panel_of(*rows))[0].cells["Precision"] == "30.0%"
    assert panel_of(*rows, rank_by="balanced_accuracy").best.label == "scorecard"


def front_of(*points, **more):
    """A scorecard's rows, from (budget, validation gap, the low end of its interval, accuracy)."""
    columns = {"setting": "method.budget"} | more
    return [
        result("scorecard", budget, (gap, accuracy), validation_held_gap_low=low, **columns)
        for budget, gap, low, accuracy in points
    ]


def test_a_rule_for_a_looser_limit_is_not_chosen_for_a_lucky_validation_gap():
    front = front_of((0.005, 0.011, 0, 0.9), (0.01, 0.011, 0, 0.9), (0.035, 0.007, 0, 0.91), share=0.1)
    others = [
        result(method, None, (gap, 0.92), validation_held_gap_low=low)
        for method, gap, low in [("fedavg", 0.012, 0), ("moon", 0.08, 0.04)]
    ]
    panel = panel_of(*front, *others, within=0.01)
    assert panel.best.value == 0.01
    assert [(line.place, line.remark) for line in standings(panel)] == [("1", ""), ("", "unclear"), ("", "not within")]
    assert conclusion(panel)[-2:] == [
        "Over 0.01 on validation rows, but by less than sampling error: "
        "scorecard (budget 0.01) at 0.011, fedavg at 0.012.",
        "Accuracy says little where a fixed share is selected: try --rank-by precision.",
    ]


def test_a_limit_that_the_validation_rows_refute_is_not_within():
    panel = panel_of(*front_of((0.01, 0.05, 0.03, 0.9), (0.035, 0.007, 0, 0.91), test_base_rate=0.04), within=0.01)
    assert (panel.best, panel.fronts[0].nearest.value) == (None, 0.01)
    assert "--rank-by" in conclusion(panel)[-1]


def test_a_run_stands_at_its_own_limit_unless_another_is_asked_for():
    rows, own = results(*front_of((0.005, 0.004, 0, 0.89), (0.01, 0.019, 0, 0.9))), Goal(0.01, named=True)
    assert [compare(rows, own.but(within, None))[0].best.value for within in (None, 0.015)] == [0.01, 0.005]


def test_a_limit_on_the_ratio_decides_who_is_ranked():
    rows = [
        result("fedreg", lam, (0.02, accuracy), validation_dp_ratio=lam) for lam, accuracy in [(0.7, 0.9), (0.85, 0.8)]
    ]
    assert panel_of(*rows, within=1, ratio=0.8).best.value == 0.85
    assert (
        "No method is at a ratio of selection rates of at least 0.9"
        in conclusion(panel_of(*rows, within=1, ratio=0.9))[0]
    )
