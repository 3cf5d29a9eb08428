"""From the sensitive columns to one group a row."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data import limits
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.census import Census
from afed_lightning.data.columns.quantities import settle_quantity
from afed_lightning.data.spelling import commonest, listing, na_is_a_value, name_key, value_key
from afed_lightning.data.table import Column, Table
from afed_lightning.errors import InputError, nearest

T = TypeVar("T")

_GAP, _NEW = -1, -2
#: More distinct numbers than this are a measurement, not codes.
_MOST_CODES = 20
#: Under `data.separate` no gap is taken between intersections, so there may be more of them.
_MOST_SEPARATE = 512


@dataclass(frozen=True)
class Attribute:
    """One sensitive column, divided into named parts: by its values, or at cut points."""

    column: str
    parts: list[str]
    #: The part that each value's key belongs to, and the part that takes all other values.
    members: dict[str, int] = field(default_factory=dict)
    rest: int | None = None
    cuts: list[float] = field(default_factory=list)
    notation: Notation | None = None

    def read(self, column: Column) -> np.ndarray:
        if self.notation:
            values = self.notation.read(column)
            return np.where(np.isnan(values), _GAP, np.searchsorted(self.cuts, values, side="right"))
        index = {"": _GAP, "na": _GAP} | self.members
        return column.lookup(lambda key: index.get(key, _NEW if self.rest is None else self.rest))


class Division(NamedTuple):
    """How one sensitive column divides the groups."""

    column: str
    parts: list[str]
    #: For each group, an index into `parts`, or -1 if its rows lack this attribute.
    part_of_group: np.ndarray


@dataclass(frozen=True)
class Grouping:
    attributes: list[Attribute]
    #: For each group, its part of each attribute. Only intersections that have rows are groups.
    intersections: list[list[int]]
    #: Whether each attribute has a gap of its own. A group may then lack some attributes, as part -1.
    separate: bool = False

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
        """Each row's group, `len(names)` if it has none; and which rows have none because theirs is new."""
        found, index = _intersect(self.attributes, table)
        known = {tuple(parts): group for group, parts in enumerate(self.intersections)}
        groups = np.array([known.get(parts, len(known)) for parts in found], np.int64)
        new = np.array([parts not in known and _is_group(parts, self.separate) for parts in found], bool)
        return groups[index], new[index]


def _is_group(parts: tuple[int, ...], separate: bool) -> bool:
    return (any if separate else all)(part != _GAP for part in parts)


def _intersect(attributes: list[Attribute], table: Table) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The combinations of parts that occur, and each row's index among them."""
    parts = np.column_stack([attribute.read(table[attribute.column]) for attribute in attributes])
    index = np.zeros(len(table), np.int64)
    for attribute, part in zip(attributes, parts.T, strict=True):
        combined = index * (len(attribute.parts) - _NEW) + part - _NEW
        _, first, index = np.unique(combined, return_index=True, return_inverse=True)
    return [tuple(row) for row in parts[first].tolist()], index


def settle_groups(table: Table, speaks: np.ndarray, census: Census, data: DataConfig) -> Grouping:
    for key, columns in (("groups", data.groups), ("cuts", data.cuts)):
        for name in columns:
            if name_key(name) not in map(name_key, data.sensitive):
                raise InputError(f"data.{key} names {name!r}, which is not in data.sensitive.")
    attributes = [_settle_attribute(name, table[name], speaks, census, data) for name in data.sensitive]
    found, index = _intersect(attributes, table)
    counts = census.total(dict(zip(found, np.bincount(index[speaks], minlength=len(found)).tolist(), strict=True)))
    separate = data.separate and len(attributes) > 1
    grouping = Grouping(attributes, sorted(list(parts) for parts in +counts if _is_group(parts, separate)), separate)
    names, where = grouping.names, f"data.sensitive ({listing(data.sensitive)})"
    limits.check(
        len(names), _MOST_SEPARATE if separate else limits.GROUPS, "groups", where, "Merge some with data.groups."
    )
    if len(names) < 2:
        found_only = f"only one group, {names[0]!r}" if names else "no groups"
        raise InputError(f"{where} gives {found_only}. A gap needs at least two.")
    return grouping


def _given_for(name: str, settings: dict[str, T]) -> T | None:
    return next((value for other, value in settings.items() if name_key(other) == name_key(name)), None)


def _settle_attribute(name: str, column: Column, speaks: np.ndarray, census: Census, data: DataConfig) -> Attribute:
    if cuts := sorted(set(_given_for(name, data.cuts) or [])):
        quantity = settle_quantity(column, speaks, census, data)
        if quantity is None or quantity.notation.type != "number" or not np.isfinite(cuts).all():
            raise InputError(f"data.cuts needs finite cut points and a column of numbers, which {name!r} is not.")
        between = [f"{low:.10g} ≤ {name} < {high:.10g}" for low, high in pairwise(cuts)]
        parts = [f"{name} < {cuts[0]:.10g}", *between, f"{name} ≥ {cuts[-1]:.10g}"]
        return Attribute(name, parts, cuts=cuts, notation=quantity.notation)

    advice = f'Give cut points, as in --data.cuts "{{{name}: [25, 60]}}", or merge values with data.groups.'
    limits.check(len(column.distinct), limits.CATEGORIES, "values", f"The sensitive column {name!r}", advice)
    values = commonest(census.total(column.spellings(speaks)))
    if not na_is_a_value(name, values):
        values.pop("na", None)
    merged = _given_for(name, data.groups) or {}
    if not merged and name_key(name) not in map(name_key, data.categorical) and _continuous(list(values)):
        raise InputError(f"The sensitive column {name!r} is a number with {len(values):,} values. {advice}")
    return _merge(name, values, merged)


def _continuous(keys: list[str]) -> bool:
    numbers = [key for key in keys if re.fullmatch(r"-?\d+([.,]\d+)*", key)]
    fractions = [key for key in numbers if not key.lstrip("-").isdigit()]
    return len(numbers) > _MOST_CODES or len(fractions) > 2


def _merge(name: str, values: dict[str, str], merged: dict[str, list[str]]) -> Attribute:
    """The parts that `merged` names, in its order, and then one for each value that it leaves."""
    parts, members = list(merged), dict[str, int]()
    for part, listed in enumerate(merged.values()):
        for value in listed:
            if value_key(value) not in values:
                hint = nearest(value, values.values()) or f" It has {listing(values.values(), 10)}."
                raise InputError(f"data.groups lists {value!r}, which is no value of {name!r}.{hint}")
            if members.setdefault(value_key(value), part) != part:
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
