"""Bin edges for all sites from a sketch of each."""

import numpy as np

#: A site's sketch is exact up to this many distinct values, and never has more than twice as many points.
_RESOLUTION = 512
#: A value that fills this share of a column, such as a zero for "none", gets edges of its own.
_DOMINANT = 0.25


def sketch(values: np.ndarray, site: np.ndarray) -> np.ndarray:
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


def merge(sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of stacked sketches, in order, and their counts."""
    values, index = np.unique(sketches[:, 0] + 0.0, return_inverse=True)
    return values, np.bincount(index, sketches[:, 1])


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


def _changes(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])
