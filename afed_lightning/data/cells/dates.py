"""Dates in their usual spellings, as days since 1970."""

import re
from datetime import date

import numpy as np
import pyarrow as pa

from afed_lightning.data.cells.numbers import matches, read_numbers
from afed_lightning.data.cells.readings import Readings
from afed_lightning.data.table import Column

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_PART = rf"(\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?"
_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_PART}[-/., ]+{_PART}(?:[-/., ]+{_PART})?"
    r"(?:(?:t|,? +| at )(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?"
    r"\s*(?:z|utc|gmt|([+-]\d\d):?(\d\d)?)?)?$"
)
_DATE = re.compile(_PATTERN)
_EPOCH = date(1970, 1, 1).toordinal()
_SERIAL_EPOCH = 25_569


def read_dates(column: Column) -> Readings:
    """With the month first, and with the day first."""
    both = np.full((len(column.distinct), 2), np.nan)
    likely = matches(column.text, _PATTERN)
    if likely.any():
        both[likely] = [_both_ways(text) for text in column.text.filter(pa.array(likely)).to_pylist()]
    return Readings(column, both[:, 0], both[:, 1])


def read_serials(column: Column) -> np.ndarray:
    """For each row of a column known to hold dates, the day that a spreadsheet's serial number stands for."""
    serials = read_numbers(column).first
    return np.where((serials >= 10_000) & (serials < 100_000), serials - _SERIAL_EPOCH, np.nan)[column.codes]


def _both_ways(text: str) -> tuple[float, float]:
    found = _DATE.match(text.lower())
    if not found:
        return np.nan, np.nan
    a, b, c, *clock = found.groups()
    time = _time_of_day(*clock)
    if c is None:
        year, month = (a, b) if _is_year(a) else (b, a)
        # 2020.10 is a number, not October.
        fits = _is_year(year) and (month.isalpha() or "-" in text or "/" in text)
        return (_day(year, month, "1") if fits else np.nan,) * 2
    if _is_year(a):
        return (_day(a, b, c) + time,) * 2
    if a.isalpha() or b.isalpha():
        return ((_day(c, a, b) if a.isalpha() else _day(c, b, a)) + time,) * 2
    # Dots are only ever written day first.
    month_first = np.nan if text[len(a)] == "." else _day(c, a, b)
    return month_first + time, _day(c, b, a) + time


def _is_year(part: str) -> bool:
    return len(part) == 4 and part.isdigit()


def _day(year: str, month: str, day: str) -> float:
    try:
        # POSIX's rule for two digits: 69 to 99 are in the 1900s.
        full = {4: int(year), 2: int(year) + (1900 if int(year) >= 69 else 2000)}[len(year)]
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        return date(full, number, int(day)).toordinal() - _EPOCH
    except (KeyError, ValueError):
        return np.nan


def _time_of_day(*clock: str | None) -> float:
    hour, minute, second, half, zone_hours, zone_minutes = clock
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    ahead = int(f"{zone_hours}") * 60 + int(f"{zone_hours[0]}{zone_minutes or 0}") if zone_hours else 0
    return (hours * 3600 + (int(minute or 0) - ahead) * 60 + float(second or 0)) / 86400
