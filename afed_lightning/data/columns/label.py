"""Which of the label's values counts as selected."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from afed_lightning.data.census import Census
from afed_lightning.data.spelling import commonest, listing, value_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError, nearest

MISSING = -1
_ANSWERS = dict.fromkeys(("yes", "y", "t"), "1") | dict.fromkeys(("no", "n", "f"), "0") | {"na": ""}
_PAIRS = (("0", "1"), ("-1", "1"), ("negative", "positive"), ("neg", "pos"))
_MOST_VALUES = 1000


def _key(key: str) -> str:
    """In a label, `yes` is one more spelling of 1."""
    return _ANSWERS.get(key, key)


@dataclass(frozen=True)
class Label:
    column: str
    #: Negative, then positive, as the user writes them.
    classes: list[Any]
    #: For each class, the keys of the values that belong to it.
    keys: list[list[str]]

    def read(self, column: Column) -> np.ndarray:
        """0 or 1 for each row, or `MISSING`."""
        index = {"": MISSING} | {key: number for number, keys in enumerate(self.keys) for key in keys}
        new = [column.text[i].as_py() for i, key in enumerate(column.keys) if _key(key) not in index]
        if new and len(self.keys[0]) == 1:
            raise InputError(
                f"The label {self.column!r} has {listing(new)}, but the model knows {listing(self.classes)}."
            )
        return column.lookup(lambda key: index.get(_key(key), 0))


def settle_label(name: str, column: Column, speaks: np.ndarray, census: Census, positive: str | None) -> Label:
    if len(column.distinct) > _MOST_VALUES:
        raise InputError(f"The label {name!r} has over {_MOST_VALUES:,} values. It must be a yes or a no.")
    spellings: Counter[tuple[str, str]] = Counter()
    for (key, text), count in census.total(column.spellings(speaks)).items():
        if _key(key):
            spellings[_key(key), text] += count
    values = commonest(spellings)
    shown = listing(values.values())
    if len(values) < 2:
        found = f"only one value, {shown}" if values else "no values"
        raise InputError(f"The label {name!r} has {found}, so there is nothing to learn.")

    chosen = _obvious_positive(list(values)) if positive is None else _key(value_key(positive))
    if chosen is None:
        raise InputError(f"The label {name!r} has the values {shown}. Set data.positive to the one that is selected.")
    if chosen not in values:
        hint = nearest(str(positive), values.values())
        raise InputError(f"data.positive is {positive!r}, but the label {name!r} has {shown}.{hint}")
    others = [key for key in values if key != chosen]
    if len(others) > 1:
        return Label(name, [f"not {values[chosen]}", values[chosen]], [others, [chosen]])
    return Label(name, _typed(values[others[0]], values[chosen]), [others, [chosen]])


def _obvious_positive(keys: list[str]) -> str | None:
    if len(keys) == 2:
        for one, other in (keys, keys[::-1]):
            if (one, other) in _PAIRS or (one.startswith("<") and other.startswith(">")):
                return other
    return None


def _typed(*texts: str) -> list[Any]:
    """The values as pandas would read them, so that predictions compare equal to the user's column."""
    if all(text.lower() in ("true", "false") for text in texts):
        return [text.lower() == "true" for text in texts]
    if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", text) for text in texts):
        return [float(text) if "." in text else int(text) for text in texts]
    return list(texts)
