"""Dates in their usual spellings, as days since 1970.

pandas parses them, by explicit formats. Left to guess, it reads 2020-04-03 as 4 March under `dayfirst`, takes 1.2.3 for
a date, and gives 14/03/75 a century that depends on today.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from afed_lightning.data.cells.numbers import Readings, matches, read_numbers
from afed_lightning.data.table import Column

#: Under POSIX, 68 is 2068 and 69 is 1969.
POSIX_LAST_YEAR = 2068

_DAY_AND_TIME = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<day>(?:(?:\d{1,4}(?:st|nd|rd|th)?|[a-z]{3,})[-/., ]+){1,2}(?:\d{1,4}(?:st|nd|rd|th)?|[a-z]{3,}))"
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)\s*(?P<half>[ap]m)?"
    r"\s*(?:z|utc|gmt|(?P<zone>[+-]\d\d:?(?:\d\d)?))?)?$"
)
#: Formats by their shape, in which Y is a year, b a month's name and n any other number.
_FORMATS = {
    re.sub("[md]", "n", order): " ".join(f"%{part}" for part in order)
    for order in ("Ymd", "dbY", "bdY", "Ybd", "Ym", "mY", "bY", "Yb")
}
_MONTH_NAMES = "january february march april may june july august september october november december"
_VERSION = r"^([1-9]|1[0-2])\.[1-9]\d?\.\d\d$"
_SERIAL_EPOCH = 25_569


def read_dates(column: Column, last_year: int | None = None, *, any_ending: bool = False) -> Readings:
    """With the month first, and with the day first. A two-digit year falls in the century up to `last_year`.

    Without `last_year` the column may not hold dates at all, and one with nothing but the likes of 1.2.10 does not.
    Under `any_ending`, three letters make a month whatever follows them.
    """
    parts = _split(column)
    days = parts.field("day").dictionary_encode()
    plain = [_plain(day, last_year or POSIX_LAST_YEAR, any_ending) for day in days.dictionary.to_pylist()]
    texts, shapes = np.array(plain, object).reshape(-1, 2).T
    month_first, day_first = np.full((2, len(plain)), np.nan)
    for shape in set(shapes):
        alike = shapes == shape
        if shape in _FORMATS:
            month_first[alike] = day_first[alike] = _days(texts[alike], _FORMATS[shape])
        elif shape == "nnY":
            month_first[alike], day_first[alike] = _days(texts[alike], "%m %d %Y"), _days(texts[alike], "%d %m %Y")
    # Dots are only ever written day first.
    month_first[matches(days.dictionary, r"^\d\d?\.\W*\d+\W+\d")] = np.nan
    if last_year is None and matches(days.dictionary, _VERSION)[~np.isnan(day_first)].all():
        day_first[matches(days.dictionary, _VERSION)] = np.nan
    codes, time = days.indices.to_numpy(), _time_of_day(parts)
    return Readings(column, month_first[codes] + time, day_first[codes] + time, read_dates)


def read_serials(column: Column) -> np.ndarray:
    """For each row of a column known to hold dates, the day that a spreadsheet's serial number stands for."""
    serials = read_numbers(column).first
    return np.where((serials >= 10_000) & (serials < 100_000), serials - _SERIAL_EPOCH, np.nan)[column.codes]


def year_counts(column: Column, rows: np.ndarray) -> np.ndarray:
    """[300]: these rows by year, first 00 to 99 and then 1900 to 2099. It adds up over sites."""
    early, late = (np.fmin(dates.first, dates.second) for dates in (read_dates(column, 1999), read_dates(column, 2099)))
    years = 1970 + np.floor(late / 365.2425 + 0.002)
    # 1900 and 9999 stand for no date more often than for one.
    known = (years > 1900) & (years < 2100)
    index = np.where(early != late, years % 100, years - 1800)[known].astype(int)
    return np.bincount(index, column.counts(rows)[known], 300).astype(np.int64)


def last_year(counts: np.ndarray) -> int:
    """From `year_counts`: the end of the century that has these years closest around its middle."""
    short, full = np.flatnonzero(counts[:100]), 1900 + np.flatnonzero(counts[100:])

    def spread(last: int) -> float:
        return np.abs(np.append(last - (last - short) % 100, full) - (last - 49.5)).max(initial=0)

    # Years that fill a century are likeliest to be births, so a tie goes to one that ends about now.
    return min(range(1985, 2085), key=lambda last: (spread(last), abs(last - 2030)))


def _split(column: Column) -> pa.StructArray:
    """Each distinct cell's day and time, with empty parts if it is not shaped like a date."""
    parts = pc.extract_regex(pc.ascii_lower(column.text), _DAY_AND_TIME)
    return pa.StructArray.from_arrays([part.fill_null("") for part in parts.flatten()], fields=list(parts.type))


def _plain(day: str, last_year: int, any_ending: bool) -> tuple[str, str]:
    """`3rd April, 20` as `3 apr 2020`, and its shape, `nbY`."""
    parts = re.findall(r"\d+|\b[a-z]+", day)
    names = any_ending or all(part.isdigit() or part in _MONTH_NAMES for part in parts)
    # 2020.10 is a number, not October.
    if not names or re.fullmatch(r"\d\w*[., ]+\d\w*", day):
        return "", ""
    shape = "".join("b" if part.isalpha() else "Y" if len(part) == 4 else "n" for part in parts)
    if shape in ("nnn", "nbn", "bnn") and len(parts[2]) == 2:
        shape, parts[2] = f"{shape[:2]}Y", str(last_year - (last_year - int(parts[2])) % 100)
    return " ".join(part[:3] if part.isalpha() else part for part in parts), shape


def _days(texts: np.ndarray, form: str) -> np.ndarray:
    moments = pd.to_datetime(texts, format=form, errors="coerce", utc=True).tz_localize(None).to_numpy()
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _time_of_day(parts: pa.StructArray) -> np.ndarray:
    """In days, from midnight UTC. The hour is counted apart, since ISO 8601 parsers take neither pm nor 24:00."""
    hour, rest, half, zone = (parts.field(name) for name in ("hour", "rest", "half", "zone"))
    hours = pc.utf8_lpad(hour, 1, "0").cast(pa.int64()).to_numpy()
    hours = np.where(matches(half, "m"), hours % 12 + 12 * matches(half, "p"), hours)
    past = pc.binary_join_element_wise("1970-01-01T00", rest, pc.utf8_lpad(zone, 1, "Z"), "").dictionary_encode()
    return hours / 24 + _days(np.array(past.dictionary), "ISO8601")[past.indices.to_numpy()]
