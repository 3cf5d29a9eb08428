"""Two sets of decisions on the same rows: their differences with paired intervals, and who is swapped.

Each metric is a smooth function of the counts once the groups that set a gap are chosen. So the variance of a
difference follows from its gradient over the cells of the paired counts (the delta method).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from afed_lightning.metrics.confusion import ROWS, SQUARES, WEIGHT, ConfusionCounts, sides
from afed_lightning.metrics.counter import UNIT, Axes, ScoredRows, Totals, count
from afed_lightning.metrics.evaluation import evaluate, is_rare
from afed_lightning.metrics.intervals import Rates, z_score
from afed_lightning.metrics.rates import DISPARITIES, RATES, SELECTED, compared_rates, conditions_of, stratum_shares
from afed_lightning.metrics.scores import EDGES, placements

_RATES = {"selection_rate": "selection_rate", "precision": "precision", "recall": "true_positive_rate"}
_GAPS = (*DISPARITIES, "conditional_gap")


def compare(
    axes: Axes, rows: ScoredRows, other: ScoredRows, names: tuple[str, str], gap: str = "dp_gap"
) -> dict[str, Any]:
    """`comparison`, for rows that are in memory. `rows` and `other` are the same rows under two models."""
    totals, other_totals = (Totals.of(axes, count(scored, axes)) for scored in (rows.paired_with(other), other))
    placed = placements_of(totals, other_totals)
    return comparison(totals, other_totals, names, gap, None if placed is None else auc_variance(rows, other, placed))


def comparison(
    totals: Totals, other: Totals, names: tuple[str, str], gap: str = "dp_gap", auc: np.ndarray | None = None
) -> dict[str, Any]:
    """The other's evaluation, with `differences` (this less the other), `swaps`, a `verdict` and its `message`.

    Args:
        totals: The sums of these decisions, paired with the other's.
        other: The sums of the other's alone.
        names: What the message calls the two.
        gap: The gap that the verdict weighs beside the accuracy.
        auc: The sites' sum of `auc_variance`, if both have scores.
    """
    this, that = evaluate(totals), evaluate(other)
    differences: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    for name in ("accuracy", "balanced_accuracy", *_RATES, "auc", *(gap for gap in _GAPS if gap in this)):
        differences[name] = intervals[name] = None
        if this[name] is None or that[name] is None or (name == "auc" and auc is None):
            continue
        differences[name] = difference = this[name] - that[name]
        below, above = _auc_reach(totals, auc, difference) if name == "auc" else _reach(name, totals)  # type: ignore[arg-type]
        intervals[name] = [max(difference - below, -1.0), min(difference + above, 1.0)]

    # A constant model is accurate on a rare outcome, and has no gap.
    merit = "balanced_accuracy" if is_rare(this) or this["collapsed"] or that["collapsed"] else "accuracy"
    verdict, message = _verdict(differences, intervals, [merit, gap], names)
    differences["intervals"] = intervals
    return {"verdict": verdict, "message": message, "differences": differences, "swaps": [*_swaps(totals)]} | that


def placements_of(totals: Totals, other: Totals) -> np.ndarray | None:
    """[model, label, bins], for `auc_variance`. None unless both models have an AUC."""
    histograms = [sums["histogram"].sum(1) for sums in (totals.sums, other.sums) if "histogram" in sums]
    if len(histograms) < 2 or not np.sum(histograms, axis=2).all():
        return None
    return np.stack([placements(histogram) for histogram in histograms])


def auc_variance(rows: ScoredRows, other: ScoredRows, placed: np.ndarray) -> np.ndarray:
    """[3, label]: Σ w²·d⁰, Σ w²·d and Σ w²·d², where d is the difference of a row's placements under the two models.

    They are integers in `UNIT`s, and give DeLong's variance of the difference of the AUCs.
    """
    assert rows.score is not None
    assert other.score is not None
    known, edges = rows.label >= 0, EDGES[1:-1]
    label, squares = rows.label[known], rows.weights()[SQUARES, known]
    this, that = (np.searchsorted(edges, scored[known], side="right") for scored in (rows.score, other.score))
    terms = np.rint(squares * (placed[0, label, this] - placed[1, label, that]) ** np.arange(3)[:, None] / UNIT)
    return np.stack([terms[:, label == y].astype(np.int64).sum(1) for y in range(2)], axis=1)


def _auc_reach(totals: Totals, sums: np.ndarray, difference: float) -> tuple[float, float]:
    weight = totals.confusion().weights.sum((0, 2)) / (totals.axes.weight_scale or 1)
    variance = (np.array([difference**2, -2 * difference, 1]) @ (sums * UNIT) / weight**2).sum()
    reach = z_score() * float(np.sqrt(max(variance, 0)))
    return reach, reach


def _reach(name: str, totals: Totals) -> tuple[float, float]:
    """How far the interval of a difference reaches below it, and above it."""
    (this, contenders), (that, other_contenders) = (
        _gradient(name, confusion, totals.axes) for confusion in (totals.confusion(), totals.swapped().confusion())
    )
    paired, slope = totals.paired().clip(min=0), this[..., :, None] - that[..., None, :]
    variance = (slope**2 * (paired[SQUARES] + totals.noise**2)).sum()
    # Two more rows, spread over the cells that matter, keep the interval honest where the models seldom disagree
    # (Agresti and Min 2005).
    if (matter := (this[..., :, None] != 0) | (that[..., None, :] != 0)).any():
        variance += 2 * paired[SQUARES].sum() / paired[ROWS].sum() * np.mean(slope[matter] ** 2)
    # The widest of several like gaps is too wide by chance. That tilts the difference toward the model that has more
    # of them, so the interval reaches further the other way.
    tilts = contenders / other_contenders, other_contenders / contenders
    below, above = (z_score(max(tilt, 1)) * float(np.sqrt(variance)) for tilt in tilts)
    return (above, below) if name == "dp_ratio" else (below, above)


def _gradient(name: str, confusion: ConfusionCounts, axes: Axes) -> tuple[np.ndarray, int]:
    """A metric's gradient by [groups + 1, strata, label, prediction], and how many pairs of groups may set it."""
    if name in _GAPS:
        return _gap_gradient(name, confusion, axes)
    cells, correct = confusion.weights.sum(0), np.eye(confusion.classes, dtype=bool)
    if name in _RATES:
        slope = _rate_gradient(*RATES[_RATES[name]][:2], cells)
    elif name == "accuracy":
        slope = _rate_gradient(correct, np.ones_like(correct), cells)
    else:
        slope = np.mean([_rate_gradient(correct, label[:, None], cells) for label in correct[cells.sum(1) > 0]], axis=0)
    return np.broadcast_to(slope, confusion.sums.shape[1:]), 1


