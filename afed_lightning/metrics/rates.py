"""Accuracy, selection rates and the gaps between groups, from confusion counts.

With more than two classes, each is taken as the positive one in turn, and a gap is the largest of theirs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from afed_lightning.metrics.confusion import WEIGHT, ConfusionCounts, one_against_rest
from afed_lightning.metrics.intervals import Interval, Rates, gap_interval, mean_interval, ratio_interval, wilson

#: For each gap, the sets of labels within which the groups' rates are compared: [conditions, label].
CONDITIONS = {"dp": [[1, 1]], "eo": [[0, 1]], "eodds": [[1, 0], [0, 1]]}
DISPARITIES = (*(f"{name}_gap" for name in CONDITIONS), "dp_ratio")
#: The metrics that rows with no label have too.
WITHOUT_LABEL = ("selection_rate", "dp_gap", "dp_ratio", "conditional_gap")

#: A model has collapsed when it predicts the classes other than one for less than this share of their rows.
COLLAPSE = 0.05

NO_LABEL = "the rows have no label"
NO_POSITIVE = "there are more than two classes"
NO_GROUPS = "there is no sensitive column"
NO_CONTROL = "there is no control column"
ONE_LABEL = "the rows do not have both labels"
NO_SELECTION = "no row is selected"

#: A value with its 95% interval, or the reason why there is none.
Estimate = tuple[float, Interval] | str

ANY = np.ones((2, 2), bool)
SELECTED, POSITIVE = ANY & np.array([False, True]), ANY & np.array([[False], [True]])
#: The rates of two classes, as masks over [label, prediction]: the cells that count, the cells that they are a share
#: of, and what it means if those are empty.
RATES = {
    "selection_rate": (SELECTED, ANY, "there are no rows"),
    "true_positive_rate": (SELECTED, POSITIVE, "no row is positive"),
    "false_positive_rate": (SELECTED, ~POSITIVE, "no row is negative"),
    "precision": (POSITIVE, SELECTED, NO_SELECTION),
    "base_rate": (POSITIVE, ANY, "there are no rows"),
}


def point_estimates(counts: np.ndarray) -> dict[str, float]:
    """The accuracies and gaps of [groups + 1, label, prediction] without their intervals. NaN is undefined."""
    cells, present = counts.sum(0), counts[:-1][counts[:-1].any((1, 2))]
    with np.errstate(invalid="ignore"):
        recalls = (cells.diagonal() / cells.sum(1))[cells.any(1)]
        metrics = {
            "accuracy": cells.trace() / cells.sum(),
            "balanced_accuracy": recalls.mean() if recalls[1:].size else np.nan,
        }
        for name, conditions in CONDITIONS.items():
            predicted = conditions @ one_against_rest(present)
            gaps = np.ptp(predicted[..., 1] / predicted.sum(-1), axis=1).max(1) if len(present) > 1 else [np.nan]
            metrics[f"{name}_gap"] = np.fmax.reduce(gaps)
    return {name: float(value) for name, value in metrics.items()}


def has_collapsed(counts: np.ndarray) -> bool:
    """Whether nearly every row gets one prediction. `counts` is [..., label, prediction]."""
    cells = counts.reshape(-1, *counts.shape[-2:]).sum(0)
    return bool((cells.sum() - cells.sum(0) < COLLAPSE * (cells.sum() - cells.sum(1))).any())


def group_rates(confusion: ConfusionCounts) -> list[dict[str, Estimate]]:
    """The accuracy and the `RATES` of each group, and last of the rows that have none."""
    correct = np.eye(confusion.classes, dtype=bool)
    masks = {"accuracy": (correct, np.ones_like(correct), "there are no rows")} | (RATES if len(correct) == 2 else {})
    hits, among, reasons = zip(*masks.values(), strict=True)
    by_group = np.array(confusion.rates(np.array(hits), np.array(among))).T.tolist()
    return [
        dict.fromkeys(["accuracy", *RATES], NO_POSITIVE)
        | {
            name: reason if np.isnan(value) else (value, (low, high))
            for name, reason, (value, low, high) in zip(masks, reasons, rates, strict=True)
        }
        for rates in by_group
    ]


def balanced_accuracy(pooled: ConfusionCounts) -> Estimate:
    present, correct = pooled.weights[0].sum(1) > 0, np.eye(pooled.classes, dtype=bool)
    if present.sum() < 2:
        return ONE_LABEL
    recalls = pooled.rates(correct, correct[present, :, None] & np.ones_like(correct)).of(0)
    return float(recalls.value.mean()), mean_interval(recalls)


def disparity(name: str, confusions: Iterable[ConfusionCounts]) -> Estimate:
    """The widest gap, or the least ratio, among the counts in which it is defined. Their intervals hold together."""
    binary = [of_class for confusion in confusions for of_class in confusion.by_class()]
    estimates = [_disparity(name, confusion, len(binary)) for confusion in binary]
    defined = [(estimate[0], *estimate[1]) for estimate in estimates if not isinstance(estimate, str)]
    if not defined:
        return estimates[0]
    value, low, high = (np.min if name == "dp_ratio" else np.max)(defined, axis=0).tolist()
    return value, (low, high)


def compared_rates(name: str, confusion: ConfusionCounts, together: int = 1) -> tuple[np.ndarray, Rates] | str:
    """The groups that have rows, and their selection rates [conditions, groups] as a gap or a ratio compares them.

    The intervals hold together for all pairs of groups, in `together` such comparisons.
    """
    present, conditions = np.flatnonzero(confusion.weights[:-1].sum((1, 2))), conditions_of(name)
    if len(present) < 2:
        return "fewer than two groups have rows"
    comparisons = together * len(conditions) * len(present) * (len(present) - 1) // 2
    if name == "conditional_gap":
        standardised = _standardised(confusion, present, comparisons)
        return standardised if isinstance(standardised, str) else (present, standardised)
    rates = confusion.rates(SELECTED, conditions, comparisons).of(present)
    for condition, group in np.argwhere(np.isnan(rates.value)):
        label = "positive" if conditions[condition, 1, 0] else "negative"
        return f"group {confusion.groups[present[group]]!r} has no {label} rows"
    return NO_SELECTION if name == "dp_ratio" and not rates.value.any() else (present, rates)


def conditions_of(name: str) -> np.ndarray:
    """[conditions, label, prediction]: the cells among which a gap or a ratio compares the groups' selection rates."""
    return ANY & np.array(CONDITIONS.get(name.partition("_")[0], CONDITIONS["dp"]), bool)[..., None]


