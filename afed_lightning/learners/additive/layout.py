"""The shape of a scorecard: which of its cells each row falls into.

A table of points is a vector with an entry for each cell: the intercept, then any continuous features (a frozen
backbone's, or `model.base`), then the bins of each term. The server and every site derive the columns' bins from the
schema and the config alone, so a coordinator cannot ask for finer ones.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from afed_lightning.config import Config
from afed_lightning.data.columns.encoding import Input, Numeric
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError, nearest

#: [rows, cells]: a `csr_array` for a table, and a dense array for a backbone's features.
Design: TypeAlias = Any

#: DataSHIELD's default rule: a model has at most one parameter for this many rows.
ROWS_PER_CELL = 3
#: The server's time grows with the cube of its unknowns. A number's bin has two of them, and any other cell one.
MOST_COLUMN_UNKNOWNS, MOST_UNKNOWNS = 1500, 2500
#: A column of categories keeps this many of them for each bin that a number gets.
_CATEGORIES_PER_BIN = 16
_ROWS_AT_ONCE, _IMAGES_AT_ONCE = 2**16, 2**12


@dataclass(frozen=True)
class Term:
    """The bins of one column, or of a pair of columns.

    Attributes:
        columns: Positions among the schema's inputs.
        parts: For each of them, the part into which each of its slots falls.
        bins: The bin of each part, or of each combination of a pair's parts in row-major order.
        rows: The training rows in each bin.
        ordered: How many of the first bins are in order. The others are categories, or hold the missing values.
        sign: 1 if the points never fall along those bins, and -1 if they never rise.
    """

    columns: list[int]
    parts: list[list[int]]
    bins: list[int]
    rows: list[int]
    ordered: int = 0
    sign: int = 0

    @property
    def shape(self) -> list[int]:
        """The number of parts of each column."""
        return [max(parts) + 1 for parts in self.parts]

    def locate(self, slots: Sequence[np.ndarray]) -> np.ndarray:
        """Each row's bin, given each row's slot in every input."""
        combination = 0
        for column, parts, size in zip(self.columns, self.parts, self.shape, strict=True):
            combination = combination * size + np.array(parts, np.int32)[slots[column]]
        return np.array(self.bins, np.int32)[combination]


@dataclass(frozen=True)
class BaseScale:
    """Puts an existing model's scores on the scale of a logit, in their order and with a mean of about 0.

    A probability s becomes ln((s + ε) / (1 − s + ε)) − centre, and any other score (s − centre) / scale.
    """

    probability: bool
    centre: float
    scale: float = 1.0
    epsilon: float = 1e-4

    @classmethod
    def of(cls, column: Numeric) -> Self:
        edges, counts = np.array(column.edges), np.array(column.counts)[:-1]
        middles = np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]])
        plain = cls(bool(edges[0] >= 0 and edges[-1] <= 1), 0.0)
        centre = float(np.average(plain(middles), weights=counts))
        deviation = math.sqrt(np.average((middles - centre) ** 2, weights=counts))
        return replace(plain, centre=centre, scale=1.0 if plain.probability else deviation or 1.0)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if self.probability:
            scores = scores.clip(0, 1)
            scores = np.log((scores + self.epsilon) / (1 - scores + self.epsilon))
        return (scores - self.centre) / self.scale

    def formula(self, score: str) -> str:
        """The same as an expression in `score`, for a probability between 0 and 1. It is also valid SQL."""
        if self.probability:
            return f"(ln(({score} + {self.epsilon!r}) / (1 - {score} + {self.epsilon!r})) - ({self.centre!r}))"
        return f"(({score} - ({self.centre!r})) / {self.scale!r})"


@dataclass(frozen=True)
class Layout:
    """A scorecard's cells. It is stored in `model.json` field for field.

    Attributes:
        terms: One for each input, in the schema's order, and then the pairs.
        features: The number of continuous features.
        base: Under `model.base`, how its scores become the one continuous feature.
    """

    terms: list[Term] = field(default_factory=list)
    features: int = 0
    base: BaseScale | None = None

    @classmethod
    def of(cls, schema: Schema, config: Config) -> Self:
        """The layout before any pair is chosen. Raises `InputError` for a column that cannot be monotone."""
        signs = _signs(schema.inputs, config)
        if schema.backbone:
            return cls(features=schema.shape[0])
        bins, categories = _bins_that_fit(schema, config)
        terms = [
            replace(binned(position, column, bins, categories, config.data.min_count), sign=signs[position])
            for position, column in enumerate(schema.inputs)
        ]
        return cls(terms, 1, BaseScale.of(schema.base)) if schema.base else cls(terms)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        base = stored["base"] and BaseScale(**stored["base"])
        return cls([Term(**term) for term in stored["terms"]], stored["features"], base)

    def __len__(self) -> int:
        return 1 + self.features + sum(len(term.rows) for term in self.terms)

    def __iter__(self) -> Iterator[tuple[Term, slice]]:
        """Each term with its cells."""
        return zip(self.terms, self._spans, strict=True)

    @cached_property
    def _spans(self) -> list[slice]:
        starts = accumulate((len(term.rows) for term in self.terms), initial=1 + self.features)
        return [slice(start, start + len(term.rows)) for start, term in zip(starts, self.terms, strict=False)]

    @property
    def occupied(self) -> int:
        """The cells that hold training rows."""
        return 1 + self.features + sum(rows > 0 for term in self.terms for rows in term.rows)

    @property
    def pairs(self) -> list[Term]:
        return [term for term in self.terms if len(term.columns) > 1]

    def with_pairs(self, pairs: Sequence[Term]) -> Self:
        return replace(self, terms=[*(term for term in self.terms if len(term.columns) == 1), *pairs])

    def designs(self, features: Any, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Design]]:
        """Some of the rows at a time, with their matrix X, in which a row has a 1 for its bin of each term."""
        dense = not (self.terms or self.base)
        step = _IMAGES_AT_ONCE if dense else _ROWS_AT_ONCE
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            if dense:
                yield some, np.column_stack([np.ones(len(some), np.float32), features[some]])
                continue
            slots = [column[some] for column in features.slots]
            first = [np.full(len(some), cell, np.int32) for cell in range(1 + self.features)]
            cells = np.column_stack([*first, *(span.start + term.locate(slots) for term, span in self)])
            values = np.ones(cells.shape, np.float64 if self.base else np.int8)
            if self.base:
                values[:, 1] = self.base(features.base[some])
            ends = np.arange(len(some) + 1, dtype=np.int32) * cells.shape[1]
            yield some, sparse.csr_array((values.ravel(), cells.ravel(), ends), (len(some), len(self)))

    def monotone(self, points: np.ndarray) -> np.ndarray:
        """The nearest tables [cells, tables] whose monotone columns hold exactly, by isotonic regression.

        Bins count by their rows, so the average row keeps its points. An existing model's scores never count against.
        """
        points = points.copy()
        if self.base:
            points[1] = points[1].clip(min=0)
        for term, span in self:
            if term.sign:
                from scipy.optimize import isotonic_regression

                rows = np.maximum(term.rows[: term.ordered], 1e-9)
                for table in points[span][: term.ordered].T:
                    fitted = isotonic_regression(term.sign * table, weights=rows).x
                    table[:] = term.sign * np.maximum.accumulate(fitted)
        return points

    def centred(self, points: np.ndarray) -> np.ndarray:
        """The same tables [cells, ...], with each term's mean over the training rows moved into the intercept."""
        points = points.copy()
        for term, span in self:
            mean = np.tensordot(term.rows, points[span], 1) / max(sum(term.rows), 1)
            points[span] -= mean
            points[0] += mean
        return points


