"""From the label's values to classes: selected or not, or one class for each value."""

import operator
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from afed_lightning.data import requests
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import with_notation
from afed_lightning.data.columns.groups import continuous
from afed_lightning.data.columns.quantities import infer_quantity
from afed_lightning.data.columns.values import common_values, count_hashes, count_values
from afed_lightning.data.spelling import commonest, counted, listing, name_key, natural, value_key
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError, nearest
from afed_lightning.federation.arguments import ColumnName

MISSING = -1
_ANSWERS = dict.fromkeys(("yes", "y", "t"), "1") | dict.fromkeys(("no", "n", "f"), "0")
_PAIRS = (("0", "1"), ("-1", "1"), ("negative", "positive"), ("neg", "pos"))
_MOST_VALUES, _MOST_CLASSES = 1000, 100
_COMPARISON = re.compile(r"\s*(<=|>=|<|>|≤|≥)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*")
#: Each sign's test, and the sign of the opposite.
_SIGNS = {">": (operator.gt, "<="), ">=": (operator.ge, "<"), "<": (operator.lt, ">="), "<=": (operator.le, ">")}


class Role(NamedTuple):
    """How messages speak of a column that is read as a label. An audit reads its predictions so too."""

    noun: str = "label"
    key: str = "data.positive"
    flag: str = "--data.positive"
    consequence: str = "nothing to learn"


LABEL = Role()


def _key(key: str, answers: bool) -> str:
    """A value's key as a label: `NA` is a gap, and under `answers`, `yes` is 1."""
    return "" if key == "na" else _ANSWERS.get(key, key) if answers else key


@dataclass(frozen=True)
class Label:
    """Which class each value of a column belongs to."""

    column: ColumnName
    #: As the user writes them. Of two, the second is the one that is selected.
    classes: list[str | float | bool]
    #: For each class, the keys of the values that belong to it.
    keys: list[list[str]]
    #: What becomes of any other value.
    others: Literal["refused", "negative", "missing"] = "refused"
    #: Whether `yes`, `Y` and `T` are spellings of 1, and their opposites of 0.
    answers: bool = True
    #: For a label of numbers, the sign and the bound of those that are positive.
    comparison: list[Any] | None = None
    notation: Notation | None = None

    def __post_init__(self) -> None:
        sign, bound = self.comparison or (">", 0)
        compares = sign in tuple(_SIGNS) and isinstance(bound, int | float)
        if not (compares and 2 <= len(self.keys) == len(self.classes) <= _MOST_CLASSES):
            raise ValueError("a label's classes, keys and comparison do not fit together")

    def read(self, column: Column) -> np.ndarray:
        """Each row's index into `classes`, or `MISSING`."""
        index = {"": MISSING} | {key: number for number, keys in enumerate(self.keys) for key in keys}
        new = [i for i, key in enumerate(column.keys) if _key(key, self.answers) not in index]
        # Under privacy one odd row may not end the job, since that would show that it is there.
        if new and self.others == "refused" and not column.table.isolated:
            shown = listing(column.text.take(new).to_pylist())
            raise InputError(f"The label {self.column!r} has {shown}, but the model knows {listing(self.classes)}.")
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


def is_comparison(positive: str | list[str] | None) -> bool:
    """Whether `data.positive` is written like `>0`."""
    return isinstance(positive, str) and bool(_COMPARISON.fullmatch(positive))


