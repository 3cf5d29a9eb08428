"""The rows of a run while they are being prepared, and what is known about each."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from afed_lightning.data.table import Table

TRAIN, VALIDATION, TEST = range(3)
#: In place of a split or a site that is yet to be chosen.
OPEN = -1
LEFT_OUT = NO_LABEL, NO_PICTURE, NO_SITE, IDLE_SITE = (
    "no label",
    "a picture that cannot be read",
    "no site",
    "no training rows at their site",
)


@dataclass
class RowTable:
    """A table, and beside it an array for each thing that is decided about its rows."""

    table: Table
    #: Whether this process counts the row in its answers. Of several that hold copies of a file, only one does.
    counted: np.ndarray
    split: np.ndarray
    site: np.ndarray
    label: np.ndarray
    group: np.ndarray
    #: The row's place in the files, and so among the decoded pictures.
    place: np.ndarray
    #: How many values `label` can take.
    classes: int = 2
    #: A random number that the rows of one unit share.
    unit: np.ndarray | None = None
    #: Counted rows that were left out, by reason, and the pictures or sites that they were.
    left_out: Counter[str] = field(default_factory=Counter)
    culprits: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "RowTable":
        """With every row counted, and nothing decided."""
        split, site, label, group = np.full((4, len(table)), OPEN)
        return cls(table, np.ones(len(table), bool), split, site, label, group, np.arange(len(table)))

    def __len__(self) -> int:
        return len(self.table)

    def keep(self, mask: np.ndarray) -> None:
        self.table = self.table.take(mask)
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                setattr(self, name, array[mask])

    def leave_out(self, mask: np.ndarray, reason: str, culprits: list[str] | None = None) -> None:
        self.left_out[reason] += int(np.count_nonzero(mask & self.counted))
        self.culprits[reason] = culprits or []
        self.keep(~mask)

    @property
    def cell(self) -> np.ndarray:
        """Group and label as one number."""
        return self.classes * self.group + self.label


def tally(indices: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> np.ndarray:
    """How many rows have each combination of indices."""
    return np.bincount(np.ravel_multi_index(indices, shape), minlength=math.prod(shape)).reshape(shape)


def by_value(values: np.ndarray, count: int) -> list[np.ndarray]:
    """For each value from 0 to `count` - 1, the positions that hold it, in order."""
    order = np.argsort(values, kind="stable")
    bounds = np.searchsorted(values[order], np.arange(count + 1))
    return np.split(order, bounds)[1:-1]
