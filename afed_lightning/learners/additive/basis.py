"""The terms that a private run fits. Each column adds at most 1 to a row's squared length.

A scorecard's terms are its bins. Private `fedavg` and `budget` have a knot for each edge of a number's bins, and a
term for each category. A network's encoding of a number fills every bin below it, so one row would move many sums.
Here the number shares a weight of 1 between its two nearest knots, which spans the same functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from afed_lightning.config import Config
from afed_lightning.data.columns.encoding import Input
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.dataset import Features
from afed_lightning.learners.additive.layout import Layout

#: A row's terms are whole numbers of this many to 1, so every sum of them is exact.
STEPS = 32
#: The last two terms: the row's label, on which the attribute's model is conditioned, and a constant.
LABEL, CONSTANT = -2, -1
#: The mean squared length of an image's features, as terms. Beside it the constant still gets a part of the gradient.
FEATURES_SQUARED = 9

_LARGEST = 8 * STEPS
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Basis:
    """terms = x @ matrix + offset, for an encoded row x."""

    matrix: sparse.csr_array
    offset: np.ndarray
    #: The most that a row's terms add up to.
    most: int
    #: For a frozen backbone's features, which are centred and lie in no bins: the greatest length of x.
    longest: float | None = None
    #: For a scorecard: its cells, of which x is all but the intercept.
    layout: Layout | None = None

    @classmethod
    def under(cls, schema: Schema, config: Config) -> Self:
        layout = Layout.of(schema, config) if config.method.learner == "additive" else None
        if not schema.backbone:
            if layout is None:
                return cls.of(schema.inputs)
            bins = len(layout) - 1
            matrix = sparse.csr_array(sparse.eye_array(bins, bins + 2))
            return cls(matrix, np.eye(1, bins + 2, bins + 1)[0], len(layout.terms) + 2, layout=layout)
        width = len(schema.backbone.mean)
        matrix = sparse.csr_array(sparse.eye_array(width, width + 2) * (FEATURES_SQUARED / width) ** 0.5)
        longest = (1 + float(np.linalg.norm(schema.backbone.mean))) / schema.backbone.scale
        return cls(matrix, np.eye(1, width + 2, width + 1)[0], FEATURES_SQUARED + 2, longest, layout)

    @classmethod
    def of(cls, inputs: Sequence[Input]) -> Self:
        # As in an encoded row, all the levels come before all the indicators.
        blocks, offsets = [], []
        for levels in (column.levels for column in inputs if column.levels):
            blocks.append(sparse.eye_array(levels, levels + 1, k=1) - sparse.eye_array(levels, levels + 1))
            offsets.append(np.eye(1, levels + 1)[0])
        for count in (column.indicators for column in inputs if column.indicators):
            # The first term is for the rows that set no indicator.
            blocks.append(sparse.hstack([-np.ones((count, 1)), sparse.eye_array(count)]))
            offsets.append(np.eye(1, count + 1)[0])
        matrix = sparse.csr_array(sparse.block_diag([*blocks, sparse.csr_array((0, 2))]))
        return cls(matrix, np.concatenate([*offsets, [0, 1]]), len(blocks) + 2)

    def __len__(self) -> int:
        return len(self.offset)

    def terms(self, features: Features, rows: np.ndarray, label: np.ndarray) -> sparse.csr_array:
        """[rows, terms], in `STEPS`."""
        pieces = []
        for some in np.array_split(rows, 1 + len(rows) * len(self) // _VALUES_AT_ONCE):
            terms = np.rint(self._encoded(features, some) * STEPS) @ self.matrix + self.offset * STEPS
            # Only a backbone's features need this to be whole and small, however the server had them scaled.
            terms = np.rint(np.nan_to_num(terms).clip(-_LARGEST, _LARGEST))
            terms[:, LABEL] = label[some] * STEPS
            pieces.append(sparse.csr_array(terms))
        return sparse.csr_array(sparse.vstack(pieces))

    def weights_of(self, points: np.ndarray) -> np.ndarray:
        """A scorecard's tables [cells, tables] as weights [terms, tables]."""
        return np.vstack([points[1:] / self.matrix.diagonal()[:, None], 0 * points[0], points[0]])

    def _encoded(self, features: Features, rows: np.ndarray) -> np.ndarray:
        if self.layout is None or not self.layout.terms:
            return features[rows]
        parts = (x.toarray() for _, x in self.layout.designs(features, rows))
        return np.vstack([np.empty((0, len(self.layout))), *parts])[:, 1:]


def whitening(frequencies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each term's centre, in `STEPS`, and its scale. Both are small whole numbers, whatever the frequencies.

    Centring spends no sensitivity on what all rows share, and scaling by frequency^(-1/4) favours the rare terms.
    """
    frequencies = np.nan_to_num(frequencies).clip(0, 1)
    centre, scale = np.rint(frequencies * STEPS), np.rint(4 * (frequencies + 0.02) ** -0.25)
    centre[CONSTANT] = 0
    return centre, scale