def infer_label(context: SchemaContext, *, many: bool = False, role: Role = LABEL) -> Label:
    """The classes of `data.label`. Sites that write it in different ways are refused.

    Args:
        context: Its `data.positive` says which values are selected.
        many: Whether a label of over two values and no `data.positive` has a class for each, or is refused.
        role: The words for messages.
    """
    name, positive = str(context.data.label), context.data.positive
    title = f"The {role.noun} {name!r}"
    if isinstance(positive, str) and (label := _compared(context, name, positive)):
        return label
    hashed = count_hashes(context, [name], training=False)[name]
    if hashed.distinct > _MOST_VALUES:
        raise InputError(
            f"{title} has over {_MOST_VALUES:,} values. It must name a class, "
            f"or be a number with a comparison, as in {role.flag} '>=10'."
        )
    texts = common_values(context, {name: hashed}, training=False)[name]
    unnamed = max(hashed.filled - texts.total(), 0)
    answers = _are_answers({value_key(text) for text in texts} - {"na"}, context.data.format_1)
    spellings = {(key, text): count for text, count in texts.items() if (key := _key(value_key(text), answers))}
    values = commonest(spellings)
    shown = listing(values.values()) + (f", and rarer ones in {counted(unnamed, 'row')}" if unnamed else "")
    if len(values) < 2:
        only = f"only one value, {shown}" if values else "no values"
        raise InputError(f"{title} has {only}, so there is {role.consequence}.{context.hidden_by_noise}")

    chosen = [] if positive is None else _chosen(context, role, positive, values, answers)
    if (len(values) > 2 or (unnamed and chosen)) and not (context.private or context.data.as_format):
        _check_sites_agree(context, role, values, chosen, answers)
    if not chosen and (obvious := _obvious_positive(list(values))) and not unnamed:
        chosen = [obvious]
    if not chosen:
        rows = {key: sum(count for (other, _), count in spellings.items() if other == key) for key in values}
        doubt = _doubt_about_classes(context, role, rows) if many and len(values) > 2 else ""
        if doubt is None:
            return _classes(context, role, values, rows, unnamed)
        raise InputError(
            f"{title} has the values {shown}. Set {role.key} to the one that is selected, "
            f"to several, or to a comparison such as '>0'. {doubt}".strip()
        )
    rest = [key for key in values if key not in chosen]
    if not rest:
        raise InputError(f"{role.key} takes every value of the {role.noun} {name!r}, so there is {role.consequence}.")
    selected = " or ".join(values[key] for key in chosen)
    if len(rest) > 1 or unnamed:
        return Label(name, [f"not {selected}", selected], [rest, chosen], "negative", answers)
    others: Literal["refused", "missing"] = "missing" if context.private else "refused"
    return Label(name, _typed(values[rest[0]], selected), [rest, chosen], others, answers)


def places_among(column: Column, keys: list[str], answers: bool) -> np.ndarray:
    """For each distinct cell of a label, the place of its key among `keys`: their number for another, -1 for a gap."""
    index = {key: place for place, key in enumerate(keys)} | {"": MISSING}
    return np.array([index.get(_key(key, answers), len(keys)) for key in column.keys], np.int64)


def _check_sites_agree(
    context: SchemaContext, role: Role, values: dict[str, str], chosen: list[str], answers: bool
) -> None:
    """Refuse a site that has its own words for the label, which would be read as negative or as further classes."""
    name, usual = str(context.data.label), _usual_values(context, list(values), chosen, answers)
    if not usual or (usual >= values.keys() and len(values) > 2):
        return
    sites = context.request(requests.FIND_OTHER_LABELS, column=name, keys=sorted(usual), answers=answers)["sites"]
    if not sites:
        return
    refused = [site for site, share in sites.items() if share == "all" or not chosen]
    # A real site shows its values itself.
    odd = f", {listing(values[key] for key in values if key not in usual)}," if context.transport.simulated else ""
    problem = (
        f"At {listing(sorted(refused or sites, key=natural))} the {role.noun} {name!r} has other values{odd} than "
        f"the usual {listing(values[key] for key in values if key in usual)}."
    )
    fix = f"Write it in one way at every site, or list every value that is selected in {role.key}."
    if refused:
        classes = "" if chosen else " If each value is a class, name the column in data.categorical."
        raise InputError(f"{problem} {fix}{classes}")
    selected = listing(values[key] for key in chosen)
    context.warnings.append(f"{problem} Only {selected} counts as selected there too. Is that right? If not: {fix}")


