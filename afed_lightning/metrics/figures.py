"""Accuracy and gaps, from counts [groups + 1, label, prediction]. The last group is the rows that have none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from afed_lightning.metrics.intervals import Interval, gap_interval, mean_interval, ratio_interval, wilson

#: For each gap, the sets of labels within which the groups' rates are compared: [conditions, label].
CONDITIONS = {"dp": [[1, 1]], "eo": [[0, 1]], "eodds": [[1, 0], [0, 1]]}

#: A model has collapsed when it predicts a class for less than this share of the rows that have it.
COLLAPSE = 0.05

_Figure = tuple[float, Interval] | str  # a value with its interval, or the reason why there is none


def figures(counts: np.ndarray, groups: Sequence[str]) -> dict[str, Any]:
    """Every figure with its 95% interval. One that is undefined is None, with the reason under `undefined`."""
    pooled = counts.sum(0)
    found = {
        "accuracy": _rate(pooled.trace(), pooled.sum()),
        "balanced_accuracy": _balanced_accuracy(pooled),
        "selection_rate": _rate(pooled[:, 1].sum(), pooled.sum()),
        **{f"{name}_gap": _gap(counts[:-1], groups, np.array(labels)) for name, labels in CONDITIONS.items()},
        "dp_ratio": _ratio(counts[:-1]),
    }
    return {
        "rows": int(pooled.sum()),
        **_spread(found),
        "collapsed": bool((pooled.sum(0) < COLLAPSE * pooled.sum(1)).any()),
        "undefined": {name: figure for name, figure in found.items() if isinstance(figure, str)},
    }


def by_group(counts: np.ndarray, groups: Sequence[str]) -> list[dict[str, Any]]:
    table = []
    for group, cells in zip(groups, counts[:-1], strict=True):
        rates = {
            "accuracy": _rate(cells.trace(), cells.sum()),
            "selection_rate": _rate(cells[:, 1].sum(), cells.sum()),
            "true_positive_rate": _rate(cells[1, 1], cells[1].sum()),
            "false_positive_rate": _rate(cells[0, 1], cells[0].sum()),
        }
        table.append({"group": group, "rows": int(cells.sum()), "positives": int(cells[1].sum()), **_spread(rates)})
    return table


def _spread(found: dict[str, _Figure]) -> dict[str, Any]:
    values = {name: None if isinstance(figure, str) else figure[0] for name, figure in found.items()}
    intervals = {name: None if isinstance(figure, str) else list(figure[1]) for name, figure in found.items()}
    return {**values, "intervals": intervals}


def _rate(hits: np.ndarray, rows: np.ndarray) -> _Figure:
    if rows == 0:
        return "there are no rows"
    value, low, high = wilson(hits, rows)
    return float(value), (float(low), float(high))


def _balanced_accuracy(pooled: np.ndarray) -> _Figure:
    if not pooled.sum(1).all():
        return "the rows do not have both labels"
    recalls = wilson(pooled.diagonal(), pooled.sum(1))
    return float(recalls.value.mean()), mean_interval(recalls)


def _gap(counts: np.ndarray, groups: Sequence[str], conditions: np.ndarray) -> _Figure:
    present = np.flatnonzero(counts.sum((1, 2)))
    if len(present) < 2:
        return "fewer than two groups have rows"
    rows, selected = conditions @ counts[present].sum(2).T, conditions @ counts[present, :, 1].T
    for condition, group in np.argwhere(rows == 0):
        label = "positive" if conditions[condition, 1] else "negative"
        return f"group {groups[present[group]]!r} has no {label} rows"
    rates = wilson(selected, rows, len(conditions) * _pairs(len(present)))
    return float(np.ptp(rates.value, axis=1).max()), gap_interval(rates)


def _ratio(counts: np.ndarray) -> _Figure:
    predicted = counts[counts.sum((1, 2)) > 0].sum(1)
    if len(predicted) < 2:
        return "fewer than two groups have rows"
    if not predicted[:, 1].any():
        return "no row is selected"
    rates = wilson(predicted[:, 1], predicted.sum(1), _pairs(len(predicted)))
    return float(rates.value.min() / rates.value.max()), ratio_interval(rates)


def _pairs(groups: int) -> int:
    return groups * (groups - 1) // 2
