"""Cells that can be read in two ways, such as `1,234` and `03/04/2020`, and what settles them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from afed_lightning.data.table import Column
from afed_lightning.errors import InputError

#: Enough to show how a file is written, and few enough that a wide one costs no quadratic time.
_COLUMNS_CONSULTED = 30


@dataclass(frozen=True)
class Readings:
    """A column's distinct cells under two conventions, NaN where one does not fit.

    For numbers the conventions are a decimal point and a decimal comma; for dates, month first and day first.
    """

    column: Column
    first: np.ndarray
    second: np.ndarray
    #: What read them, and can read the table's other columns.
    reader: Callable[[Column], "Readings"]

    @property
    def readable(self) -> np.ndarray:
        return ~(np.isnan(self.first) & np.isnan(self.second))

    @property
    def ambiguous(self) -> np.ndarray:
        return np.abs(self.first - self.second) > 0

    def values(self, use_second: np.ndarray | bool | None, fix: str = "") -> np.ndarray:
        """Each row's value. `use_second` settles an ambiguous cell, unless its own file clearly says otherwise."""
        codes, table = self.column.codes, self.column.table
        values = np.where(np.isnan(self.first), self.second, self.first)[codes]
        rows = np.flatnonzero(self.ambiguous[codes])
        if not len(rows):
            return values
        second = use_second[codes[rows]] if isinstance(use_second, np.ndarray) else np.full(len(rows), bool(use_second))
        if not table.isolated:
            for_first, for_second = (self._witnesses() > 0)[table.origin[rows]].T
            settled = for_first != for_second
            if use_second is None and not settled.all():
                row = rows[~settled][0]
                raise InputError(
                    f"{table.files[table.origin[row]].name}: {self.column.cell(row)!r} in column "
                    f"{self.column.name!r} can be read in two ways, and nothing else in it says which. {fix}"
                )
            if use_second is not None and (settled & (for_second != second)).any():
                settled &= self._habitual()[table.origin[rows], for_second.astype(int)]
            second = np.where(settled, for_second, second)
        values[rows[second]] = self.second[codes[rows[second]]]
        return values

    def _by_file(self, cells: np.ndarray) -> np.ndarray:
        """How many rows of each file hold one of these distinct cells."""
        table = self.column.table
        return np.bincount(table.origin[cells[self.column.codes]], minlength=len(table.files))

    def _witnesses(self) -> np.ndarray:
        """[files, 2]: the rows that fit only the first convention, and only the second."""
        return np.column_stack([self._by_file(self.readable & np.isnan(other)) for other in (self.second, self.first)])

    def _habitual(self) -> np.ndarray:
        """[files, 2]: whether a convention is more than a slip: common in this column, or the usual one of the file."""
        table, own = self.column.table, self._witnesses()
        common = (own > 1) & (own >= self._by_file(self.ambiguous)[:, None] / 10)
        if np.array_equal(common, own > 0):
            return common
        others = [name for name in table.names.values() if name != self.column.name][:_COLUMNS_CONSULTED]
        elsewhere = sum((self.reader(table[name])._witnesses() for name in others), np.zeros_like(own))
        return common | (elsewhere > elsewhere[:, ::-1] + 1)
