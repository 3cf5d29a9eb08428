"""Accuracy and gaps, from counts [groups + 1, label, prediction]. The last group is the rows that have none.

With more than two classes, each is taken as the positive one in turn, and a gap is the largest of theirs.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from afed_lightning.metrics.confusion import ConfusionCounts, one_against_rest
from afed_lightning.metrics.intervals import Interval, gap_interval, mean_interval, ratio_interval

#: For each gap, the sets of labels within which the groups' rates are compared: [conditions, label].
CONDITIONS = {"dp": [[1, 1]], "eo": [[0, 1]], "eodds": [[1, 0], [0, 1]]}
DISPARITIES = (*(f"{name}_gap" for name in CONDITIONS), "dp_ratio")

#: A model has collapsed when it predicts the classes other than one for less than this share of their rows.
COLLAPSE = 0.05

NO_LABEL = "the rows have no label"
NO_POSITIVE = "there are more than two classes"
NO_GROUPS = "there is no sensitive column"
_WITHOUT_LABEL = ("selection_rate", "dp_gap", "dp_ratio")

Figure = tuple[float, Interval] | str  # a value with its interval, or the reason why there is none


def figures(counts: np.ndarray, groups: Sequence[str]) -> dict[str, Any]:
    """Every figure with its 95% interval. One that is undefined is None, with the reason under `undefined`."""
    return metrics_of(ConfusionCounts.of(counts, groups))


def point_estimates(counts: np.ndarray) -> dict[str, float]:
    """The accuracies and the gaps without their intervals, which is quick enough for every round. NaN is undefined."""
    cells, present = counts.sum(0), counts[:-1][counts[:-1].any((1, 2))]
    with np.errstate(invalid="ignore"):
        recalls = (cells.diagonal() / cells.sum(1))[cells.any(1)]
        found = {
            "accuracy": cells.trace() / cells.sum(),
            "balanced_accuracy": recalls.mean() if recalls[1:].size else np.nan,
        }
        for name, conditions in CONDITIONS.items():
            predicted = conditions @ one_against_rest(present)
            gaps = np.ptp(predicted[..., 1] / predicted.sum(-1), axis=1).max(1) if len(present) > 1 else [np.nan]
            found[f"{name}_gap"] = np.fmax.reduce(gaps)
    return {name: float(value) for name, value in found.items()}


def by_group(counts: np.ndarray, groups: Sequence[str]) -> list[dict[str, Any]]:
    return table_of(ConfusionCounts.of(counts, groups))


def metrics_of(
    confusion: ConfusionCounts, attributes: Sequence[ConfusionCounts] = (), labelled: bool = True
) -> dict[str, Any]:
    """Given the same rows by separate `attributes`, each gap is the widest among those."""
    pooled = confusion.pooled()
    cells = pooled.counts[0]
    found = {
        "accuracy": _rate(pooled, 0, cells.trace(), cells.sum(), 4),
        "balanced_accuracy": _balanced_accuracy(pooled),
        "selection_rate": _selected(pooled, 0, slice(None)),
        **{name: disparity(name, attributes or [confusion]) if confusion.groups else NO_GROUPS for name in DISPARITIES},
    }
    found = found if labelled else _unlabelled(found)
    others = cells.sum() - cells.sum(0)
    return {
        "rows": int(cells.sum()),
        **_spread(found),
        "collapsed": has_collapsed(cells) if labelled else bool((others < COLLAPSE * cells.sum() / 10).any()),
        "undefined": {name: figure for name, figure in found.items() if isinstance(figure, str)},
    }


def has_collapsed(counts: np.ndarray) -> bool:
    """Whether nearly every row gets one prediction. `counts` is [..., label, prediction]."""
    cells = counts.reshape(-1, *counts.shape[-2:]).sum(0)
    return bool((cells.sum() - cells.sum(0) < COLLAPSE * (cells.sum() - cells.sum(1))).any())


def table_of(confusion: ConfusionCounts, labelled: bool = True) -> list[dict[str, Any]]:
    """A row for each group."""
    table = []
    for index, (group, cells) in enumerate(zip(confusion.groups, confusion.counts[:-1], strict=True)):
        rates = {
            "accuracy": _rate(confusion, index, cells.trace(), cells.sum(), 4),
            "selection_rate": _selected(confusion, index, slice(None)),
            "true_positive_rate": _selected(confusion, index, slice(1, 2)),
            "false_positive_rate": _selected(confusion, index, slice(0, 1)),
        }
        positives = int(cells[1].sum()) if labelled and len(cells) == 2 else None
        sizes = {"group": group, "rows": int(cells.sum()), "positives": positives}
        table.append(sizes | _spread(rates if labelled else _unlabelled(rates)))
    return table


def disparity(name: str, confusions: Iterable[ConfusionCounts]) -> Figure:
    """The widest gap, or the least ratio, among the tallies in which it is defined. Their intervals hold together."""
    confusions = [own for confusion in confusions for own in confusion.by_class()]
    if name == "dp_ratio":
        found = [_ratio(confusion, len(confusions)) for confusion in confusions]
    else:
        found = [
            _gap(confusion, np.array(CONDITIONS[name.removesuffix("_gap")]), len(confusions))
            for confusion in confusions
        ]
    defined = [(figure[0], *figure[1]) for figure in found if not isinstance(figure, str)]
    if not defined:
        return found[0]
    value, low, high = (np.min if name == "dp_ratio" else np.max)(defined, axis=0).tolist()
    return value, (low, high)


def _unlabelled(found: dict[str, Figure]) -> dict[str, Figure]:
    return {name: figure if name in _WITHOUT_LABEL else NO_LABEL for name, figure in found.items()}


def _spread(found: dict[str, Figure]) -> dict[str, Any]:
    values = {name: None if isinstance(figure, str) else figure[0] for name, figure in found.items()}
    intervals = {name: None if isinstance(figure, str) else list(figure[1]) for name, figure in found.items()}
    return {**values, "intervals": intervals}


def _rate(confusion: ConfusionCounts, group: int, hits: np.ndarray, rows: np.ndarray, cells: int) -> Figure:
    if rows == 0:
        return "there are no rows"
    value, low, high = confusion.rates(hits, rows, np.array(group), cells)
    return float(value), (float(low), float(high))


def _selected(confusion: ConfusionCounts, group: int, labels: slice) -> Figure:
    """The share that is predicted positive, of a group's rows with these labels."""
    cells = confusion.counts[group, labels]
    return _rate(confusion, group, cells[:, 1].sum(), cells.sum(), cells.size) if cells.shape[1] == 2 else NO_POSITIVE


