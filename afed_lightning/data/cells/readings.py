"""Cells that can be read in two ways, such as `1,234` and `03/04/2020`, and what settles them."""

from dataclasses import dataclass

import numpy as np

from afed_lightning.data.table import Column
from afed_lightning.errors import InputError


@dataclass(frozen=True)
class Readings:
    """A column's distinct cells under two conventions, NaN where one does not fit.

    For numbers the conventions are a decimal point and a decimal comma; for dates, month first and day first.
    """

    column: Column
    first: np.ndarray
    second: np.ndarray

    @property
    def readable(self) -> np.ndarray:
        return ~(np.isnan(self.first) & np.isnan(self.second))

    @property
    def ambiguous(self) -> np.ndarray:
        return np.abs(self.first - self.second) > 0

    def evidence(self) -> np.ndarray:
        """[files, 2]: whether a cell of the file fits only the first convention, and only the second."""
        table = self.column.table
        found = np.zeros((len(table.files), 2), bool)
        for convention, other in enumerate((self.second, self.first)):
            found[table.origin[(self.readable & np.isnan(other))[self.column.codes]], convention] = True
        return found

    def values(self, use_second: np.ndarray | bool | None, fix: str) -> np.ndarray:
        """Each row's value. Its own file settles an ambiguous cell; failing that `use_second` does."""
        codes, table = self.column.codes, self.column.table
        values = np.where(np.isnan(self.first), self.second, self.first)[codes]
        rows = np.flatnonzero(self.ambiguous[codes])
        if len(rows):
            for_first, for_second = self.evidence()[table.origin[rows]].T
            settled = for_first != for_second
            if use_second is None and not settled.all():
                row = rows[~settled][0]
                raise InputError(
                    f"{table.files[table.origin[row]].name}: {self.column.cell(row)!r} in column "
                    f"{self.column.name!r} can be read in two ways, and nothing else in it says which. {fix}"
                )
            otherwise = use_second[codes[rows]] if isinstance(use_second, np.ndarray) else bool(use_second)
            second = rows[np.where(settled, for_second, otherwise)]
            values[second] = self.second[codes[second]]
        return values