def coarse(schema: Schema, fewest: int) -> list[Term]:
    """Each input in the few bins with which it joins a pair: about the fourth root of the rows, from 8 to 12."""
    bins = min(max(int(_training_rows(schema) ** 0.25), 8), 12)
    return [binned(position, column, bins, bins, fewest) for position, column in enumerate(schema.inputs)]


def pair(first: Term, second: Term, rows: np.ndarray, fewest: int) -> Term:
    """The term of two `coarse` columns, given the training rows in each combination of their bins."""
    bins = _pooled(rows, len(rows), fewest)
    counts = np.bincount(bins, rows).astype(int)
    return Term([*first.columns, *second.columns], [*first.parts, *second.parts], bins.tolist(), counts.tolist())


def intervals(column: Numeric, parts: list[int]) -> list[tuple[float, float, list[int]]]:
    """Each bin of a number as its least value, the value at which it ends, and its slots."""
    edges = [-np.inf, *column.edges, np.inf]
    runs = np.split(np.arange(len(parts) - 1), np.flatnonzero(np.diff(parts[:-1])) + 1)
    return [(edges[slots[0]], edges[slots[-1] + 1], slots.tolist()) for slots in runs]


def edge_text(column: Numeric, value: float) -> str:
    """An edge with all its digits, or as a date with the first whole second that reaches it."""
    if column.notation.type == "date" and math.isfinite(value):
        moment = np.datetime64(math.ceil(round(value * 86_400, 3)), "s")
        return str(moment).removesuffix("T00:00:00").replace("T", " ")
    return repr(float(value)).removesuffix(".0")


