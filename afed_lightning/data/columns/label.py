"""From the label's values to classes: selected or not, or one class for each value."""

import operator
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import with_notation
from afed_lightning.data.columns.groups import continuous
from afed_lightning.data.columns.quantities import infer_quantity
from afed_lightning.data.columns.values import common_values, count_hashes, count_values
from afed_lightning.data.spelling import commonest, counted, listing, name_key, value_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError, nearest

MISSING = -1
_ANSWERS = dict.fromkeys(("yes", "y", "t"), "1") | dict.fromkeys(("no", "n", "f"), "0")
_PAIRS = (("0", "1"), ("-1", "1"), ("negative", "positive"), ("neg", "pos"))
_MOST_VALUES, _MOST_CLASSES = 1000, 100
_COMPARISON = re.compile(r"\s*(<=|>=|<|>|≤|≥)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*")
#: Each sign's test, and the sign of the opposite.
_SIGNS = {">": (operator.gt, "<="), ">=": (operator.ge, "<"), "<": (operator.lt, ">="), "<=": (operator.le, ">")}


def _key(key: str, answers: bool) -> str:
    return "" if key == "na" else _ANSWERS.get(key, key) if answers else key


@dataclass(frozen=True)
class Label:
    column: str
    #: As the user writes them. Of two, the second is the one that is selected.
    classes: list[Any]
    #: For each class, the keys of the values that belong to it.
    keys: list[list[str]]
    #: What becomes of any other value.
    others: Literal["refused", "negative", "missing"] = "refused"
    #: Whether `yes`, `Y` and `T` are spellings of 1, and their opposites of 0.
    answers: bool = True
    #: For a label of numbers, the sign and the bound of those that are positive.
    comparison: list[Any] | None = None
    notation: Notation | None = None

    def read(self, column: Column) -> np.ndarray:
        """Each row's index into `classes`, or `MISSING`."""
        index = {"": MISSING} | {key: number for number, keys in enumerate(self.keys) for key in keys}
        new = [i for i, key in enumerate(column.keys) if _key(key, self.answers) not in index]
        if new and self.others == "refused":
            found = listing(column.text.take(new).to_pylist())
            raise InputError(f"The label {self.column!r} has {found}, but the model knows {listing(self.classes)}.")
        other = 0 if self.others == "negative" else MISSING
        label = column.lookup(lambda key: index.get(_key(key, self.answers), other))
        if self.comparison and self.notation:
            values, (sign, bound) = self.notation.read(column), self.comparison
            return np.where(np.isnan(values), label, _SIGNS[sign][0](values, bound))
        return label

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Label":
        in_format_1: dict[str, Any] = {"others": "refused" if len(stored["keys"][0]) == 1 else "negative"}
        return cls(**in_format_1 | with_notation(stored))


def infer_label(context: SchemaContext, *, many: bool = False) -> Label:
    """With two classes. Under `many`, a label of more values and no `data.positive` has a class for each."""
    name, positive = str(context.data.label), context.data.positive
    if isinstance(positive, str) and (label := _compared(context, name, positive)):
        return label
    hashed = count_hashes(context, [name], training=False)[name]
    if hashed.distinct > _MOST_VALUES:
        raise InputError(
            f"The label {name!r} has over {_MOST_VALUES:,} values. It must name a class, "
            "or be a number with a comparison, as in --data.positive '>=10'."
        )
    found = common_values(context, {name: hashed}, training=False)[name]
    unnamed = max(hashed.filled - found.total(), 0)
    answers = _are_answers({value_key(text) for text in found} - {"na"}, context.data.format_1)
    spellings = {(key, text): count for text, count in found.items() if (key := _key(value_key(text), answers))}
    values = commonest(spellings)
    shown = listing(values.values()) + (f", and rarer ones in {counted(unnamed, 'row')}" if unnamed else "")
    if len(values) < 2:
        found_only = f"only one value, {shown}" if values else "no values"
        raise InputError(f"The label {name!r} has {found_only}, so there is nothing to learn.{context.hidden_by_noise}")

    if positive is not None:
        chosen = _chosen(context, name, positive, values, answers)
    elif (obvious := _obvious_positive(list(values))) and not unnamed:
        chosen = [obvious]
    else:
        rows = {key: sum(count for (own, _), count in spellings.items() if own == key) for key in values}
        doubt = _doubt_about_classes(context, rows) if many and len(values) > 2 else ""
        if doubt is None:
            return _classes(context, values, rows, unnamed)
        raise InputError(
            f"The label {name!r} has the values {shown}. Set data.positive to the one that is selected, "
            f"to several, or to a comparison such as '>0'. {doubt}".strip()
        )
    rest = [key for key in values if key not in chosen]
    if not rest:
        raise InputError(f"data.positive takes every value of the label {name!r}, so there is nothing to learn.")
    selected = " or ".join(values[key] for key in chosen)
    if len(rest) > 1 or unnamed:
        return Label(name, [f"not {selected}", selected], [rest, chosen], "negative", answers)
    # Under privacy one odd row may not end the job, since that would show that it is there.
    others: Literal["refused", "missing"] = "missing" if context.private else "refused"
    return Label(name, _typed(values[rest[0]], selected), [rest, chosen], others, answers)


