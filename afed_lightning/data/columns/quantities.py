"""Reading a column of numbers or dates the same way at every site, and again at prediction time."""

from dataclasses import dataclass

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data.cells.dates import read_dates
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.cells.numbers import blanks, matches, percentages, read_numbers
from afed_lightning.data.cells.readings import Readings
from afed_lightning.data.census import Census
from afed_lightning.data.table import Column

#: A column is one of numbers, or of dates, if this share of its filled cells are.
_MOSTLY = 0.9
_FIXES = {
    "number": "Set data.decimal to point or comma.",
    "date": "Set data.day_first to true or false, or write dates as 2020-04-03.",
}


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
