"""The rows of a run while they are being prepared, and what is known about each."""

from dataclasses import dataclass, fields

import numpy as np

from afed_lightning.data.census import Census
from afed_lightning.data.spelling import counted
from afed_lightning.data.table import Table

TRAIN, VALIDATION, TEST = range(3)
#: In place of a split or a site that is yet to be chosen.
OPEN = -1


@dataclass
class Rows:
    table: Table
    #: Whether this process is the one that counts the row in summaries.
    speaks: np.ndarray
    split: np.ndarray
    site: np.ndarray
    label: np.ndarray
    group: np.ndarray
    #: For pictures, the row's place among the decoded ones.
    picture: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def keep(self, mask: np.ndarray) -> None:
        self.table = self.table.take(mask)
        for array in fields(self)[1:]:
            setattr(self, array.name, getattr(self, array.name)[mask])

    def leave_out(self, mask: np.ndarray, reason: str, census: Census) -> list[str]:
        """Drop these rows. Returns a sentence that says how many went at all sites, if any did."""
        count = census.count(mask & self.speaks)
        self.keep(~mask)
        return [f"Left out {counted(count, 'row')} with {reason}."] if count else []

    @property
    def cell(self) -> np.ndarray:
        """Group and label as one number."""
        return 2 * self.group + self.label


def by_value(values: np.ndarray, count: int) -> list[np.ndarray]:
    """For each value from 0 to `count` - 1, the positions that hold it, in order."""
    order = np.argsort(values, kind="stable")
    bounds = np.searchsorted(values[order], np.arange(count + 1))
    return np.split(order, bounds)[1:-1]
