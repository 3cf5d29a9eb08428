"""Keys under which the spellings of one name, or of one value, are equal."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from statistics import fmean

GAPS = {"", "?", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "#div/0!", "#value!", "#ref!", "#num!"}
_TRUTHS = {"true": "1", "false": "0"}
_WHOLE = re.compile(r"\+?(-?)0*(\d+|\d{1,3}(?:[, ]\d{3})+)(?:\.0+|,00?)?")
_PUNCTUATION = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "–": "-", "—": "-", "−": "-"})
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad"))
_PLACE = re.compile("countr(y|ies)|region|continent|^nation")


def _fold(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PUNCTUATION | _INVISIBLE)
    return " ".join(text.split()).casefold()


@lru_cache(maxsize=8192)
def name_key(name: str) -> str:
    """`Hours per week`, `hours_per_week` and `HoursPerWeek ` name one column."""
    return re.sub("[ _-]", "", _fold(name)) or name.strip()


def value_key(text: str) -> str:
    """`Male`, `MALE ` and `male.` are one value, as are `1`, `1.0` and `TRUE`. A gap is the empty key."""
    key = _fold(text).rstrip("\0").removesuffix(".")
    if whole := _WHOLE.fullmatch(key):
        return whole[1] + re.sub("[, ]", "", whole[2])
    return "" if key in GAPS else _TRUTHS.get(key, key)


def na_is_a_value(column: str, keys: Iterable[str]) -> bool:
    """`NA` is Namibia or North America among places and other two-letter codes, and elsewhere a gap."""
    codes = [len(key) == 2 and key.isalpha() for key in keys if key not in ("", "na", "no")]
    return bool(codes) and (fmean(codes) > 0.5 or bool(_PLACE.search(name_key(column))))


def natural(text: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key that puts `site 2` before `site 10`."""
    parts = re.split("([0-9]+)", text.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(parts)], text


def commonest(spellings: Mapping[tuple[str, str], int]) -> dict[str, str]:
    """From counts by (key, spelling), each key's most used spelling, with the keys in natural order."""
    ranked = sorted(spellings, key=lambda pair: (natural(pair[0]), -spellings[pair], pair[1]))
    best: dict[str, str] = {}
    for key, spelling in ranked:
        best.setdefault(key, spelling)
    return best


def listing(items: Iterable[object], most: int = 5) -> str:
    """`'a', 'b' and 7 more`, for a message."""
    quoted = [repr(item if len(item) <= 60 else f"{item[:57]}...") for item in map(str, items)]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def class_name(value: object) -> str:
    """A label's value as a file of predictions has it: 1.0 is `1`."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
