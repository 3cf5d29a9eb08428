"""How a table's cells become the model's inputs.

An encoded row is every numeric column's bins (or its standard score), followed by every column's
indicators: one for each category, and one for a missing value where training saw any.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.cells.numbers import blanks
from afed_lightning.data.table import Column

#: In place of an indicator's index, for a row that sets none.
NO_INDICATOR = -1


@dataclass(frozen=True)
class Encoded:
    """One column's compact form, with an entry for each row."""

    #: For a number, a float32: its standard score, or its bin's index plus the fraction of that bin below it.
    level: np.ndarray | None
    #: The index of the indicator that the row sets.
    indicator: np.ndarray
    #: The row's bin or category, as the column's `slot` numbers them. Rows that are made up for a network need none.
    slot: np.ndarray | None = None


@dataclass(frozen=True)
class Numeric:
    """Piecewise-linear over `edges` (Gorishniy et al. 2022), or a standard score if there is a `scale`."""

    name: str
    notation: Notation
    edges: list[float]
    #: The median, which stands in for a missing value.
    fill: float
    flags_missing: bool
    mean: float | None = None
    scale: float | None = None
    #: The training rows, as `tally` counts them. Format 1 has none.
    counts: list[int] | None = None

    @property
    def levels(self) -> int:
        return 1 if self.scale else len(self.edges) - 1

    @property
    def indicators(self) -> int:
        return int(self.flags_missing)

    def encode(self, values: np.ndarray) -> Encoded:
        missing, slot = np.isnan(values), self.slot(values)
        values = np.where(missing, self.fill, values)
        if self.scale:
            level = np.clip((values - self.mean) / self.scale, -1e4, 1e4)
        else:
            level = np.interp(values, self.edges, np.arange(len(self.edges)))
        flag = np.where(missing & self.flags_missing, 0, NO_INDICATOR)
        return Encoded(level.astype(np.float32), flag.astype(np.int32), slot.astype(np.int16))

    @property
    def slots(self) -> int:
        return len(self.edges) + 2

    @property
    def ordered_slots(self) -> int:
        """How many of the first slots are in order."""
        return self.slots - 1

    def slot(self, values: np.ndarray) -> np.ndarray:
        """0 below the first edge, then one from each edge up to the next, and the last for a missing value."""
        return np.where(np.isnan(values), self.slots - 1, np.searchsorted(self.edges, values, side="right"))

    def tally(self, column: Column) -> np.ndarray:
        return np.bincount(self.slot(self.notation.read(column)), minlength=self.slots)


@dataclass(frozen=True)
class Categorical:
    """An indicator for each category, by its key. A rare or new one sets none."""

    name: str
    categories: list[str]
    flags_missing: bool
    #: The training rows, as `tally` counts them. Format 1 has none.
    counts: list[int] | None = None
    #: How many of the first categories are in the order of `data.ordered`. The rest have no place in it.
    ordered: int = 0

    levels = 0

    @property
    def indicators(self) -> int:
        return len(self.categories) + self.flags_missing

    def encode(self, column: Column) -> Encoded:
        named = len(self.categories)
        indicators = np.array([*range(named), NO_INDICATOR, named if self.flags_missing else NO_INDICATOR], np.int32)
        slot = self.slot(column)
        return Encoded(None, indicators[slot], slot.astype(np.int16))

    @property
    def slots(self) -> int:
        return len(self.categories) + 2

    @property
    def ordered_slots(self) -> int:
        return self.ordered

    def slot(self, column: Column) -> np.ndarray:
        """One for each category, then one for all others, and the last for a missing value."""
        index = dict.fromkeys(("", "na"), self.slots - 1) | {key: i for i, key in enumerate(self.categories)}
        return column.lookup(lambda key: index.get(key, self.slots - 2))

    def tally(self, column: Column) -> np.ndarray:
        return np.bincount(self.slot(column), minlength=self.slots)


Input = Numeric | Categorical


