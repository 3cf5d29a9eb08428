import json

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from afed_lightning.metrics.counter import Axes, ScoredRows, Totals, count, count_site
from afed_lightning.metrics.evaluation import evaluate

AXES = Axes(["f", "m"], strata=["x", "y", "z"])
WEIGHTED = Axes(["f", "m"], strata=["x", "y", "z"], weight_scale=3.0)
LIMIT = {"kind": "gap", "figure": "dp_gap", "limit": 0.05, "attribute": None, "exempt": []}


def drawn(rows=3000, seed=0):
    """A group's members lean to a stratum, which alone moves the score. The last group is none."""
    rng = np.random.default_rng(seed)
    group = rng.choice(3, rows, p=[0.45, 0.45, 0.1])
    stratum = (rng.integers(2, size=rows) + (group == 1)).astype(int)
    logit = stratum - 1 + rng.normal(size=rows)
    label = (logit + rng.logistic(size=rows) > 0).astype(int)
    return ScoredRows.of(label, group, logit > 0, logit, stratum=stratum)


def weighed(rows, weight):
    return ScoredRows(**vars(rows) | {"weight": weight / WEIGHTED.weight_scale})


def totals_of(rows, axes=AXES, sites=()):
    return Totals.of(axes, count(rows, axes), {name: count_site(rows[members], axes) for name, members in sites})


def values(metrics):
    """Without what counts real rows."""
    if isinstance(metrics, list):
        return [value for entry in metrics for value in values(entry)]
    if not isinstance(metrics, dict):
        return [metrics]
    return values([v for k, v in metrics.items() if k not in ("rows", "effective_rows", "positives", "intervals")])


def test_metrics_by_group_and_by_site_equal_scikit_learns():
    rows = drawn()
    weight, sites = np.random.default_rng(1).lognormal(size=3000), [("a", np.arange(900)), ("b", np.arange(900, 3000))]
    found = evaluate(totals_of(weighed(rows, weight), WEIGHTED, sites))
    parts = [(found, slice(None)), *zip(found["by_site"], dict(sites).values(), strict=True)]
    parts += [(entry, rows.group == index) for index, entry in enumerate([*found["by_group"], found["no_group"]])]
    for metrics, among in parts:
        label, score, selected, w = rows.label[among], rows.score[among], rows.predicted[among, 0], weight[among]
        assert metrics["rows"] == len(label)
        assert metrics["auc"] == pytest.approx(roc_auc_score(label, score, sample_weight=w), abs=1e-3)
        assert metrics["precision"] == pytest.approx(precision_score(label, selected, sample_weight=w))
        assert metrics["mean_score"] == pytest.approx(np.average(score, weights=w))
        residuals = np.bincount((score * 10).astype(int), w * (score - label))
        assert metrics["calibration_error"] == pytest.approx(np.abs(residuals).sum() / w.sum())
    assert found["recall"] == pytest.approx(recall_score(rows.label, rows.predicted, sample_weight=weight))
    accuracies = [site["accuracy"] for site in found["by_site"]]
    assert (found["worst_site_accuracy"], found["site_accuracy_spread"]) == (min(accuracies), np.ptp(accuracies))


def test_whole_weights_give_the_metrics_of_repeated_rows_and_intervals_by_the_effective_number_of_rows():
    rows, weight = drawn(), np.random.default_rng(1).integers(0, 9, 3000)
    found = evaluate(totals_of(weighed(rows, weight), WEIGHTED))
    assert values(found) == pytest.approx(values(evaluate(totals_of(rows[np.repeat(np.arange(3000), weight)]))))
    effective, accuracy = weight.sum() ** 2 / (weight**2).sum(), found["accuracy"]
    assert (found["rows"], found["effective_rows"]) == (3000, round(effective))
    assert np.ptp(found["intervals"]["accuracy"]) == pytest.approx(
        3.92 * np.sqrt(accuracy * (1 - accuracy) / effective), rel=0.01
    )


