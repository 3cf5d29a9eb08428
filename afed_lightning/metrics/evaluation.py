"""All that is said about a model on one set of rows: `test` and `validation` in a summary, and `afed evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from afed_lightning.metrics.confusion import ConfusionCounts, Grouping
from afed_lightning.metrics.limits import Limit, verdicts
from afed_lightning.metrics.rates import NO_LABEL, NO_POSITIVE, metrics_of, table_of
from afed_lightning.metrics.scores import BINS, likeliest, score_bin, with_scores, without_auc, without_scores


def count(
    predicted: np.ndarray,
    label: np.ndarray | None,
    group: np.ndarray,
    groups: int,
    logit: np.ndarray | None = None,
    classes: int = 2,
) -> dict[str, np.ndarray]:
    """The `counts` of some rows and, given labels and logits, their `histogram`. Both add up over chunks and sites.

    A row with no group has `groups` or -1. A row whose label is -1 is left out. With no labels at all, every row
    is counted under label 0, for `evaluation(..., labelled=False)`. With more than two classes the histogram is by
    whether the scored class is the right one: the likeliest, or given one logit a row, the predicted one.
    """
    y = np.zeros(len(predicted), np.int64) if label is None else label
    known = y >= 0
    cells = (group.astype(np.int64) % (groups + 1) * classes + y) * classes + predicted
    counts = np.bincount(cells[known], minlength=classes**2 * (groups + 1))
    sums: dict[str, np.ndarray] = {"counts": counts.reshape(-1, classes, classes)}
    if label is not None and logit is not None:
        scored, odds = (1 if classes == 2 else predicted, logit) if logit.ndim == 1 else likeliest(logit)
        known &= ~np.isnan(odds)
        bins = (y == scored)[known] * BINS + score_bin(odds[known])
        sums["histogram"] = np.bincount(bins, minlength=2 * BINS).reshape(2, -1)
    return sums


def evaluation(
    counts: np.ndarray,
    histogram: np.ndarray | None,
    by_site: Mapping[str, np.ndarray],
    grouping: Grouping | Sequence[str],
    *,
    classes: Sequence[Any] = (),
    limits: Sequence[Limit] = (),
    rows: str = "test rows",
    labelled: bool = True,
    unit_size: np.ndarray | float = 1,
    noise: float = 0,
) -> dict[str, Any]:
    """`counts` and each site's are [groups + 1, label, prediction]; `histogram` is the scores by [label, bin].

    `grouping` may be just the groups' names. Each of `limits` gets a verdict, whose message speaks of these `rows`.
    The intervals allow for `unit_size`, the mean size of a row's unit by group, and for `noise`, the standard
    deviation of the noise on each count. More than two `classes` each get figures of their own, under `by_class`.
    """
    confusion, *sites = (
        ConfusionCounts.of(own, grouping if isinstance(grouping, Sequence) else grouping.names, unit_size, noise)
        for own in (counts, *by_site.values())
    )
    found = overall(confusion, grouping, labelled)
    if labelled and histogram is not None:
        found = with_scores(found, histogram, max(confusion.unit_rows.sum() / max(counts.sum(), 1), 1))
    else:
        reason = "a private run does not count scores" if noise else "there are no scores"
        found = without_scores(found, reason if labelled else NO_LABEL)
    if len(counts[0]) > 2:
        found = without_auc(found, NO_POSITIVE)
        found["by_class"] = [
            {"class": name} | _of_class(own, grouping, labelled)
            for name, own in zip(classes or range(len(counts[0])), confusion.by_class(), strict=True)
        ]
    found["by_group"] = table_of(confusion, labelled)
    found["by_site"] = [
        {"site": site} | overall(own, grouping, labelled) for site, own in zip(by_site, sites, strict=True)
    ]
    if attributes := _attributes(confusion, grouping):
        found["by_attribute"] = {
            column: metrics_of(own, labelled=labelled) | {"by_group": table_of(own, labelled)}
            for column, own in attributes.items()
        }
    if limits:
        whole, *each = ({None: own, **_attributes(own, grouping)} for own in (confusion, *sites))
        found["limits"] = verdicts(limits, whole, each, rows, labelled)
    return found


def overall(confusion: ConfusionCounts, grouping: Grouping | Sequence[str], labelled: bool = True) -> dict[str, Any]:
    """The figures alone. Where the attributes are separate, each gap is the widest of theirs."""
    separate = not isinstance(grouping, Sequence) and grouping.separate
    return metrics_of(confusion, list(_attributes(confusion, grouping).values()) if separate else [], labelled)


def _of_class(confusion: ConfusionCounts, grouping: Grouping | Sequence[str], labelled: bool) -> dict[str, Any]:
    """The figures of one class against the rest, with the rates of all groups together and of each."""
    found = overall(confusion, grouping, labelled)
    [rates] = table_of(confusion.merged([""], np.zeros(len(confusion.groups), int), rest=0), labelled)
    del rates["group"]
    intervals = rates["intervals"] | found["intervals"]
    return rates | found | {"intervals": intervals, "by_group": table_of(confusion, labelled)}


def _attributes(confusion: ConfusionCounts, grouping: Grouping | Sequence[str]) -> dict[str, ConfusionCounts]:
    several = not isinstance(grouping, Sequence) and len(grouping.by_attribute()) > 1
    return confusion.by_attribute(grouping) if several else {}  # type: ignore[arg-type]
