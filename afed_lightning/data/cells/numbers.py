"""Numbers as people write them: `1,234.5`, `1.234,5`, `€ 12`, `(40)`, `7%`, `3+`.

Some cells can be read in two ways, as `1,234` and the date `03/04/2020` can. `Readings` keeps both until it is decided.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afed_lightning.data.table import Column
from afed_lightning.errors import InputError

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|\b(?:EUR|USD|GBP|CHF|CAD|AUD|JPY|CNY|INR|SEK|NOK|DKK|PLN|BRL|kr)\b|zł"
_TIDYING = (
    (r"^'|^=\"|\"$", ""),
    (r"[−–]", "-"),
    (rf"\pZ*(?:{_CURRENCY}|%)\pZ*", ""),
    (r"[\pZ'’](\d{3})", r"\1"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    (r"(\d)\+$", r"\1"),
    (r"(?i)^true$", "1"),
    (r"(?i)^false$", "0"),
)
#: Most cells, which need no tidying; and those of them whose point could also separate thousands.
_PLAIN = r"^[+-]?\d*\.?\d+$"
_LIKE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_BLANK = r"(?i)^(|\?|[-–—.]+|#?n[/.]?a\.?|<na>|na[nt]|null|none|missing|unknown|\\n|[+-]?inf(inity)?|#.*[!?])$"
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
        table, here = self.column.table, self._witnesses()
        common = (here > 1) & (here >= self._by_file(self.ambiguous)[:, None] / 10)
        if np.array_equal(common, here > 0):
            return common
        others = [name for name in table.names.values() if name != self.column.name][:_COLUMNS_CONSULTED]
        elsewhere = sum((self.reader(table[name])._witnesses() for name in others), np.zeros_like(here))
        return common | (elsewhere > elsewhere[:, ::-1] + 1)


def _pattern(mark: str, separator: str) -> str:
    # Groups of two are the Indian way: 12,34,567.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{separator}]\d{{2,3}})*[{separator}]\d{{3}}"
    return rf"^[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _read(text: pa.Array, mark: str, separator: str) -> np.ndarray:
    fits = matches(text, _pattern(mark, separator))
    values = np.full(len(text), np.nan)
    plain = pc.replace_substring(pc.replace_substring(text.filter(pa.array(fits)), separator, ""), mark, ".")
    values[fits] = plain.cast(pa.float64()).to_numpy()
    return values


def _finite(values: np.ndarray) -> np.ndarray:
    # The bound keeps sums of squares finite, and is far above any measurement.
    return np.where(np.abs(values) < 1e100, values, np.nan)


def read_numbers(column: Column) -> Readings:
    """With a decimal point, and with a decimal comma. A `%` is dropped; see `percentages`."""
    if column.distinct.type == pa.float64():
        values = _finite(column.distinct.to_numpy(zero_copy_only=False))
        return Readings(column, values, values, read_numbers)
    text, plain = column.text, matches(column.text, _PLAIN)
    point, comma = np.full((2, len(text)), np.nan)
    digits = text.filter(plain)
    point[plain] = digits.cast(pa.float64()).to_numpy()
    comma[plain] = np.where(pc.find_substring(digits, ".").to_numpy() < 0, point[plain], np.nan)
    grouped = matches(digits, _LIKE_THOUSANDS)
    comma[np.flatnonzero(plain)[grouped]] = np.round(1000 * point[plain][grouped])
    if not plain.all():
        tidied = pc.utf8_normalize(text.filter(~plain), "NFKC")
        for pattern, replacement in _TIDYING:
            tidied = pc.replace_substring_regex(tidied, pattern, replacement)
        point[~plain], comma[~plain] = _read(tidied, ".", ","), _read(tidied, ",", ".")
    return Readings(column, _finite(point), _finite(comma), read_numbers)


def percentages(column: Column) -> np.ndarray:
    """Which rows carry a `%`."""
    if column.distinct.type == pa.float64():
        return np.zeros(len(column.codes), bool)
    return pc.match_substring(column.text, "%").to_numpy(zero_copy_only=False)[column.codes]


def blanks(column: Column) -> np.ndarray:
    """Which distinct cells are a way to say that a number or a date is missing."""
    return matches(column.text, _BLANK)