def test_the_conditional_gap_is_as_worked_by_hand_over_the_strata_that_both_groups_have():
    # Selected, of all: f has 1 of 4 in x and 3 of 4 in y; m has 1 of 2 in x, 6 of 6 in y, and 5 of 5 in z.
    cells = [(0, 0, 1, 4), (0, 1, 3, 4), (1, 0, 1, 2), (1, 1, 6, 6), (1, 2, 5, 5), (2, 0, 0, 4)]
    group, stratum, selected = np.array([(g, s, i < hits) for g, s, hits, rows in cells for i in range(rows)]).T
    found = evaluate(totals_of(ScoredRows.of(0 * group - 1, group, selected, stratum=stratum)))
    assert found["conditional_gap"] == pytest.approx(0.5 * (1 / 2 - 1 / 4) + 0.5 * (1 - 3 / 4))


def test_the_conditional_gaps_interval_covers_0_where_the_stratum_explains_the_whole_gap():
    found = [evaluate(totals_of(ScoredRows(**vars(drawn(800, seed)) | {"score": None}))) for seed in range(200)]
    assert min(metrics["intervals"]["dp_gap"][0] for metrics in found) > 0.1
    assert 0.92 <= np.mean([metrics["intervals"]["conditional_gap"][0] == 0 for metrics in found]) <= 0.98


def test_stored_folds_add_up_by_name_to_the_totals_of_all_rows():
    rows, halves = drawn(), (np.arange(1500), np.arange(1500, 3000))
    second = rows[halves[1]]
    renamed = ScoredRows(**vars(second) | {"group": np.array([1, 0, 2])[second.group], "stratum": 2 - second.stratum})
    folds = totals_of(rows[halves[0]]), totals_of(renamed, Axes(["m", "f"], strata=["z", "y", "x"]))
    first, second = (Totals.from_json(json.loads(json.dumps(fold.to_json()))) for fold in folds)
    assert values(evaluate(first + second, [LIMIT])) == pytest.approx(values(evaluate(totals_of(rows), [LIMIT])))


@pytest.mark.parametrize(
    ("share", "rows", "labelled", "verdict", "said"),
    [
        (0, 3000, True, "constant", "selects nobody"),
        (0, 3000, False, "constant", "selects nobody"),
        (0.999, 3000, True, "constant", "selects nearly everyone"),
        (0.4, 9000, True, "constant", "no better than chance"),
        (0.4, 40, True, "unclear", "too few"),
    ],
)
def test_a_limit_that_useless_decisions_meet_is_not_called_held(share, rows, labelled, verdict, said):
    real, selected = drawn(rows), np.random.default_rng(3).random(rows) < share
    scored = ScoredRows.of(real.label if labelled else 0 * real.label - 1, real.group, selected)
    [limit] = evaluate(totals_of(scored, Axes(["f", "m"])), [LIMIT])["limits"]
    assert (limit["verdict"], said in limit["message"]) == (verdict, True)


def test_a_small_capacity_that_the_user_chose_is_no_collapse():
    rows = drawn(20_000)
    top = ScoredRows.of(rows.label, np.arange(20_000) % 2, rows.score > np.quantile(rows.score, 0.99))
    totals = totals_of(top, Axes(["f", "m"]))
    assert [evaluate(totals, [LIMIT], capacity=share)["limits"][0]["verdict"] for share in (None, 0.01)] == [
        "constant",
        "held",
    ]


def test_intervals_allow_for_the_noise_of_differential_privacy():
    rng, chances = np.random.default_rng(0), np.array([[[0.2, 0.1], [0.08, 0.12]], [[0.15, 0.08], [0.07, 0.2]]])
    truth, covered = {"accuracy": 0.67, "dp_gap": 0.12, "precision": 0.64}, []
    for _ in range(300):
        counts = np.pad(rng.multinomial(4000, chances.ravel()).reshape(2, 2, 2), [(0, 1), (0, 0), (0, 0)])
        found = evaluate(Totals.noisy(Axes(["f", "m"]), counts + rng.normal(0, 30, counts.shape).round(), 30))
        covered.append(
            [found["intervals"][name][0] <= value <= found["intervals"][name][1] for name, value in truth.items()]
        )
    assert (np.mean(covered, axis=0) >= 0.92).all()
    assert (np.mean(covered, axis=0) <= 0.98).all()