def _balanced_accuracy(pooled: ConfusionCounts) -> Figure:
    cells = pooled.counts[0]
    present = cells.sum(1) > 0
    if present.sum() < 2:
        return "the rows do not have both labels"
    recalls = pooled.rates(cells.diagonal()[present], cells.sum(1)[present], np.array(0), 2)
    return float(recalls.value.mean()), mean_interval(recalls)


def _gap(confusion: ConfusionCounts, conditions: np.ndarray, together: int) -> Figure:
    present = np.flatnonzero(confusion.counts[:-1].sum((1, 2)))
    if len(present) < 2:
        return "fewer than two groups have rows"
    rows, selected = conditions @ confusion.counts[present].sum(2).T, conditions @ confusion.counts[present, :, 1].T
    for condition, group in np.argwhere(rows == 0):
        label = "positive" if conditions[condition, 1] else "negative"
        return f"group {confusion.groups[present[group]]!r} has no {label} rows"
    comparisons = together * len(conditions) * _pairs(len(present))
    rates = confusion.rates(selected, rows, present, 2 * conditions[0].sum(), comparisons)
    return float(np.ptp(rates.value, axis=1).max()), gap_interval(rates)


def _ratio(confusion: ConfusionCounts, together: int) -> Figure:
    present = np.flatnonzero(confusion.counts[:-1].sum((1, 2)))
    predicted = confusion.counts[present].sum(1)
    if len(predicted) < 2:
        return "fewer than two groups have rows"
    if not predicted[:, 1].any():
        return "no row is selected"
    rates = confusion.rates(predicted[:, 1], predicted.sum(1), present, 4, together * _pairs(len(predicted)))
    return float(rates.value.min() / rates.value.max()), ratio_interval(rates)


def _pairs(groups: int) -> int:
    return groups * (groups - 1) // 2
