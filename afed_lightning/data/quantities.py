"""Reading a column of numbers or dates the same way at every site, and again at prediction time."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data.census import Census
from afed_lightning.data.dates import read_dates, read_serials
from afed_lightning.data.numbers import blanks, matches, percentages, read_numbers
from afed_lightning.data.readings import Readings
from afed_lightning.data.table import Column

#: A column is one of numbers, or of dates, if this share of its filled cells are.
_MOSTLY = 0.9
_FIXES = {
    "number": "Set data.decimal to point or comma.",
    "date": "Set data.day_first to true or false, or write dates as 2020-04-03.",
}


@dataclass(frozen=True)
class Notation:
    """What training settled about how a column is written."""

    type: Literal["number", "date"]
    #: None where nothing settled it.
    decimal_comma: bool | None = None
    day_first: bool | None = None
    #: What `1%` is worth: 0.01 beside bare fractions, else 1.
    percent: float = 1.0
    #: The largest magnitude in a column of whole numbers.
    whole_up_to: float | None = None

    def show(self, value: float) -> str:
        return str(np.datetime64(int(value // 1), "D")) if self.type == "date" else f"{value:,.10g}"

    def read(self, column: Column) -> np.ndarray:
        """Each row's value, NaN if it has none."""
        if self.type == "date":
            days = read_dates(column).values(self.day_first, "Write dates as 2020-04-03.")
            return np.where(np.isnan(days), read_serials(column), days)
        readings = read_numbers(column)
        comma = np.full(len(column.distinct), bool(self.decimal_comma))
        if self.whole_up_to:
            # Where training had whole numbers, 1.234 and 1,234 are both 1234, unless that is far too large.
            point_size, comma_size = np.abs(readings.first), np.abs(readings.second)
            plausible = np.maximum(point_size, comma_size) <= 10 * self.whole_up_to
            comma = np.where(plausible, comma_size > point_size, comma)
        return readings.values(comma, "") * np.where(percentages(column), self.percent, 1)


@dataclass(frozen=True)
class Quantity:
    notation: Notation
    values: np.ndarray
    #: Whether cells such as 1.234 were taken to have a decimal point, with nothing to confirm it.
    assumed: bool


def settle_quantity(
    column: Column, speaks: np.ndarray, census: Census, data: DataConfig, *, insist: bool = False
) -> Quantity | None:
    """The column as numbers or dates, if most of it is either; under `insist`, if any of it is."""
    counts = column.counts(speaks)
    readings = read_numbers(column)
    filled = counts.sum() if readings.readable.all() else counts[~blanks(column)].sum()
    filled, numbers = census.add(np.array([filled, counts[readings.readable].sum()]))
    if numbers and numbers >= _MOSTLY * filled:
        return _numbers(readings, speaks, census, data)
    as_dates = read_dates(column)
    dates = census.add(counts[as_dates.readable].sum())
    if dates > numbers and (insist or dates >= _MOSTLY * filled):
        day_first = data.day_first if data.day_first is not None else _agreed(as_dates, census)
        return Quantity(Notation("date", day_first=day_first), as_dates.values(day_first, _FIXES["date"]), False)
    return _numbers(readings, speaks, census, data) if insist and numbers else None


def _agreed(readings: Readings, census: Census) -> bool | None:
    """Whether the second convention is the one, if all the files that show theirs agree."""
    first, second = census.add(readings.evidence().sum(axis=0)) > 0
    return None if first == second else bool(second)


def _numbers(readings: Readings, speaks: np.ndarray, census: Census, data: DataConfig) -> Quantity:
    column = readings.column
    comma = data.decimal == "comma" if data.decimal else _agreed(readings, census)
    assumed = comma is None and _surely_points(readings, census)
    values = readings.values(False if assumed else comma, _FIXES["number"])

    marked = percentages(column)
    bare = np.abs(values[speaks & ~marked])
    fractions, larger = census.add(np.array([np.sum((bare > 0) & (bare < 1)), np.sum(bare > 1)]))
    percent = 0.01 if fractions > larger else 1.0
    values *= np.where(marked, percent, 1)

    known = values[speaks & ~np.isnan(values)]
    whole = not census.count(known % 1 != 0)
    largest = max(census.ask(float(np.abs(known).max(initial=0))))
    return Quantity(Notation("number", comma, None, percent, largest if whole else None), values, assumed)


def _surely_points(readings: Readings, census: Census) -> bool:
    """A column of 1.234 and 5.678 has decimals. One of 1.234 and 987 may well have thousands."""
    unsure = readings.ambiguous
    if not census.count(unsure):
        return False
    text = readings.column.text
    doubts = (unsure & matches(text, ",")) | matches(text, r"^\D*\d{3}\D*$")
    return not census.add(doubts.sum() + readings.evidence()[:, 1].sum())