def _doubt_about_classes(context: SchemaContext, rows: dict[str, int]) -> str | None:
    """Why these values, given with their rows, may not each be a class."""
    data, (_, second, third, *_) = context.data, sorted(rows.values(), reverse=True)
    if context.private:
        return "privacy.epsilon covers two classes only."
    if len(rows) > _MOST_CLASSES:
        return f"A model has at most {_MOST_CLASSES} classes."
    if name_key(str(data.label)) in map(name_key, data.categorical):
        return None
    merged = {_key(key, True) for key in rows}
    respelt = merged >= {"0", "1"} and len(merged) < len(rows) and not all(len(k) == 1 and k.isalpha() for k in rows)
    blank = len(rows.keys() - {"-", "unknown", "missing"}) < 3
    if respelt or blank or third < second / (2 if third < data.min_count else 20):
        looks = "two classes and some stray cells"
    elif continuous(list(rows)) or len(rows) > sum(rows.values()) / 2:
        looks = "a measurement"
    else:
        return None
    return f"It looks like {looks}. If each value is a class, name the label in data.categorical."


def _classes(context: SchemaContext, values: dict[str, str], rows: dict[str, int], unnamed: int) -> Label:
    name, typed = str(context.data.label), dict(zip(values, _typed(*values.values()), strict=True))
    keys = list(values) if isinstance(next(iter(typed.values())), str) else sorted(values, key=typed.__getitem__)
    commonest_two = sorted(rows, key=rows.__getitem__)[-2:]
    yes_and_no = _obvious_positive([_key(key, True) for key in commonest_two]) and not all(map(str.isdigit, keys))
    if yes_and_no or sum(rows[key] for key in commonest_two) > 0.9 * sum(rows.values()):
        context.warnings.append(
            f"The label {name!r} is taken as {len(keys)} classes: {listing(typed[key] for key in keys)}. "
            "If it is a yes or a no, set data.positive."
        )
    if unnamed:
        context.warnings.append(f"{name!r} has values too rare to be named. They count as no label.")
    classes = [typed[key] for key in keys]
    return Label(name, classes, [[key] for key in keys], "missing" if unnamed else "refused", answers=False)


def _compared(context: SchemaContext, name: str, positive: str) -> Label | None:
    """The label that a comparison gives, unless it is a value that the column really has."""
    found = _COMPARISON.fullmatch(positive)
    if not found or count_values(context, {name: [positive.strip()]}, training=False)[name]:
        return None
    quantity = infer_quantity(context, name)
    if quantity is None or quantity.notation.type != "number":
        return None
    sign, bound = found[1].replace("≤", "<=").replace("≥", ">="), found[2]
    classes = [_SIGNS[sign][1] + bound, sign + bound]
    keys = [[value_key(text)] for text in classes]
    return Label(name, classes, keys, "missing", False, [sign, float(bound)], quantity.up_to(abs(float(bound))))


def _are_answers(keys: Collection[str], format_1: bool) -> bool:
    """Whether the column is two-valued however it is spelt. N, V and F are three classes, and so are T, F and N."""
    merged = {_key(key, True) for key in keys}
    if format_1 and len(merged) == len(keys):
        return True
    letters = set(keys) & set("yntf")
    return merged <= {"0", "1"} and (len(letters) == 4 or not (letters >= set("nf") or letters >= set("yt")))


def _chosen(
    context: SchemaContext, name: str, positive: str | list[str], values: dict[str, str], answers: bool
) -> list[str]:
    def key_of(value: str) -> str:
        return _key(value_key(value), answers)

    if isinstance(positive, str):
        positive = [positive] if key_of(positive) in values else [*map(str.strip, positive.strip("[]").split(","))]
    absent = [value for value in positive if key_of(value) not in values]
    if absent:
        compares = absent[0].startswith(tuple("<>≤≥"))
        hint = nearest(absent[0], values.values()) + " A comparison takes a plain number, as in '>=2500.5'." * compares
        problem = f"data.positive has {listing(absent)}, but the label {name!r} has {listing(values.values())}.{hint}"
        if len(absent) == len(positive):
            raise InputError(problem + context.hidden_by_noise)
        context.warnings.append(problem)
        values |= {key_of(value): value for value in absent if key_of(value)}
    return [key for key in values if key in map(key_of, positive)]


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
