"""From the sensitive columns to one group a row, and from the control column to one stratum."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from afed_lightning.data import limits, requests
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.context import MOST_VALUES, SchemaContext, denoised
from afed_lightning.data.columns.encoding import with_notation
from afed_lightning.data.columns.quantities import describe, infer_quantities
from afed_lightning.data.columns.sketch import sketched
from afed_lightning.data.columns.values import common_values, count_hashes
from afed_lightning.data.spelling import commonest, counted, listing, na_is_a_value, name_key, value_key
from afed_lightning.data.table import Column, Table
from afed_lightning.errors import InputError, nearest
from afed_lightning.federation.arguments import ColumnName

T = TypeVar("T")

_GAP, _NEW = -1, -2
#: Under `data.separate` no gap is taken between intersections, so there may be more of them.
_MOST_SEPARATE = 512


@dataclass(frozen=True)
class Attribute:
    """A sensitive or control column, divided into named parts: by its values, or at cut points."""

    column: ColumnName
    parts: list[str]
    #: The part that each value's key belongs to, and the part that takes all other values.
    members: dict[str, int] = field(default_factory=dict)
    rest: int | None = None
    cuts: list[float] = field(default_factory=list)
    notation: Notation | None = None
    #: The part of each interval between the cuts, if some were merged.
    intervals: list[int] | None = None

    def __post_init__(self) -> None:
        used = {*self.members.values(), *(self.intervals or []), *([] if self.rest is None else [self.rest])}
        cut_right = not self.notation or len(self.intervals or self.parts) == len(self.cuts) + 1
        if not (cut_right and used <= set(range(len(self.parts)))):
            raise ValueError("an attribute's parts do not fit its values or cuts")

    def read(self, column: Column) -> np.ndarray:
        """Each row's index into `parts`: -1 if it has no value, and -2 if it has a new one."""
        if self.notation:
            values = self.notation.read(column)
            interval = np.searchsorted(self.cuts, values, side="right")
            return np.where(np.isnan(values), _GAP, np.take(self.intervals, interval) if self.intervals else interval)
        index = {"": _GAP, "na": _GAP} | self.members
        return column.lookup(lambda key: index.get(key, _NEW if self.rest is None else self.rest))

    def strata(self, table: Table) -> np.ndarray:
        """Each row's index into `parts`. Missing, rare and new values make one more stratum, `len(parts)`."""
        parts = self.read(table[self.column])
        return np.where(parts < 0, len(self.parts), parts)


class Division(NamedTuple):
    """How one sensitive column divides the groups."""

    column: str
    parts: list[str]
    #: For each group, an index into `parts`, or -1 if its rows lack this attribute.
    part_of_group: np.ndarray


