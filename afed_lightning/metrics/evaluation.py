"""All that is said about a model on one set of rows: `test` and `validation` in a summary, and `afed evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from afed_lightning.metrics.confusion import SQUARES, WEIGHT, ConfusionCounts
from afed_lightning.metrics.counter import Axes, Totals
from afed_lightning.metrics.intervals import wilson
from afed_lightning.metrics.limits import Limit, verdicts
from afed_lightning.metrics.rates import (
    COLLAPSE,
    DISPARITIES,
    NO_GROUPS,
    NO_LABEL,
    NO_POSITIVE,
    ONE_LABEL,
    WITHOUT_LABEL,
    Estimate,
    balanced_accuracy,
    disparity,
    fields_of,
    group_rates,
    has_collapsed,
)
from afed_lightning.metrics.scores import ScoreSums, calibration_curve

#: Where a smaller share of the rows than this is in the rarer class, predicting the other for everyone looks accurate.
_RARE = 0.15


def evaluate(
    totals: Totals, limits: Sequence[Limit] = (), rows: str = "test rows", capacity: float | None = None
) -> dict[str, Any]:
    """Every metric with its 95% interval: overall, by group, by site, by attribute and by class.

    Args:
        totals: The sums of the rows.
        limits: Each gets a verdict.
        rows: What the verdicts call these rows.
        capacity: The share of rows that the user chose to select. However small, it is no collapse.
    """
    axes, labelled, confusion = totals.axes, totals.labelled, totals.confusion()
    sites = {site: totals.at_site(site) for site in totals.by_site}
    pooled, no_scores = confusion.pooled(), _why_no_auc(totals)
    evaluation = _with_scores(overall(confusion, axes, labelled, capacity), ScoreSums.of(pooled, 0), no_scores)
    evaluation["calibration"] = calibration_curve(pooled.scores.get("calibration", np.zeros((4, 1, 0)))[:, 0])
    if len(axes.classes) > 2:
        evaluation["by_class"] = [
            {"class": name} | _of_class(of_class, axes, labelled)
            for name, of_class in zip(axes.classes, confusion.by_class(), strict=True)
        ]
    evaluation |= by_group(confusion, labelled)
    evaluation["by_site"] = [
        {"site": site}
        | _with_scores(overall(counts, axes, labelled, capacity), ScoreSums(*totals.by_site[site]["scores"]), no_scores)
        for site, counts in sites.items()
    ]
    evaluation |= site_accuracies(site["accuracy"] for site in evaluation["by_site"])
    if attributes := axes.by_attribute(confusion):
        evaluation["by_attribute"] = {
            column: overall(counts, Axes(list(counts.groups)), labelled, capacity) | by_group(counts, labelled)
            for column, counts in attributes.items()
        }
    if limits:
        whole, *each = ({None: counts, **axes.by_attribute(counts)} for counts in (confusion, *sites.values()))
        evaluation["limits"] = verdicts(limits, whole, each, evaluation, rows)
    return evaluation


def overall(
    confusion: ConfusionCounts, axes: Axes, labelled: bool = True, capacity: float | None = None
) -> dict[str, Any]:
    """The metrics of the decisions on all groups together. Where attributes are separate, a gap is the widest one."""
    pooled = confusion.pooled()
    [rates], weights = group_rates(pooled), pooled.weights[0]
    compared = list(axes.by_attribute(confusion).values()) if axes.separate else []
    gaps = (*DISPARITIES, "conditional_gap") if confusion.sums.shape[2] > 1 else DISPARITIES
    estimates = {
        "accuracy": rates["accuracy"],
        "balanced_accuracy": balanced_accuracy(pooled),
        "selection_rate": rates["selection_rate"],
        "precision": rates["precision"],
        "recall": rates["true_positive_rate"],
        "base_rate": rates["base_rate"],
        **{name: disparity(name, compared or [confusion]) if confusion.groups else NO_GROUPS for name in gaps},
    }
    estimates = estimates if labelled else _unlabelled(estimates)
    # Rows with no label are judged as if a tenth of them were in the rarest class.
    rarest = weights.sum() - weights.sum(0).max()
    collapsed = has_collapsed(weights) if labelled else rarest < COLLAPSE * weights.sum() / 10
    if capacity is not None:
        collapsed = collapsed and rarest < min(capacity, 1 - capacity) * weights.sum() / 4
    sizes = {"rows": round(pooled.rows.sum())}
    if axes.weight_scale is not None:
        sizes["effective_rows"] = round(pooled.totals[WEIGHT].sum() ** 2 / (pooled.totals[SQUARES].sum() or 1))
    return {
        **sizes,
        **fields_of(estimates),
        "collapsed": bool(collapsed),
        "undefined": {name: reason for name, reason in estimates.items() if isinstance(reason, str)},
    }


def by_group(confusion: ConfusionCounts, labelled: bool = True) -> dict[str, Any]:
    """`by_group`, and `no_group` for the rows that have none, if there are groups and such rows."""
    entries = []
    for index, (group, rates) in enumerate(zip([*confusion.groups, None], group_rates(confusion), strict=True)):
        rows = confusion.rows[index]
        positives = round(rows[1].sum()) if labelled and len(rows) == 2 else None
        entry = {"group": group, "rows": round(rows.sum()), "positives": positives}
        entry |= fields_of(rates if labelled else _unlabelled(rates))
        entries.append(_with_scores(entry, ScoreSums.of(confusion, index)))
    *groups, no_group = entries
    return {"by_group": groups} | ({"no_group": no_group} if groups and no_group["rows"] else {})


def site_accuracies(accuracies: Iterable[float | None]) -> dict[str, float | None]:
    """The least of the sites' accuracies, and the greatest less the least. They take two sites that have rows."""
    known = [float(accuracy) for accuracy in accuracies if accuracy is not None and not np.isnan(accuracy)]
    if len(known) < 2:
        return {"worst_site_accuracy": None, "site_accuracy_spread": None}
    return {"worst_site_accuracy": min(known), "site_accuracy_spread": max(known) - min(known)}


