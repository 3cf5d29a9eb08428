import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn import metrics as fairlearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from afed_lightning import GroupCounts
from afed_lightning.metrics.confusion import ConfusionCounts
from afed_lightning.metrics.counter import Axes, ScoredRows, Totals, count
from afed_lightning.metrics.evaluation import evaluate, overall
from afed_lightning.metrics.limits import judge
from afed_lightning.metrics.rates import point_estimates
from afed_lightning.metrics.scores import threshold_for


def measured(prediction, label, group, groups=2):
    metric = GroupCounts(groups)
    metric.update(*map(torch.as_tensor, (prediction, label, group)))
    return metric.compute()


def scored(logit, label):
    totals = Totals.of(Axes([]), count(ScoredRows.of(label, 0 * label, logit > 0, logit), Axes([])))
    return evaluate(totals), totals.sums["histogram"][:, 0]


def figures(counts, groups):
    return overall(ConfusionCounts.of(counts, groups), Axes(list(groups)))


@pytest.mark.parametrize("groups", [2, 3, 7])
def test_figures_equal_fairlearns(groups):
    rng = np.random.default_rng(groups)
    a, y = rng.integers(groups, size=900), rng.integers(2, size=900)
    prediction = (rng.random(900) < 0.2 + 0.3 * y + 0.05 * a).astype(int)
    found = measured(prediction, y, a, groups)
    expected = {
        "accuracy": accuracy_score(y, prediction),
        "balanced_accuracy": balanced_accuracy_score(y, prediction),
        "dp_gap": fairlearn.demographic_parity_difference(y, prediction, sensitive_features=a),
        "dp_ratio": fairlearn.demographic_parity_ratio(y, prediction, sensitive_features=a),
        "eo_gap": fairlearn.equal_opportunity_difference(y, prediction, sensitive_features=a),
        "eodds_gap": fairlearn.equalized_odds_difference(y, prediction, sensitive_features=a),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_batches_of_one_group_each_equal_one_pooled_update():
    metric = GroupCounts(2)
    metric.update(torch.tensor([1, 1, 0]), torch.tensor([1, 0, 0]), torch.tensor([1, 1, 1]))
    metric.update(torch.tensor([0, 0]), torch.tensor([1, 0]), torch.tensor([0, 0]))
    assert metric.compute() == measured([1, 1, 0, 0, 0], [1, 0, 0, 1, 0], [1, 1, 1, 0, 0])


def test_a_group_with_no_positives_leaves_eo_undefined():
    found = measured([0, 1, 0, 1], [0, 0, 0, 1], [0, 0, 1, 1])
    assert (found["eo_gap"], found["eodds_gap"], found["dp_gap"]) == (None, None, 0)
    assert found["undefined"]["eo_gap"] == "group '0' has no positive rows"


def test_rows_with_no_group_count_towards_accuracy_and_no_gap():
    found = measured([1, 1, 0, 0], [1, 1, 1, 1], [0, 1, -1, 2])
    assert (found["accuracy"], found["dp_gap"]) == (0.5, 0)


def test_a_group_of_five_rows_shows_its_count_and_a_wide_interval():
    found = measured([0, 1] * 500 + [1, 1, 0, 0, 0], [1] * 1005, [0] * 1000 + [1] * 5)
    small = found["by_group"][1]
    assert small["rows"] == 5
    assert small["intervals"]["selection_rate"] == pytest.approx([0.1176, 0.7693], abs=1e-4)
    assert found["intervals"]["dp_gap"][1] > 0.35


def test_scores_are_not_taken_for_predictions():
    with pytest.raises(ValueError, match="threshold"):
        measured([0.3], [1], [0])


@pytest.mark.parametrize(
    ("rates", "rows"), [((0.1, 0.3), 400), ((0.2, 0.2), 2000), ((0.3, 0.6), 40), ((0.2, 0.25, 0.4, 0.4), 800)]
)
def test_intervals_cover_the_truth_about_95_times_in_100(rates, rows):
    rng, rates = np.random.default_rng(0), np.array(rates)
    # In each group half the rows are positive, and those are selected 1.5 times as often as the average.
    selected = rates[:, None] * [0.5, 1.5]
    chances = np.stack([1 - selected, selected], -1) / (2 * len(rates))
    truth = {
        "accuracy": chances.trace(axis1=1, axis2=2).sum(),
        "balanced_accuracy": chances.trace(axis1=1, axis2=2).sum(),
        "dp_gap": np.ptp(rates),
        "eo_gap": 1.5 * np.ptp(rates),
        "eodds_gap": 1.5 * np.ptp(rates),
        "dp_ratio": rates.min() / rates.max(),
    }
    draws = rng.multinomial(rows, chances.ravel(), 800).reshape(800, -1, 2, 2)
    intervals = [figures(np.pad(draw, [(0, 1), (0, 0), (0, 0)]), "abcd"[: len(rates)])["intervals"] for draw in draws]
    for name, value in truth.items():
        coverage = np.mean([low <= value <= high for low, high in filter(None, (found[name] for found in intervals))])
        # Bonferroni's rule over several comparisons errs on the wide side.
        exact = len(rates) == 2 and name != "eodds_gap"
        assert 0.925 <= coverage <= (0.985 if exact else 1), name


def test_auc_calibration_and_thresholds_from_histograms_match_the_rows():
    rng = np.random.default_rng(0)
    logit = rng.normal(-3, 2, 40_000)
    score = 1 / (1 + np.exp(-logit))
    label = (rng.random(len(score)) < score).astype(int)
    found, histogram = scored(logit, label)
    assert found["auc"] == pytest.approx(roc_auc_score(label, score), abs=1e-4)
    assert found["calibration_error"] < 0.01 < 0.1 < scored(logit + 2, label)[0]["calibration_error"]
    assert (score > threshold_for(0.03, histogram.sum(0))).mean() == pytest.approx(0.03, abs=2e-4)


def test_the_aucs_interval_covers_the_truth():
    rng, label = np.random.default_rng(0), np.arange(200) % 4 // 3
    intervals = [scored(rng.normal(label), label)[0]["intervals"]["auc"] for _ in range(500)]
    assert 0.92 <= np.mean([low <= 0.76025 <= high for low, high in intervals]) <= 0.98  # Φ(1/√2)


@pytest.mark.parametrize(
    ("gap", "interval", "expected", "said"),
    [
        (0.005, [0, 0.015], "held", "held on test rows:"),
        (0.015, [0.005, 0.03], "held", "within sampling error"),
        (0.025, [0.01, 0.04], "unclear", "less than sampling error"),
        (0.01, [0, 0.2], "unclear", "too few to tell"),
        (0.05, [0.03, 0.07], "missed", "did not hold"),
    ],
)
def test_the_verdict_on_a_budget(gap, interval, expected, said):
    found = judge({"kind": "gap", "figure": "dp_gap", "limit": 0.02, "attribute": None, "exempt": []}, (gap, interval))
    assert found["verdict"] == expected
    assert said in found["message"]


def test_groups_numbered_from_one_are_warned_of():
    metric = GroupCounts(3)
    metric.update(torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1]), torch.tensor([1, 2, 3]))
    with pytest.warns(UserWarning, match="Group 0 has no rows, while 1 rows have no group"):
        metric.compute()