def stratum_shares(weight: np.ndarray, present: Sequence[int] | np.ndarray) -> np.ndarray:
    """What each stratum counts in `conditional_gap`, given the `weight` of [groups + 1, strata].

    It is the stratum's share of all rows, among the strata in which every one of the `present` groups has some.
    """
    shared = weight.sum(0) * (weight[present] > 0).all(0)
    return shared / (shared.sum() or 1)


def fields_of(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """As an evaluation stores them: each value under its name, with `intervals`. What is undefined is None."""
    values = {name: None if isinstance(value, str) else value[0] for name, value in estimates.items()}
    intervals = {name: None if isinstance(value, str) else list(value[1]) for name, value in estimates.items()}
    return {**values, "intervals": intervals}


def _disparity(name: str, confusion: ConfusionCounts, together: int) -> Estimate:
    if isinstance(compared := compared_rates(name, confusion, together), str):
        return compared
    _, rates = compared
    if name == "dp_ratio":
        return float(rates.value.min() / rates.value.max()), ratio_interval(Rates(*(array[0] for array in rates)))
    return float(np.ptp(rates.value, axis=1).max()), gap_interval(rates)


def _standardised(confusion: ConfusionCounts, present: np.ndarray, comparisons: int) -> Rates | str:
    """Each group's selection rate, averaged over the strata with the weights of all rows (direct standardisation)."""
    if confusion.sums.shape[2] == 1:
        return NO_CONTROL
    _, weight, squares = confusion.sums.sum((3, 4))
    shares = stratum_shares(weight, present)
    if not shares.any():
        return "no stratum has rows of every group"
    cells, shares = np.ix_(present, shares > 0), shares[shares > 0]
    rate = confusion.sums[WEIGHT, ..., 1].sum(-1)[cells] / weight[cells]
    rows = weight[cells] ** 2 / squares[cells]
    # Half a row on either side gives a variance to a stratum in which everyone or nobody is selected.
    smoothed = (rate * rows + 0.5) / (rows + 1)
    mean, variance = smoothed @ shares, (smoothed * (1 - smoothed) / rows) @ shares**2
    return wilson((rate @ shares).clip(0, 1)[None], mean * (1 - mean) / variance, comparisons)
