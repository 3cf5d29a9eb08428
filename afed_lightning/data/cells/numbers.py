"""Numbers as people write them: `1,234.5`, `1.234,5`, `€ 12`, `(40)`, `7%`, `3+`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from afed_lightning.data.cells.readings import Readings
from afed_lightning.data.table import Column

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
