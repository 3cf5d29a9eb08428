"""How a column of numbers or dates is written, as schema inference found it."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from afed_lightning.data.cells.dates import POSIX_LAST_YEAR, read_dates, read_serials
from afed_lightning.data.cells.numbers import percentages, read_numbers
from afed_lightning.data.table import Column


@dataclass(frozen=True)
class Notation:
    type: Literal["number", "date"]
    #: None where nothing decided it.
    decimal_comma: bool | None = None
    day_first: bool | None = None
    #: What `1%` is worth: 0.01 beside bare fractions, else 1.
    percent: float = 1.0
    #: The largest magnitude in a column of whole numbers.
    whole_up_to: float | None = None
    #: The latest year that two digits can stand for. Format 1 has none, and keeps its own rules for dates.
    last_year: Annotated[int, Interval(ge=1900, le=2200)] | None = None

    def show(self, value: float) -> str:
        return str(np.datetime64(int(value // 1), "D")) if self.type == "date" else f"{value:,.10g}"

    def read(self, column: Column, *, guess: bool = True) -> np.ndarray:
        """Each row's value, NaN if it has none. Format 1 trained with no `guess` at serial dates or at thousands."""
        if self.type == "date":
            dates = read_dates(column, self.last_year or POSIX_LAST_YEAR, any_ending=self.last_year is None)
            days = dates.values(self.day_first, "Write dates as 2020-04-03.")
            return np.where(np.isnan(days), read_serials(column), days) if guess and np.isnan(days).any() else days
        readings = read_numbers(column)
        comma = np.full(len(column.distinct), bool(self.decimal_comma))
        if guess and self.whole_up_to:
            # Where training had whole numbers, 1.234 and 1,234 are both 1234, unless that is far too large.
            point_size, comma_size = np.abs(readings.first), np.abs(readings.second)
            plausible = np.maximum(point_size, comma_size) <= 10 * self.whole_up_to
            comma = np.where(plausible, comma_size > point_size, comma)
        return readings.values(comma) * np.where(percentages(column), self.percent, 1)