@pytest.mark.parametrize("form", [lambda values: torch.tensor(values)[:, None], pd.Series, np.array, list])
def test_columns_series_arrays_and_lists_count_alike(form):
    metric = GroupCounts(2)
    metric.update(*map(form, ([True, False, True], [1, 1, 0], [0, 1, float("nan")])))
    assert metric.counts.nonzero().tolist() == [[0, 1, 1], [1, 1, 0], [2, 0, 1]]


@pytest.mark.parametrize(("group", "said"), [(["f", "m"], "must be numbers"), ([0, 1, 1], "one value for each row")])
def test_groups_that_cannot_be_counted_are_refused(group, said):
    with pytest.raises(ValueError, match=said):
        GroupCounts(2).update([0, 1], [0, 1], group)


@given(st.integers(0, 3), st.integers(2, 4), st.sampled_from([0.02, 0.2, 0.7, 5]), st.integers(0, 999))
def test_a_rounds_point_estimates_equal_the_full_figures(groups, classes, filled, seed):
    counts = np.random.default_rng(seed).poisson(filled, (groups + 1, classes, classes))
    full = figures(counts, list("abc"[:groups]))
    for name, value in point_estimates(counts).items():
        assert np.isnan(value) if full[name] is None else value == pytest.approx(full[name]), name