@dataclass(frozen=True)
class Grouping:
    """The groups, which are intersections of the sensitive columns' parts."""

    attributes: list[Attribute]
    #: For each group, its part of each attribute. Only intersections that have rows are groups.
    intersections: list[list[int]]
    #: Whether each attribute has a gap of its own. A group may then lack some attributes, as part -1.
    separate: bool = False

    def __post_init__(self) -> None:
        for parts in self.intersections:
            if not all(_GAP <= part < len(a.parts) for a, part in zip(self.attributes, parts, strict=True)):
                raise ValueError("a group has a part that its attribute lacks")

    @property
    def names(self) -> list[str]:
        return [
            " & ".join(
                f"no {attribute.column}" if part == _GAP else attribute.parts[part]
                for attribute, part in zip(self.attributes, parts, strict=True)
            )
            for parts in self.intersections
        ]

    def by_attribute(self) -> list[Division]:
        parts = np.array(self.intersections, np.int64).T
        return [Division(a.column, a.parts, part) for a, part in zip(self.attributes, parts, strict=True)]

    def read(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group, `len(names)` if it has none; and which rows have a value or an intersection that is new."""
        if not self.attributes:
            return np.zeros(len(table), np.int64), np.zeros(len(table), bool)
        parts = self._parts(table)
        cells, index = np.unique(self._cells(parts), return_inverse=True)
        known = {cell: group for group, cell in enumerate(self._cells(np.array(self.intersections).T).tolist())}
        groups = np.array([known.get(cell, len(known)) for cell in cells.tolist()], np.int64)[index]
        return groups, self._is_group(parts) & ((groups == len(known)) | (parts == _NEW).any(axis=0))

    @property
    def shape(self) -> list[int]:
        """Of the table of all possible intersections. Each axis starts with the rows that lack the attribute."""
        return [len(attribute.parts) + 1 for attribute in self.attributes]

    def cells(self, table: Table) -> np.ndarray:
        """Each row's place in that table."""
        return self._cells(self._parts(table))

    def with_rows(self, counts: np.ndarray) -> "Grouping":
        """With the intersections that have rows in that table."""
        parts = np.argwhere(counts.reshape(self.shape)) - 1
        return replace(self, intersections=parts[self._is_group(parts.T)].tolist())

    def _parts(self, table: Table) -> np.ndarray:
        return np.array([attribute.read(table[attribute.column]) for attribute in self.attributes])

    def _cells(self, parts: np.ndarray) -> np.ndarray:
        return np.asarray(np.ravel_multi_index(tuple(np.maximum(parts, _GAP) + 1), self.shape))

    def _is_group(self, parts: np.ndarray) -> np.ndarray:
        return np.asarray((np.any if self.separate else np.all)(parts != _GAP, axis=0))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Grouping":
        attributes = [Attribute(**with_notation(entry)) for entry in stored["attributes"]]
        return cls(attributes, stored["intersections"], stored.get("separate", False))


def infer_groups(context: SchemaContext) -> Grouping:
    """The groups of `data.sensitive`, as `data.cuts` and `data.groups` divide them."""
    data = context.data
    for key, columns in (("groups", data.groups), ("cuts", data.cuts)):
        for name in columns:
            if name_key(name) not in map(name_key, [*data.sensitive, data.control or ""]):
                raise InputError(f"data.{key} names {name!r}, which is not in data.sensitive or data.control.")
    if not data.sensitive:
        return Grouping([], [])
    attributes = _attributes(context, data.sensitive)
    grouping = Grouping([attributes[name] for name in data.sensitive], [], data.separate and len(attributes) > 1)

    where, fix = f"data.sensitive ({listing(data.sensitive)})", "Merge some with data.groups."
    limits.check(math.prod(grouping.shape), MOST_VALUES, "possible intersections", where, fix)
    counts, noise = context.sum(requests.COUNT_GROUPS, grouping=asdict(grouping))
    grouping = grouping.with_rows(denoised(counts, noise))
    names = grouping.names
    limits.check(len(names), _MOST_SEPARATE if grouping.separate else limits.GROUPS, "groups", where, fix)
    if len(names) < 2:
        only = f"only one group, {names[0]!r}" if names else "no groups"
        raise InputError(f"{where} gives {only}. A gap needs at least two.{context.hidden_by_noise}")
    return grouping


def infer_control(context: SchemaContext) -> Attribute | None:
    """The strata of `data.control`."""
    if not (name := context.data.control):
        return None
    control = _attributes(context, [name])[name]
    limits.check(
        len(control.parts), limits.STRATA, "strata", f"data.control ({name!r})", "Merge some with data.groups."
    )
    return control


def _attributes(context: SchemaContext, names: list[str]) -> dict[str, Attribute]:
    cuts = {name: sorted(set(points)) for name in names if (points := _given_for(name, context.data.cuts))}
    return _cut(context, cuts) | _by_values(context, [name for name in names if name not in cuts])


def _given_for(name: str, settings: dict[str, T]) -> T | None:
    return next((value for other, value in settings.items() if name_key(other) == name_key(name)), None)


def _cut(context: SchemaContext, columns: Mapping[str, list[float]]) -> dict[str, Attribute]:
    if not columns:
        return {}
    cells = describe(context, list(columns), training=False)
    for name, cuts in columns.items():
        if cells[name].type() != "number" or not np.isfinite(cuts).all():
            raise InputError(f"data.cuts needs finite cut points and a column of numbers, which {name!r} is not.")
    quantities = infer_quantities(context, {name: ("number", cells[name]) for name in columns}, training=False)
    reach = dict(columns)
    if context.data.format_1:
        sketches = sketched(context, {name: quantity.notation for name, quantity in quantities.items()})
        reach = {name: list(sketch.span) for name, sketch in sketches.items()}

    attributes = {}
    for name, cuts in columns.items():
        between = [f"{low:.10g} ≤ {name} < {high:.10g}" for low, high in pairwise(cuts)]
        parts = [f"{name} < {cuts[0]:.10g}", *between, f"{name} ≥ {cuts[-1]:.10g}"]
        attributes[name] = Attribute(name, parts, cuts=cuts, notation=quantities[name].up_to(np.abs(reach[name]).max()))
        if (merged := _given_for(name, context.data.groups)) and not context.data.format_1:
            keys = {_interval_key(name, part): part for part in parts}
            joined = _merge(context, name, keys, merged, lambda text, name=name: _interval_key(name, text))  # type: ignore[misc]
            attributes[name] = replace(
                attributes[name], parts=joined.parts, intervals=[joined.members[key] for key in keys]
            )
    return attributes


def _interval_key(column: str, text: str) -> str:
    """`25 ≤ age < 60`, `25<=age<60` and `25-60` are one interval, as are `age ≥ 60`, `>=60` and `60+`."""
    text = text.casefold().replace(column.casefold(), "").replace(" ", "").replace("≥", ">=").replace("≤", "<=")
    return re.sub(r"^(.*)\+$", r">=\1", re.sub(r"(?<=\d)[-–]", "<=<", text))


def _by_values(context: SchemaContext, names: list[str]) -> dict[str, Attribute]:
    if not names:
        return {}
    data, columns = context.data, count_hashes(context, names, training=False)
    advice = 'Give cut points, as in --data.cuts "{{{}: [25, 60]}}", or merge values with data.groups.'.format
    titles = {name: f"The {'control' if name == data.control else 'sensitive'} column {name!r}" for name in names}
    for name, hashed in columns.items():
        limits.check(hashed.distinct, limits.CATEGORIES, "values", titles[name], advice(name))
    attributes = {}
    for name, spellings in common_values(context, columns, training=False).items():
        values = commonest({(value_key(text), text): count for text, count in spellings.items()})
        if not na_is_a_value(name, values):
            values.pop("na", None)
        merged = _given_for(name, data.groups) or {}
        if not merged and name_key(name) not in map(name_key, data.categorical) and continuous(list(values)):
            raise InputError(f"{titles[name]} is a number with {len(values):,} values. {advice(name)}")
        attributes[name] = _merge(context, name, values, merged, value_key)
        unnamed = columns[name].filled - spellings.total()
        if unnamed > 0 and attributes[name].rest is None and name != data.control:
            about = "about " if context.private else ""
            context.warnings.append(
                f"{name!r} has values too rare to be named, in {about}{counted(unnamed, 'row')}. "
                "They count towards no gap, unless data.groups lists them or has a group that takes the rest."
            )
    return attributes


def continuous(keys: list[str]) -> bool:
    """Whether these values look like a measurement, not like codes."""
    numbers = [key for key in keys if re.fullmatch(r"-?\d+([.,]\d+)*", key)]
    fractions = [key for key in numbers if not key.lstrip("-").isdigit()]
    return len(numbers) > limits.CODES or len(fractions) > 2


def _merge(
    context: SchemaContext,
    name: str,
    values: dict[str, str],
    merged: dict[str, list[str]],
    key_of: Callable[[str], str],
) -> Attribute:
    """The parts that `merged` names, in its order, and then one for each value that it leaves."""
    parts, members = list(merged), dict[str, int]()
    for part, listed in enumerate(merged.values()):
        for value in listed:
            if key_of(value) not in values:
                hint = nearest(value, values.values()) or f" It has {listing(values.values(), 10)}."
                context.warnings.append(f"data.groups lists {value!r}, which was not found in {name!r}.{hint}")
            if members.setdefault(key_of(value), part) != part:
                raise InputError(f"data.groups puts {value!r} in two groups of {name!r}.")
    open_parts = [part for part, listed in enumerate(merged.values()) if not listed]
    if len(open_parts) > 1:
        raise InputError(f"data.groups has two empty lists for {name!r}. Only one group can take the rest.")
    rest = open_parts[0] if open_parts else None
    for key, spelling in values.items():
        if key not in members:
            # A code is shown as 2 however it was typed, so that a DataFrame and its CSV give the same names.
            shown = key if re.fullmatch(r"-?\d+\.0+", spelling) else spelling
            if rest is None and shown not in parts:
                parts.append(shown)
            members[key] = parts.index(shown) if rest is None else rest
    return Attribute(name, parts, members, rest)
