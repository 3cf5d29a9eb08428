"""How settings and figures are put into words, the same in the terminal, the report and file names."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

GAPS = {"dp": "demographic parity gap", "eo": "equal opportunity gap", "eodds": "equalised odds gap"}
MISSING = "–"


def plain(value: Any) -> str:
    """A setting's value as it would be typed. Of an absolute path only the name is kept."""
    if isinstance(value, list):
        return " + ".join(map(plain, value)) or "none"
    if isinstance(value, bool) or value is None:
        return "null" if value is None else str(value).lower()
    if isinstance(value, float):
        return f"{value:.10g}"
    return PurePath(value).name if isinstance(value, str) and PurePath(value).is_absolute() else str(value)


def describe(keys: Mapping[str, Any]) -> str:
    """`lam 0.5, partition.alpha 0.1`."""
    return ", ".join(f"{key.removeprefix('method.')} {plain(value)}" for key, value in keys.items())


def percent(share: float | None) -> str:
    return f"{share:.1%}" if defined(share) else MISSING


def decimal(gap: float | None) -> str:
    return f"{gap:.3f}" if defined(gap) else MISSING


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def defined(number: float | None) -> bool:
    return number is not None and not math.isnan(number)


def slug(text: str) -> str:
    """Text made safe as one part of a file name on any system."""
    words = "".join(letter if letter.isalnum() or letter in "._" else " " for letter in text.lower()).split()
    return "-".join(filter(None, (word.strip(".") for word in words))).encode()[:120].decode(errors="ignore")