def is_rare(evaluation: Mapping[str, Any]) -> bool:
    """Whether accuracy says nothing of these rows, so that precision, recall and AUC should lead."""
    base_rate = evaluation.get("base_rate")
    return base_rate is not None and 0 < min(base_rate, 1 - base_rate) < _RARE


def missing_sites(result: Mapping[str, Any]) -> list[str]:
    """A warning, if a summary or an evaluation leaves out some sites."""
    sites = "; ".join(f"{site} {reason}" for site, reason in result.get("missing", {}).items())
    return [f"Some sites are missing, and these results leave out their rows: {sites}."] if sites else []


def _why_no_auc(totals: Totals) -> str:
    if len(totals.axes.classes) > 2:
        return NO_POSITIVE
    if not totals.labelled:
        return NO_LABEL
    if "histogram" in totals.sums:
        return ONE_LABEL
    return "scores are not counted under differential privacy" if totals.noise else "there are no scores"


def _with_scores(metrics: dict[str, Any], sums: ScoreSums, reason: str | None = None) -> dict[str, Any]:
    """With the metrics of the scores. The `reason` why there may be no AUC goes under `undefined`."""
    auc = interval = None
    if sums.pairs:
        auc, *interval = map(float, wilson(np.array(sums.concordant / sums.pairs), np.array(sums.auc_rows)))
    elif reason:
        metrics = metrics | {"undefined": metrics["undefined"] | {"auc": reason}}
    return metrics | {
        "auc": auc,
        "mean_score": float(sums.score / sums.weight) if sums.weight else None,
        "calibration_error": float(sums.residual / sums.weight) if sums.weight else None,
        "intervals": metrics["intervals"] | {"auc": interval},
    }


def _unlabelled(estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {name: estimate if name in WITHOUT_LABEL else NO_LABEL for name, estimate in estimates.items()}


def _of_class(confusion: ConfusionCounts, axes: Axes, labelled: bool) -> dict[str, Any]:
    """The metrics of one class against the rest, with the rates of all groups together and of each."""
    metrics = overall(confusion, axes, labelled)
    [rates] = by_group(confusion.merged([""], [0] * len(confusion.groups), rest=0), labelled)["by_group"]
    del rates["group"]
    return rates | metrics | {"intervals": rates["intervals"] | metrics["intervals"]} | by_group(confusion, labelled)
