"""Putting a column's categories in the order that `data.ordered` gives, or in that of their numbers."""

import math
import re
from dataclasses import replace

from afed_lightning.data.columns.encoding import Categorical
from afed_lightning.data.spelling import counted, listing, value_key
from afed_lightning.errors import InputError

#: A dash is a minus sign only at the start, or after a bracket, a comparison, a comma, another dash or `to`.
_SIGN = r"(?:^|(?<=[(\[<>=≤≥,-])|(?<=[<>=≤≥,-] )|(?<= to ))-"
_NUMBER = re.compile(rf"({_SIGN})?[$€£]?(\d+(?:[.,]\d+)*)\+? ?(k\b|week|month|year)?")
_THOUSANDS = re.compile(r",(?=\d{3}\b)|\.(?=\d{3}\.)|(?<=\.\d{3})\.")
_SCALES = {"k": 1000, "week": 7, "month": 30.4375, "year": 365.25}
_BELOW = re.compile(r"[<≤]\D*\d|-inf|\b(under|below|less|fewer|up to|younger|at most|lower)\b")
_ABOVE = re.compile(r"[>≥+]|\b(over|above|more|greater|older|at least|higher|plus|up|inf)\b")


def band(key: str) -> tuple[float, float] | None:
    """The two ends of `<20%`, `20%-<30%`, `43`, `45-54` or `65+`. None for a value with no number."""
    if not (parts := _NUMBER.findall(key)):
        return None
    ends = []
    for sign, digits, suffix in parts[:2]:
        number = float(".".join(re.split("[.,]", _THOUSANDS.sub("", sign + digits))[:2]))
        # In `10-20k` and `1-3 years`, the last suffix is also the first number's.
        ends.append(number * _SCALES.get(suffix or (parts[-1][2] if number < 1000 else ""), 1))
    if len(ends) == 2:
        return ends[0], ends[1]
    if _BELOW.search(key) and not re.search(r"\b(not?) less\b", key):
        return -math.inf, ends[0]
    return ends[0], math.inf if _ABOVE.search(key) else ends[0]


def in_order(column: Categorical, listed: list[str], warnings: list[str]) -> Categorical:
    """With the categories that have a place in the order first. An empty list orders bands and numbers."""
    name, keys = column.name, [value_key(value) for value in listed]
    if len(set(keys) - {""}) < len(keys):
        raise InputError(f"data.ordered lists a value of {name!r} twice, or an empty one.")
    if not listed:
        keys = sorted(filter(band, column.categories), key=lambda key: band(key) or ())
    if not set(keys) & set(column.categories):
        fix = "List these" if listed else "It has no bands or numbers, so list its values"
        raise InputError(
            f"data.ordered cannot order {name!r}, which has {listing(column.categories, 10)}. {fix} in their order."
        )
    assert column.counts is not None
    *named, rare, missing = column.counts
    if rest := [key for key in column.categories if key not in keys]:
        warnings.append(
            f"{name!r} has values with no place in data.ordered, which are left unordered: {listing(rest)}."
        )
    if rare and not listed:
        warnings.append(
            f"{name!r} has values too rare to be named, in {counted(rare, 'training row')}. They have no place in its "
            "order, unless data.ordered lists all values."
        )
    rows = dict(zip(column.categories, named, strict=True))
    counts = [*(rows.get(key, 0) for key in keys + rest), rare, missing]
    return replace(column, categories=keys + rest, counts=counts, ordered=len(keys))
