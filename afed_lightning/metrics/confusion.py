"""Counts of rows, with what is known of their error beyond the luck of drawing single rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from afed_lightning.metrics.intervals import Rates, wilson


class Grouping(Protocol):
    """The schema's grouping, as the metrics see it."""

    @property
    def names(self) -> list[str]: ...

    @property
    def separate(self) -> bool: ...

    def by_attribute(self) -> Sequence[tuple[str, list[str], np.ndarray]]:
        """Each sensitive column, with its parts and each group's part. That is -1 for a group that lacks it."""


def sides(classes: int) -> np.ndarray:
    """[compared, 2, classes]: for each class whose rates are compared, which classes are the rest, and which is it."""
    own = np.eye(classes, dtype=np.int64)[1 if classes == 2 else 0 :]
    return np.stack([1 - own, own], axis=1)


def one_against_rest(counts: np.ndarray) -> np.ndarray:
    """[groups + 1, label, prediction] → [compared, groups + 1, 2, 2]."""
    side = sides(counts.shape[-1])[:, None]
    return side @ counts @ side.mT


@dataclass(frozen=True)
class ConfusionCounts:
    """The arrays have a last group for the rows that have none. All of them add up when groups are merged."""

    groups: Sequence[str]
    #: [groups + 1, label, prediction].
    counts: np.ndarray
    #: [groups + 1]: the size of each row's unit, summed over the rows.
    unit_rows: np.ndarray
    #: [groups + 1]: the variance of the noise on each of the group's four counts.
    noise: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, groups: Sequence[str], unit_size: np.ndarray | float = 1, noise: float = 0) -> Self:
        """`unit_size` is the mean size of a row's unit in each group, and `noise` the deviation of each count."""
        return cls(groups, counts, counts.sum((1, 2)) * unit_size, np.full(len(counts), noise**2))

    def merged(self, parts: Sequence[str], part_of_group: np.ndarray, rest: int = -1) -> Self:
        """With coarser groups. A group whose part is -1 joins the rows that have none, and `rest` is their part."""
        members = np.eye(len(parts) + 1, dtype=np.int64)[:, [*part_of_group, rest]]
        return type(self)(parts, *(np.tensordot(members, own, 1) for own in (self.counts, self.unit_rows, self.noise)))

    def without(self, groups: Collection[str]) -> Self:
        kept = [group for group in self.groups if group not in groups]
        return self.merged(kept, np.array([-1 if group in groups else kept.index(group) for group in self.groups]))

    def pooled(self) -> Self:
        return self.merged([], np.full(len(self.groups), -1))

    def by_class(self) -> list[Self]:
        """Each class against all the others, as a tally of two. Of two classes, only the positive one."""
        return [replace(self, counts=counts) for counts in one_against_rest(self.counts)]

    def by_attribute(self, grouping: Grouping) -> dict[str, Self]:
        return {column: self.merged(parts, part) for column, parts, part in grouping.by_attribute()}

    def rates(self, hits: np.ndarray, rows: np.ndarray, groups: np.ndarray, cells: int, comparisons: int = 1) -> Rates:
        """hits / rows in these groups, which lie on the last axis. Each of `rows` is a sum of this many counts.

        The interval is Wilson's at the number of independent rows that would be as informative. A unit's rows are
        taken to be alike, which errs on the wide side (Kish's design effect with a correlation of 1).
        """
        unit_size = np.maximum(self.unit_rows[groups] / self.counts[groups].sum((-2, -1)), 1)
        rate = (hits + 1) / (rows + 2)
        noise = self.noise[groups] * cells / 2 * (rate**2 + (1 - rate) ** 2) / (rows * rate * (1 - rate))
        _, low, high = wilson(hits / (unit_size + noise), rows / (unit_size + noise), comparisons)
        return Rates(hits / rows, np.minimum(low, hits / rows), np.maximum(high, hits / rows))