def _rate_gradient(hits: np.ndarray, among: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Of the share of `among` that is in `hits`, for each table [..., label, prediction] of `cells`."""
    total = (among * cells).sum((-2, -1), keepdims=True).clip(min=1e-100)
    return among * (hits - (hits * among * cells).sum((-2, -1), keepdims=True) / total) / total


class _Gap(NamedTuple):
    """One way to compare the groups: by one attribute, on one class against the rest, among some labels."""

    rates: Rates
    #: The parts of the attribute that `rates` are of, and each group's part.
    present: np.ndarray
    part_of_group: list[int]
    #: For each class, whether it is the one that is compared, and the counts of that class against the rest.
    is_class: np.ndarray
    binary: ConfusionCounts
    among: np.ndarray


def _gaps(name: str, confusion: ConfusionCounts, axes: Axes) -> Iterator[_Gap]:
    divisions = list(axes.divisions().values()) if axes.separate else []
    for parts, part_of_group in divisions or [(axes.groups, list(range(len(axes.groups))))]:
        by_class = confusion.merged(parts, part_of_group).by_class()
        for (_, is_class), binary in zip(sides(confusion.classes), by_class, strict=True):
            if not isinstance(compared := compared_rates(name, binary), str):
                present, rates = compared
                for among, *of_condition in zip(conditions_of(name), *rates, strict=True):
                    yield _Gap(Rates(*of_condition), present, part_of_group, is_class, binary, among)


def _gap_gradient(name: str, confusion: ConfusionCounts, axes: Axes) -> tuple[np.ndarray, int]:
    gaps = list(_gaps(name, confusion, axes))
    if name == "dp_ratio":
        gap = min(gaps, key=lambda gap: gap.rates.value.min() / gap.rates.value.max())
    else:
        gap = max(gaps, key=lambda gap: np.ptp(gap.rates.value))
    extremes = np.argsort(gap.rates.value, kind="stable")[[0, -1]]
    (least, most), ends, weights = gap.rates.value[extremes], gap.present[extremes], gap.binary.sums[WEIGHT].clip(min=0)

    slope = np.zeros(weights.shape)
    if name == "conditional_gap":
        shares = stratum_shares(weights.sum((2, 3)), gap.present)
        slope[ends] = shares[:, None, None] * _rate_gradient(SELECTED, gap.among, weights[ends])
    else:
        slope[ends] = _rate_gradient(SELECTED, gap.among, gap.binary.weights[ends, None])
    slope[ends] *= np.reshape([1 / most, -least / most**2] if name == "dp_ratio" else [-1, 1], (2, 1, 1, 1))
    by_cell = slope[[*gap.part_of_group, -1]][:, :, gap.is_class][..., gap.is_class]
    return by_cell, max(sum(_pairs_within_reach(other.rates, most - least) for other in gaps), 1)


def _pairs_within_reach(rates: Rates, gap: float) -> int:
    """How many pairs of these rates may lie this far apart, by Newcombe's interval for their difference."""
    value, low, high = rates
    reach = value[:, None] - value + np.hypot((high - value)[:, None], value - low)
    return int(np.triu(np.maximum(reach, reach.T) >= gap, 1).sum())


def _swaps(totals: Totals) -> Iterator[dict[str, Any]]:
    """By group, in real rows. A row is swapped in if these decisions select it and the other's do not."""
    for group, rows in zip([*totals.axes.groups, None], totals.paired()[ROWS].sum(1), strict=True):
        both = rows.sum(0)
        counts = {"rows": both.sum(), "changed": both.sum() - both.trace()}
        if len(rows) == 2:
            counts |= {"swapped_in": both[1, 0], "swapped_out": both[0, 1]}
            counts |= {"swapped_in_positives": rows[1, 1, 0], "swapped_out_positives": rows[1, 0, 1]}
        if group is not None or counts["rows"] > 0:
            known = {name: totals.labelled or not name.endswith("positives") for name in counts}
            yield {"group": group} | {name: max(round(n), 0) if known[name] else None for name, n in counts.items()}


def _verdict(
    differences: dict[str, Any], intervals: dict[str, Any], weighed: list[str], names: tuple[str, str]
) -> tuple[str, str]:
    better, worse, shown = list[str](), list[str](), list[str]()
    for name in (name for name in weighed if intervals.get(name)):
        low, high = intervals[name]
        if low > 0 or high < 0:
            (better if (low > 0) != name.endswith("_gap") else worse).append(name)
        shown.append(f"{name} {differences[name]:+.3f} (95% interval {low:+.3f} to {high:+.3f})")
    (this, that), evidence = names, ", ".join(shown) or "these rows show neither accuracy nor a gap"
    if better and worse:
        return "mixed", f"{this} is better than {that} on {better[0]}, and worse on {worse[0]}: {evidence}."
    if better or worse:
        verdict = "better" if better else "worse"
        return verdict, f"{this} is {verdict} than {that} on {' and '.join(better or worse)}: {evidence}."
    return "indistinguishable", f"{this} and {that} cannot be told apart: {evidence}."