def with_notation(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored entry, with its notation made an object again."""
    return stored | {"notation": stored.get("notation") and Notation(**stored["notation"])}


def unreadable(column: Column, values: np.ndarray) -> np.ndarray:
    """Which rows hold something, but no value came of it."""
    missing = np.isnan(values)
    return missing & ~blanks(column)[column.codes] if missing.any() else missing


def width_of(inputs: Sequence[Input]) -> int:
    return sum(column.levels + column.indicators for column in inputs)


class TableFeatures:
    """A few bytes a cell, expanded to dense rows on demand.

    Args:
        inputs: The schema's inputs.
        encoded: Each one's cells.
        base: Each row's score under `model.base`.
    """

    def __init__(self, inputs: Sequence[Input], encoded: Sequence[Encoded], base: np.ndarray | None = None) -> None:
        self.width, self.base = width_of(inputs), base
        #: For each input, each row's slot. A float32 level is too coarse to tell on which side of an edge a value is.
        self.slots = [cells.slot for cells in encoded if cells.slot is not None]
        numeric = [column for column in inputs if isinstance(column, Numeric)]
        self.binned = not any(column.scale for column in numeric)
        self._repeats = np.array([column.levels for column in numeric], np.intp)
        self._steps = np.array([step for count in self._repeats for step in range(count)], np.float32)

        rows = len(encoded[0].indicator if base is None else base)
        levels, indicators, start = [], [], len(self._steps)
        for column, cells in zip(inputs, encoded, strict=True):
            if cells.level is not None:
                levels.append(cells.level)
            if column.indicators:
                indicators.append(np.where(cells.indicator < 0, NO_INDICATOR, cells.indicator + start))
                start += column.indicators
        self._levels = np.column_stack([np.empty((rows, 0), np.float32), *levels])
        self._indicators = np.column_stack([np.empty((rows, 0), np.int32), *indicators])

    def __len__(self) -> int:
        return len(self._levels)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        indicators = self._indicators[rows]
        count = len(indicators)
        # The one spare cell at the end takes the writes of rows that set no indicator.
        flat = np.zeros(count * self.width + 1, np.float32)
        starts = np.arange(count)[:, None] * self.width
        flat[np.where(indicators < 0, -1, indicators + starts)] = 1
        dense = flat[:-1].reshape(count, self.width)

        levels = self._levels[rows]
        if self.binned:
            levels = np.repeat(levels, self._repeats, axis=1)
            levels -= self._steps
            np.clip(levels, 0, 1, out=levels)
        dense[:, : len(self._steps)] = levels
        return dense

    def product(self, rows: slice) -> Callable[[np.ndarray], np.ndarray]:
        """matrix → `self[rows] @ matrix` for `binned` rows, without expanding them.

        A number fills its bins from the first on, so its part of the product lies between two running sums.
        """
        from scipy.sparse import csr_array

        fraction, whole = np.modf(self._levels[rows].astype(np.float64))
        starts, indicators = self._repeats.cumsum() - self._repeats, self._indicators[rows]
        below = starts + whole.astype(np.intp)
        # The table begins with a row of zeros, which `NO_INDICATOR` points to as well.
        index = np.hstack([below, below + (fraction > 0), indicators + 1])
        shares = np.hstack([1 - fraction, fraction, np.ones(indicators.shape)])
        ends = np.arange(len(index) + 1) * index.shape[1]
        sparse = csr_array((shares.ravel(), index.ravel(), ends), (len(index), self.width + 1))

        def times(matrix: np.ndarray) -> np.ndarray:
            bins, others = np.split(matrix, [len(self._steps)])
            table = np.vstack([np.zeros(matrix.shape[1]), bins.cumsum(0), others])
            return np.asarray(sparse @ table - table[starts].sum(0))

        return times

    def content(self, rows: np.ndarray) -> bytes:
        base = b"" if self.base is None else self.base[rows].tobytes()
        return self._levels[rows].tobytes() + self._indicators[rows].tobytes() + base
