"""Bin edges for all sites, from their summed counts between round numbers.

The first count is by power of ten. Each further one divides the intervals that proved to hold many rows, so a narrow
range far from zero is resolved as well as a wide one, while a lone value stays inside a wide interval.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from afed_lightning.data import requests
from afed_lightning.data.columns.context import MOST_VALUES, SchemaContext, denoised
from afed_lightning.data.columns.quantities import Quantity

_POWERS = np.array([float(f"1e{exponent}") for exponent in range(-30, 101)])
_FIRST_GRID = np.concatenate([-_POWERS[::-1], [0], _POWERS])
#: The most points that one refinement adds to a column's grid.
_MOST_POINTS = 2048
#: For each count, how many deviations of noise an interval must hold.
_PRIVATE_COUNTS, _EXACT_COUNTS = (5, 3, 2), (0, 0, 0, 0)
#: A value that fills this share of a column, such as a zero for "none", gets edges of its own.
_DOMINANT = 0.25


@dataclass(frozen=True)
class Histogram:
    """A column's training rows. Each of `values` stands for those from it up to the next."""

    values: np.ndarray
    counts: np.ndarray
    gaps: int
    #: The range that the bins cover.
    span: tuple[float, float]
    mean: float
    deviation: float

    def within_span(self) -> tuple[np.ndarray, np.ndarray]:
        values, index = np.unique(np.clip(self.values, *self.span), return_inverse=True)
        return values, np.bincount(index, self.counts)


def histograms(context: SchemaContext, quantities: Mapping[str, Quantity]) -> dict[str, Histogram]:
    grids = dict.fromkeys(quantities, _FIRST_GRID)
    points = min(_MOST_POINTS, MOST_VALUES // (4 * max(len(grids), 1)))
    counts: dict[str, np.ndarray] = {}
    noise = 0.0
    for deviations in _PRIVATE_COUNTS if context.private else _EXACT_COUNTS:
        counted = dict(grids)
        for name, rows in counts.items():
            parts = _parts(grids[name], rows[:-1], quantities[name].whole, points, context.data.min_count, noise)
            grids[name] = _refined(grids[name], rows[:-1], parts)
        # Once no grid has a new point, another count would tell nothing new.
        if counts and not context.private and all(np.isin(grids[name], counted[name]).all() for name in grids):
            grids = counted
            break
        columns = {name: {"notation": asdict(quantities[name].notation), "grid": grids[name]} for name in grids}
        sums, noise = context.sum(requests.COUNT_INTERVALS, columns=columns)
        counts = {name: denoised(sums[name], noise, deviations) for name in grids}
    rough = {name: _histogram(grids[name], counts[name], context.data.min_count) for name in grids}
    return _with_moments(context, quantities, rough) if context.data.numeric == "standard" else rough


def _with_moments(
    context: SchemaContext, quantities: Mapping[str, Quantity], rough: Mapping[str, Histogram]
) -> dict[str, Histogram]:
    """With the mean and the deviation of the values themselves, not of the grid's points."""
    columns: dict[str, dict[str, Any]] = {
        name: {"notation": asdict(quantities[name].notation), "centre": column.mean, "scale": column.deviation or 1.0}
        for name, column in rough.items()
    }
    sums, exact = context.request(requests.SUM_MOMENTS, columns=columns)["moments"], {}
    for name, column in rough.items():
        mean, square = (sums[name] / max(column.counts.sum(), 1)).tolist()
        scale = columns[name]["scale"]
        exact[name] = replace(
            column, mean=column.mean + scale * mean, deviation=scale * max(square - mean**2, 0) ** 0.5
        )
    return exact


def _parts(grid: np.ndarray, counts: np.ndarray, whole: bool, points: int, fewest: int, noise: float) -> np.ndarray:
    """Into how many parts each interval may be divided: more for more rows, but none that noise would drown."""
    low, high = grid[:-1], grid[1:]
    finest = np.maximum(float(whole), 1e-12 * np.abs(low))
    rows = np.where((counts >= fewest) & (low != 0) & (high != 0) & (high - low > finest), counts, 0)
    parts = np.minimum(points * rows / max(rows.sum(), 1), np.clip(rows / 4, 100, 1000))
    parts = np.minimum(parts, rows / (2 * noise)) if noise else parts
    return np.minimum(parts, (high - low) / np.maximum(finest, 1e-300).clip((high - low) / 1000))


def _refined(grid: np.ndarray, counts: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """The ends of the intervals that hold rows, and between them the multiples of 1, 2 or 5 times a power of ten."""
    low, high = grid[:-1][parts >= 2], grid[1:][parts >= 2]
    least = (high - low) / parts[parts >= 2] * (1 - 1e-9)
    exponent = np.floor(np.log10(least))
    digit = np.array([1, 2, 5, 10])[np.searchsorted([1, 2, 5], least / 10**exponent)]
    step = digit * 10**exponent
    first = np.floor(low / step) + 1
    inside = np.maximum(np.ceil(high / step) - first, 0).astype(int)
    interval = np.repeat(np.arange(len(low)), inside)
    multiples = (first[interval] + np.arange(len(interval)) - (np.cumsum(inside) - inside)[interval]) * digit[interval]
    # Dividing whole numbers gives the very float that the text 0.3 does, which multiplying by 0.1 does not.
    points = multiples * 10 ** np.maximum(exponent[interval], 0) / 10 ** np.maximum(-exponent[interval], 0)
    return np.unique(np.concatenate([grid[:-1][counts > 0], grid[1:][counts > 0], points]))


def _histogram(grid: np.ndarray, counts: np.ndarray, fewest: int) -> Histogram:
    gaps, held = int(counts[-1]), counts[:-1] > 0
    values, counts = grid[:-1][held] + 0.0, counts[:-1][held]
    # Under noise, the thin rows just above zero end up in one interval, whose start would make a useless edge.
    values[values == _POWERS[0]] = 0
    if not len(values):
        return Histogram(values, counts, gaps, (0.0, 0.0), 0.0, 0.0)
    # The bins end where a few rows are still beyond, so that no edge is one row's extreme.
    below = np.cumsum(counts)
    tail = min(fewest, math.ceil(below[-1] / 20))
    low, high = values[np.searchsorted(below, [tail, below[-1] - tail + 1])]
    mean = float(np.average(values.clip(low, high), weights=counts))
    deviation = math.sqrt(np.average((values.clip(low, high) - mean) ** 2, weights=counts))
    return Histogram(values, counts, gaps, (low, high), mean, deviation)


def quantile(values: np.ndarray, counts: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    return values[np.searchsorted(np.cumsum(counts), shares * counts.sum())]


def bin_edges(values: np.ndarray, counts: np.ndarray, bins: int) -> np.ndarray:
    """At most `bins` + 1 of the values, with about as many rows between each pair."""
    if len(values) <= bins + 1:
        return values
    edges, counts = values[[0, -1]], counts.copy()
    top = int(counts.argmax())
    if counts[top] >= _DOMINANT * counts.sum() and bins >= 4:
        edges = np.union1d(edges, values[max(top - 1, 0) : top + 2])
        counts[top] = 0
    spare = bins + 1 - len(edges)
    # A value heavier than a bin would be picked several times over, and waste edges.
    for _ in range(8):
        counts = np.minimum(counts, counts.sum() / (spare + 1))
    return np.union1d(edges, quantile(values, counts, np.arange(1, spare + 1) / (spare + 1)))
