"""Format 1's way to bin edges, which shows each site's own values. It is kept so that its runs can be resumed."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from afed_lightning.data import requests
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.quantiles import Histogram

#: A site's sketch is exact up to this many distinct values, and never has more than twice as many points.
_RESOLUTION = 512


def sketched(context: SchemaContext, notations: Mapping[str, Notation]) -> dict[str, Histogram]:
    def pooled(centres: dict[str, float]) -> dict[str, list[np.ndarray]]:
        columns = {name: asdict(notation) for name, notation in notations.items()}
        workers = context.request(requests.SKETCH_NUMBERS, columns=columns, centres=centres)["sketches"].values()
        return {
            name: [*map(np.concatenate, zip(*(sketches[name] for sketches in workers), strict=True))]
            for name in columns
        }

    first = pooled({})
    rows = {name: float(points[:, 1].sum()) or 1.0 for name, (points, *_) in first.items()}
    means = {name: math.fsum(sums) / rows[name] for name, (_, sums, *_) in first.items()}
    second = pooled(means) if context.data.numeric == "standard" else first
    histograms = {}
    for name, (points, _, squares, extremes, gaps) in second.items():
        values, index = np.unique(points[:, 0] + 0.0, return_inverse=True)
        span = (extremes.min(), extremes.max()) if len(extremes) else (0.0, 0.0)
        scale = math.sqrt(math.fsum(squares) / rows[name])
        histograms[name] = Histogram(
            values, np.bincount(index, points[:, 1]), int(gaps.sum()), span, means[name], scale
        )
    return histograms


def summarise(values: np.ndarray, site: np.ndarray, training: np.ndarray, centre: float) -> list[np.ndarray]:
    """A worker's response for one column: its sketch, sums and squares by site, extremes, and gaps."""
    present = ~np.isnan(values)
    known, where = values[present & training], site[present & training]
    extremes = np.array([np.nanmin(values), np.nanmax(values)]) if present.any() else np.empty(0)
    sums = [np.bincount(where, weights) for weights in (known, (known - centre) ** 2)]
    return [_sketch(known, where), *sums, extremes, np.array([np.sum(training & ~present)])]


def _sketch(values: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Rows of (value, count) for every site at once. Each value stands for itself and the next few above it.

    A new point starts whenever either the rank among distinct values or the rank among rows passes a
    multiple of 1/resolution. So frequent values stay exact, and so do the rare ones beside a dominant one.
    """
    if not len(values):
        return np.empty((0, 2))
    order = np.argsort(values)
    order = order[np.argsort(site[order].astype(np.uint16), kind="stable")]
    values, site = values[order], site[order]
    starts = np.flatnonzero(_changes(values) | _changes(site))
    values, site, counts = values[starts], site[starts], np.diff(starts, append=len(order))

    opens = _changes(site)
    keep = opens | np.roll(opens, -1)
    for weights in (np.ones_like(counts), counts):
        totals = np.bincount(site, weights).astype(np.int64)
        rank = np.cumsum(weights) - (np.cumsum(totals) - totals)[site]
        keep |= _changes(rank * _RESOLUTION // totals[site])
    return np.column_stack([values[keep], np.add.reduceat(counts, np.flatnonzero(keep))])


def _changes(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])
