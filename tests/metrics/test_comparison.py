import json

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from afed_lightning.metrics.comparison import _reach, compare
from afed_lightning.metrics.counter import Axes, ScoredRows, Totals, count
from afed_lightning.metrics.scores import chosen

NAMES = ("The new model", "the old one")


def population(rng, rows, groups, weighted=False):
    """Two models that see one merit through errors of their own. Only the first is blind to the group."""
    group, stratum = rng.integers(groups, size=rows), rng.integers(3, size=rows)
    merit = rng.normal(size=rows)
    label = (merit + 0.4 * group / groups + 0.6 * rng.normal(size=rows) > 0.4).astype(int)
    logits = merit + 0.5 * rng.normal(size=rows), merit + 0.7 * rng.normal(size=rows) + 0.8 * group / groups
    columns = {"stratum": stratum, "weight": rng.lognormal(size=rows, sigma=0.6) if weighted else None}
    return [ScoredRows.of(label, group, logit > 0.4, logit, **columns) for logit in logits]


def axes(groups, weighted=False):
    return Axes([*"abcde"[:groups]], strata=[*"xyz"], weight_scale=1.0 if weighted else None)


def plain(rows, name):
    """The metric, straight from its definition."""
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    selected, positive = rows.predicted[:, 0], rows.label == 1

    def mean(values, among):
        return np.average(values[among], weights=weight[among])

    def rates(among):
        return np.array([mean(selected, among & (rows.group == group)) for group in np.unique(rows.group)])

    everyone = np.ones(len(rows), bool)
    return {
        "accuracy": lambda: mean(selected == positive, everyone),
        "selection_rate": lambda: mean(selected, everyone),
        "precision": lambda: mean(positive, selected),
        "auc": lambda: roc_auc_score(positive, rows.score, sample_weight=weight),
        "dp_gap": lambda: np.ptp(rates(everyone)),
        "eo_gap": lambda: np.ptp(rates(positive)),
        "eodds_gap": lambda: max(np.ptp(rates(positive)), np.ptp(rates(~positive))),
        "dp_ratio": lambda: rates(everyone).min() / rates(everyone).max(),
        "conditional_gap": lambda: np.ptp(
            sum(mean(rows.stratum == s, everyone) * rates(rows.stratum == s) for s in range(3))
        ),
    }[name]()


METRICS = ("accuracy", "selection_rate", "precision", "dp_gap", "eo_gap", "eodds_gap", "dp_ratio", "conditional_gap")


@pytest.mark.parametrize(
    ("groups", "weighted", "names"), [(2, False, METRICS), (2, True, ("accuracy", "dp_gap")), (4, False, ("dp_gap",))]
)
def test_paired_intervals_cover_the_true_difference_in_92_to_98_percent_of_trials(groups, weighted, names):
    rng = np.random.default_rng(groups + weighted)
    this, other = population(rng, 300_000, groups, weighted)
    truth = {name: plain(this, name) - plain(other, name) for name in names}
    covered, paired = {name: [] for name in names}, this.paired_with(other)
    for _ in range(300):
        sample = rng.integers(len(this), size=1500)
        totals = Totals.of(axes(groups, weighted), count(paired[sample], axes(groups, weighted)))
        drawn = this[sample], other[sample]
        for name in names:
            difference, (below, above) = plain(drawn[0], name) - plain(drawn[1], name), _reach(name, totals)
            covered[name].append(difference - below <= truth[name] <= difference + above)
    coverage = {name: np.mean(hits) for name, hits in covered.items()}
    assert all(0.92 <= share <= 0.98 for share in coverage.values()), coverage


def test_the_paired_interval_of_the_auc_covers_the_truth_and_is_narrower_than_either_models_own():
    rng, label = np.random.default_rng(0), np.arange(400) % 4 // 3
    truth, covered = norm.cdf(1 / np.sqrt(2 * 1.04)) - norm.cdf(1 / np.sqrt(2 * 1.25)), []
    for _ in range(200):
        merit = rng.normal(label)
        rows = [ScoredRows.of(label, 0 * label, merit > 0, merit + rng.normal(0, sd, 400)) for sd in (0.2, 0.5)]
        against = compare(Axes([]), *rows, NAMES)
        low, high = against["differences"]["intervals"]["auc"]
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.98
    assert high - low < np.ptp(against["intervals"]["auc"]) * 0.7