def _signs(inputs: Sequence[Input], config: Config) -> list[int]:
    positions, signs = {name_key(column.name): i for i, column in enumerate(inputs)}, [0] * len(inputs)
    for key, sign in (("increasing", 1), ("decreasing", -1)):
        for name in getattr(config.model, key):
            if name_key(name) not in positions:
                hint = nearest(name, [column.name for column in inputs])
                raise InputError(f"model.{key} names {name!r}, which is not an input of the model.{hint}")
            if not inputs[positions[name_key(name)]].ordered_slots:
                raise InputError(
                    f"model.{key} names {name!r}, whose values are categories with no order. Give their order in "
                    "data.ordered, or an empty list there if they are bands and numbers."
                )
            signs[positions[name_key(name)]] = sign
    return signs


def _training_rows(schema: Schema) -> int:
    return schema.noisy_rows or max((sum(column.counts or []) for column in schema.inputs), default=0)


def _bins_that_fit(schema: Schema, config: Config) -> tuple[int, int]:
    """The most bins of a number, about √n between 8 and 128, and the most categories of any other column.

    Both shrink while the columns would have too many cells for the rows, or too many unknowns for the server.
    """
    rows = _training_rows(schema)
    # A quarter of the cells that the rows allow is kept for pairs.
    allowed = rows / ROWS_PER_CELL * (0.75 if config.model.pairs else 1)
    in_order, named = np.zeros((2, len(schema.inputs)), int)
    for i, column in enumerate(schema.inputs):
        ordered, others = np.split(np.array(column.counts), [column.ordered_slots])
        in_order[i], named[i] = np.count_nonzero(ordered), np.count_nonzero(others)
    most = min(max(math.isqrt(rows), 8), 128, config.data.bins)
    for categories in range(_CATEGORIES_PER_BIN * max(most, 2), 0, -1):
        bins = max(categories // _CATEGORIES_PER_BIN, 2)
        # The categories that are not kept share one more cell.
        numbers, others = in_order.clip(max=bins).sum(), named.clip(max=categories + 1).sum()
        if numbers + others < allowed and 2 * numbers + others <= MOST_COLUMN_UNKNOWNS:
            break
    return bins, categories


def binned(position: int, column: Input, bins: int, categories: int, fewest: int) -> Term:
    """At most so many `bins` in order and so many `categories`. None holds some rows but fewer than `fewest`."""
    counts = np.array(column.counts).clip(min=0)
    in_order, others = np.split(counts, [column.ordered_slots])
    parts = _merged(in_order, bins, fewest)
    ordered = len(np.unique(parts))
    if ordered and others.sum() < fewest and (others.any() or isinstance(column, Numeric)):
        # Too few values are missing to learn from, so they are taken for the median.
        rest = np.full(len(others), parts[np.searchsorted(in_order.cumsum(), in_order.sum() / 2)])
    else:
        rest = ordered + _pooled(others, categories, fewest)
    parts = np.concatenate([parts, rest])
    if ordered and in_order.sum() < fewest <= others.sum():
        # Too few values are in order for a bin, so they join the commonest of the rest.
        parts, ordered = np.concatenate([np.full(len(in_order), rest[others.argmax()]), rest]) - ordered, 0
    rows = np.bincount(parts, counts).astype(int).tolist()
    return Term([position], [parts.tolist()], list(range(len(rows))), rows, ordered)


def _merged(counts: np.ndarray, bins: int, fewest: int) -> np.ndarray:
    """Each slot's bin, for at most so many bins of neighbours. A slot that would fill a bin gets one to itself."""

    def cut(size: int) -> np.ndarray:
        parts, part, held, left = [], 0, 0, int(counts.sum())
        for count in counts.tolist():
            if held >= fewest and left >= fewest and max(held, count) >= size:
                part, held = part + 1, 0
            parts.append(part)
            held, left = held + count, left - count
        return np.array(parts, int)

    sizes = range(fewest, max(counts.sum(), fewest) + 2)
    return cut(sizes[bisect_left(sizes, True, key=lambda size: cut(size).max(initial=0) < bins)])


def _pooled(counts: np.ndarray, most: int, fewest: int) -> np.ndarray:
    """Each category's bin. The rare ones share a last bin, or join the commonest if they are too few even together."""
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    kept = (counts >= fewest) & (rank < most)
    bins = np.where(kept, kept.cumsum() - 1, kept.sum())
    if 0 < counts[~kept].sum() < fewest:
        bins[~kept] = bins[counts.argmax()]
    return bins
