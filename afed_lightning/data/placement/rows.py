"""The rows of a run while they are being prepared, and what is known about each."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.table import Column, Table

TRAIN, VALIDATION, TEST = range(3)
#: In place of a split or a site that is yet to be chosen.
OPEN = -1
#: Under `data.unit_split: counts`, rows are counted by their unit's hash modulo this.
UNIT_BUCKETS = 2**16
#: Why rows may be left out, in words for a warning.
LEFT_OUT = {
    "label": "no label",
    "picture": "an image that cannot be read",
    "unit": "a unit that has privacy.unit_rows rows already",
    "site": "no site",
    "idle": "no training rows at their site",
}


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
    #: The row's place in the files, and so among the decoded images.
    place: np.ndarray
    #: The names that `site` indexes, and how many groups and classes there are. A row with no group has `groups`.
    sites: list[str] = field(default_factory=list)
    groups: int = 0
    classes: int = 2
    #: A random number that the rows of one unit share.
    unit: np.ndarray | None = None
    #: Counted rows that were left out, by reason, and the images or sites that they were.
    left_out: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    #: Parsing is most of the work, so it is kept. The notation is None where every notation gives the same.
    columns: dict[str, Column] = field(default_factory=dict)
    parsed: dict[str, tuple[Notation | None, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "RowTable":
        """With every row counted, and nothing decided."""
        (split, site), (label, group) = np.full((2, len(table)), OPEN), np.zeros((2, len(table)), np.int64)
        return cls(table, np.ones(len(table), bool), split, site, label, group, np.arange(len(table)))

    def __len__(self) -> int:
        return len(self.table)

    def keep(self, mask: np.ndarray) -> None:
        self.table, self.columns, self.parsed = self.table.take(mask), {}, {}
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                setattr(self, name, array[mask])

    def leave_out(self, mask: np.ndarray, reason: str, examples: list[str] | None = None) -> None:
        self.left_out[reason] += int(np.count_nonzero(mask & self.counted))
        self.examples[reason] = examples or []
        self.keep(~mask)

    @property
    def cell(self) -> np.ndarray:
        """Group and label as one number."""
        return self.classes * self.group + self.label

    @property
    def training(self) -> np.ndarray:
        return self.counted & (self.split == TRAIN)

    def tally(self, index: np.ndarray, size: int, among: np.ndarray) -> np.ndarray:
        """Some of the rows by [index, group, label]. Those whose index is still `OPEN` are not counted."""
        cells, among = (self.groups + 1) * self.classes, among & (index != OPEN)
        return np.bincount((index * cells + self.cell)[among], minlength=size * cells).reshape(size, -1, self.classes)


def by_value(values: np.ndarray, count: int) -> list[np.ndarray]:
    """For each value from 0 to `count` - 1, the positions that hold it, in order."""
    order = np.argsort(values, kind="stable")
    bounds = np.searchsorted(values[order], np.arange(count + 1))
    return np.split(order, bounds)[1:-1]