def test_differences_and_swaps_equal_those_worked_from_the_rows():
    this, other = population(np.random.default_rng(0), 3000, 3, weighted=True)
    against = compare(axes(3, weighted=True), this, other, NAMES)
    for name in (*METRICS, "auc"):
        assert against[name] == pytest.approx(plain(other, name), abs=1e-4)
        assert against["differences"][name] == pytest.approx(plain(this, name) - plain(other, name), abs=1e-4)
    new, old = this.predicted[:, 0], other.predicted[:, 0]
    for index, swaps in enumerate(against["swaps"]):
        among = this.group == index
        assert (swaps["swapped_in"], swaps["swapped_out"]) == (sum(among & new & ~old), sum(among & old & ~new))
        assert swaps["swapped_in_positives"] == sum(among & new & ~old & (this.label == 1))


def test_the_verdict_is_better_worse_mixed_or_that_the_two_cannot_be_told_apart():
    this, other = population(np.random.default_rng(0), 20_000, 2)
    coin = ScoredRows.of(this.label, this.group, np.arange(len(this)) % 2, stratum=this.stratum)
    for pair, verdict, said in [
        ((this, other), "better", "The new model is better than the old one on accuracy and dp_gap"),
        ((other, this), "worse", "The new model is worse than the old one"),
        ((other, coin), "mixed", "is better than the old one on accuracy, and worse on dp_gap"),
        ((this, this), "indistinguishable", "cannot be told apart"),
    ]:
        against = compare(axes(2), *pair, NAMES)
        assert (against["verdict"], said in against["message"]) == (verdict, True)


def test_three_classes_and_separate_attributes_are_compared_by_the_class_and_the_attribute_that_set_the_gap():
    rng = np.random.default_rng(0)
    label, group = rng.integers(3, size=4000), rng.integers(4, size=4000)
    biased = np.where((group >= 2) & (rng.random(4000) < 0.3), 2, label)
    attributes = {"sex": {"f": ["a", "c"], "m": ["b", "d"]}, "age": {"young": ["a", "b"], "old": ["c", "d"]}}
    separate = Axes([*"abcd"], [*"xyz"], attributes=attributes, separate=True)
    against = compare(separate, ScoredRows.of(label, group, label), ScoredRows.of(label, group, biased), NAMES)
    low, high = against["differences"]["intervals"]["dp_gap"]
    assert against["verdict"] == "better"
    assert low < -0.2 < high < low + 0.12
    assert [swaps["changed"] for swaps in against["swaps"]] == np.bincount(group, biased != label).tolist()


@pytest.mark.filterwarnings("error")
def test_any_few_rows_give_finite_metrics_within_their_intervals():
    """Empty groups, one label, no label, weights of 0 and of very different sizes, units, and two or three classes."""
    rng = np.random.default_rng(0)
    for _ in range(120):
        size, classes, groups = rng.choice([1, 2, 5, 30]), rng.choice([2, 2, 3]), rng.choice([0, 2, 3])
        label = rng.integers(-1, rng.choice([0, 1, classes, classes]), size=size)
        columns = {"weight": rng.choice([0, 1e-7, 1, 40], size), "unit": rng.integers(9, size=size)}
        columns["stratum"], group = rng.integers(3, size=size), rng.integers(groups + 1, size=size)
        logits = rng.normal(size=(2, size) if classes == 2 else (2, size, classes)).round() * 30
        models = [ScoredRows.of(label, group, chosen(logit), logit, **columns) for logit in logits]
        named = Axes([*"abc"[:groups]], [*range(classes)], [*"xyz"], weight_scale=rng.choice([1e-9, 1, 1e16]))
        against = json.loads(json.dumps(compare(named, *models, NAMES), allow_nan=False))
        for metrics in (against, against["differences"], *against["by_group"]):
            for name, interval in metrics["intervals"].items():
                assert interval is None or interval[0] - 1e-9 <= metrics[name] <= interval[1] + 1e-9, name
