"""Grey images of more than 8 bits, brought to 8 by one rule for the whole set.

A file does not say how much of its type it uses: a 16-bit PNG may hold 12 bits, and a float TIFF may run to 1 or to
4,095. So each image is decoded over its own range, between powers of two, and later moved onto the set's range.
"""

import numpy as np

#: An index into `_KINDS`, and the indices into `_BOUNDS` of how far the values reach below zero and above it.
Range = tuple[int, int, int]
#: The values that are black and white, for each kind of image that training had.
Levels = dict[str, list[float]]

EIGHT_BITS: Range = (0, 0, 0)
_KINDS = ("8-bit", "integer", "float")
_BOUNDS = np.append(0, 2.0 ** np.arange(-30, 33))
#: The length of what `range_counts` gives.
COUNTS = len(_KINDS) * 2 * len(_BOUNDS)


def to_bytes(values: np.ndarray) -> tuple[np.ndarray, Range]:
    kind = _KINDS.index("float" if values.dtype.kind == "f" else "integer")
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    # Resampling leaves floats a little outside their range, which should not double it.
    slack = 0.01 * np.abs(values).max() * (_KINDS[kind] == "float")
    below, above = np.searchsorted(_BOUNDS[:-1], [-values.min() - slack, values.max() - slack]).tolist()
    return _clipped(values, -_BOUNDS[below], _BOUNDS[above]), (kind, below, above)


def range_counts(ranges: np.ndarray) -> np.ndarray:
    """From [images, 3]: counts by kind, side of zero and bound, as a vector that adds up over sites."""
    counts = np.zeros((len(_KINDS), 2, len(_BOUNDS)), np.int64)
    np.add.at(counts, (ranges[:, :1], np.arange(2), ranges[:, 1:]), 1)
    return counts.ravel()


def levels(counts: np.ndarray) -> Levels:
    """From `range_counts`: the narrowest range that holds every image of a kind."""
    reach = (_BOUNDS * (counts.reshape(len(_KINDS), 2, -1) > 0)).max(axis=2).tolist()
    return {kind: [0 - below, above] for kind, (below, above) in zip(_KINDS, reach, strict=True) if below or above}


def rescale(pixels: np.ndarray, ranges: np.ndarray, levels: Levels) -> np.ndarray:
    """Move images from their own ranges onto the set's, in place. One of a kind that the set lacks keeps its own."""
    for row in np.flatnonzero(ranges[:, 0]):
        kind, below, above = ranges[row]
        if _KINDS[kind] in levels:
            values = (pixels[row] + 0.5) / 256 * (_BOUNDS[above] + _BOUNDS[below]) - _BOUNDS[below]
            pixels[row] = _clipped(values, *levels[_KINDS[kind]])
    return pixels


def _clipped(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return np.clip((values - float(black)) * float(256 / (white - black or 1)), 0, 255).astype(np.uint8)
