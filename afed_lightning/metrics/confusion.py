"""Confusion counts by group, with what is known of their error: row weights, units of several rows, and noise."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from afed_lightning.metrics.intervals import Rates, wilson

#: The first axis of a weighted count: the number of rows, their total weight, and the sum over units of the square of
#: each unit's weight. The last two give the effective number of rows.
ROWS, WEIGHT, SQUARES = range(3)


class Grouping(Protocol):
    """The schema's grouping, as the metrics see it."""

    @property
    def names(self) -> list[str]: ...

    @property
    def separate(self) -> bool: ...

    def by_attribute(self) -> Sequence[tuple[str, list[str], np.ndarray]]:
        """Each sensitive column, with its parts and each group's part. That is -1 for a group that lacks it."""


def confusion_counts(
    predicted: np.ndarray,
    label: np.ndarray,
    group: np.ndarray,
    groups: int,
    classes: int = 2,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Rows by [groups + 1, label, prediction], or given `weights` their total weight, in the weights' own dtype.

    A row with no group has `groups` or -1, and is counted last.
    """
    return tabulate((group.astype(np.intp) % (groups + 1), label, predicted), (groups + 1, classes, classes), weights)


def tabulate(index: Sequence[np.ndarray | int], shape: Sequence[int], values: np.ndarray | None = None) -> np.ndarray:
    """The rows in each cell of a table, or the sums of `values` [..., rows]. Integers add up exactly."""
    cell, size = np.ravel_multi_index([np.asarray(axis, np.intp) for axis in index], shape), int(np.prod(shape))
    if values is None:
        return np.bincount(cell, minlength=size).reshape(shape)
    sums = np.zeros((*values.shape[:-1], size), values.dtype)
    for layer in np.ndindex(values.shape[:-1]):
        np.add.at(sums[layer], cell, values[layer])
    return sums.reshape(*values.shape[:-1], *shape)


def sides(classes: int) -> np.ndarray:
    """[compared, 2, classes]: for each class whose rates are compared, which classes are the rest, and which is it."""
    compared = np.eye(classes, dtype=np.int64)[1 if classes == 2 else 0 :]
    return np.stack([1 - compared, compared], axis=1)


def one_against_rest(counts: np.ndarray) -> np.ndarray:
    """[..., label, prediction] → [compared, ..., 2, 2]."""
    side = np.expand_dims(sides(counts.shape[-1]), tuple(range(1, counts.ndim - 1)))
    return side @ counts @ side.mT


@dataclass(frozen=True)
class ConfusionCounts:
    """One set of decisions. The arrays have a last group for the rows that have none, and add up over groups."""

    groups: Sequence[str]
    #: [3, groups + 1, strata, label, prediction]. With no control column there is one stratum.
    sums: np.ndarray
    #: [groups + 1]: the variance of the noise on each of a group's counts.
    noise: np.ndarray
    #: The `histogram` and `calibration` of the scores, if there are any. Their second axis is the group.
    scores: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, counts: np.ndarray, groups: Sequence[str]) -> Self:
        """From exact counts of independent rows, [groups + 1, label, prediction]."""
        return cls(groups, np.stack([counts[:, None]] * 3).astype(float), np.zeros(len(counts)))

    @cached_property
    def totals(self) -> np.ndarray:
        """[3, groups + 1, label, prediction], over all strata. A count that noise took below 0 is 0."""
        return self.sums.sum(2).clip(min=0)

    @property
    def rows(self) -> np.ndarray:
        return self.totals[ROWS]

    @property
    def weights(self) -> np.ndarray:
        return self.totals[WEIGHT]

    @property
    def classes(self) -> int:
        return self.sums.shape[-1]

    def merged(self, parts: Sequence[str], part_of_group: Sequence[int], rest: int = -1) -> Self:
        """With coarser groups. A group whose part is -1 joins the rows that have none, and `rest` is their part."""
        members = np.eye(len(parts) + 1)[:, [*part_of_group, rest]]

        def merge(sums: np.ndarray) -> np.ndarray:
            return (members @ sums.reshape(*sums.shape[:2], -1)).reshape(len(sums), len(members), *sums.shape[2:])

        scores = {name: merge(sums) for name, sums in self.scores.items()}
        return type(self)(parts, merge(self.sums), members @ self.noise, scores)

    def without(self, groups: Collection[str]) -> Self:
        kept = [group for group in self.groups if group not in groups]
        return self.merged(kept, [-1 if group in groups else kept.index(group) for group in self.groups])

    def pooled(self) -> Self:
        return self.merged([], [-1] * len(self.groups))

    def by_class(self) -> list[Self]:
        """Each class against all the others, as counts of two classes. Of two classes, only the positive one."""
        if self.classes == 2:
            return [self]
        return [replace(self, sums=sums, scores={}) for sums in one_against_rest(self.sums)]

    def rates(self, hits: np.ndarray, among: np.ndarray, comparisons: int = 1) -> Rates:
        """[..., groups + 1]: the weight of the cells `hits` over that of the cells `among`. NaN where there are none.

        The cells are masks [..., label, prediction]. The interval is Wilson's at the effective number of rows,
        (Σ w)² / Σ w² (Kish). The rows of a unit count as one row of their total weight, which errs on the wide side.
        """
        hit = np.einsum("...lp,glp->...g", hits & among, self.weights)
        total, squares = np.einsum("...lp,kglp->k...g", among, self.totals[WEIGHT:])
        with np.errstate(divide="ignore", invalid="ignore"):
            # Noise adds to the variance as a further design effect, here at a rate that is kept clear of 0 and 1.
            rate, cells = (hit + 1) / (total + 2), among.sum((-2, -1))[..., None]
            noise = self.noise * cells / 2 * (rate**2 + (1 - rate) ** 2) / (total * rate * (1 - rate))
            rows = np.minimum(
                total / (squares / total + np.nan_to_num(noise)), np.einsum("...lp,glp->...g", among, self.rows)
            )
            return wilson(hit / total, rows, comparisons)