def _usual_values(context: SchemaContext, keys: list[str], chosen: list[str], answers: bool) -> set[str]:
    """The values in which most sites write the label, judged by which occur together. Empty if that cannot be told."""
    if len(keys) > (_MOST_CLASSES if chosen else 4) or (not chosen and _declared(context)):
        return set()
    response = context.request(requests.PAIR_LABELS, column=context.data.label, keys=keys, answers=answers)
    together, varied = response["together"], response["varied"].any()
    sites = {(keys[i], keys[j]): together[i, j] for i, j in np.argwhere(np.triu(together, 1))}
    # The commonest pair comes last. Of equally common ones, an obvious pair such as yes and no does.
    pairs = sorted(sites, key=lambda pair: (sites[pair], bool(_obvious_positive([_key(key, True) for key in pair]))))
    if not chosen:
        # Real classes meet: some site has three of them, or each two are together at some site.
        return set(pairs[-1]) if not varied and 2 <= len(pairs) < len(keys) else set()
    usual: set[str] = set()
    for key in chosen:
        beside = [pair for pair in pairs if key in pair]
        # If every site has two values, only the commonest partner of a selected one is usual.
        usual.update(*(beside if varied else beside[-1:]))
    return usual | set(chosen) if usual else usual


def _declared(context: SchemaContext) -> bool:
    return name_key(str(context.data.label)) in map(name_key, context.data.categorical)


def _doubt_about_classes(context: SchemaContext, role: Role, rows: dict[str, int]) -> str | None:
    """Why these values, given with their rows, may not each be a class."""
    data, (_, second, third, *_) = context.data, sorted(rows.values(), reverse=True)
    if context.private:
        return "privacy.epsilon covers two classes only."
    if len(rows) > _MOST_CLASSES:
        return f"A model has at most {_MOST_CLASSES} classes."
    if _declared(context):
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
    return f"It looks like {looks}. If each value is a class, name the {role.noun} in data.categorical."


def _classes(context: SchemaContext, role: Role, values: dict[str, str], rows: dict[str, int], unnamed: int) -> Label:
    name, typed = str(context.data.label), dict(zip(values, _typed(*values.values()), strict=True))
    keys = list(values) if isinstance(next(iter(typed.values())), str) else sorted(values, key=typed.__getitem__)
    commonest_two = sorted(rows, key=rows.__getitem__)[-2:]
    yes_and_no = _obvious_positive([_key(key, True) for key in commonest_two]) and not all(map(str.isdigit, keys))
    if yes_and_no or sum(rows[key] for key in commonest_two) > 0.9 * sum(rows.values()):
        context.warnings.append(
            f"The {role.noun} {name!r} is taken as {len(keys)} classes: {listing(typed[key] for key in keys)}. "
            f"If it is a yes or a no, set {role.key}."
        )
    if unnamed:
        context.warnings.append(f"{name!r} has values too rare to be named. They count as no {role.noun}.")
    classes = [typed[key] for key in keys]
    return Label(name, classes, [[key] for key in keys], "missing" if unnamed else "refused", answers=False)


def _compared(context: SchemaContext, name: str, positive: str) -> Label | None:
    """The label that a comparison gives, unless it is a value that the column really has."""
    match = _COMPARISON.fullmatch(positive)
    if not match or count_values(context, {name: [positive.strip()]}, training=False)[name]:
        return None
    quantity = infer_quantity(context, name)
    if quantity is None or quantity.notation.type != "number":
        return None
    sign, bound = match[1].replace("≤", "<=").replace("≥", ">="), match[2]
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
    context: SchemaContext, role: Role, positive: str | list[str], values: dict[str, str], answers: bool
) -> list[str]:
    def key_of(value: str) -> str:
        return _key(value_key(value), answers)

    if isinstance(positive, str):
        positive = [positive] if key_of(positive) in values else [*map(str.strip, positive.strip("[]").split(","))]
    absent = [value for value in positive if key_of(value) not in values]
    if absent:
        hint = nearest(absent[0], values.values())
        if absent[0].startswith(tuple("<>≤≥")):
            hint += " A comparison takes a plain number, as in '>=2500.5'."
        title = f"the {role.noun} {context.data.label!r}"
        problem = f"{role.key} has {listing(absent)}, but {title} has {listing(values.values())}.{hint}"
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
