"""Encoding new rows under a trained model's inputs, and noting what training did not prepare it for."""

from collections.abc import Sequence

import numpy as np

from afed_lightning.data.columns.encoding import Categorical, Encoded, Input, Numeric, TableFeatures, unreadable
from afed_lightning.data.columns.weights import read_base
from afed_lightning.data.spelling import listing
from afed_lightning.data.table import Column, Table

#: A number is far out when it lies beyond the training range by this many times that range's width.
_FAR = 3


class InputReader:
    """Takes the chunks of one source. Each kind of note is made once for a column, with the first examples."""

    def __init__(self, inputs: Sequence[Input], base: Numeric | None) -> None:
        self.inputs, self.base = inputs, base
        self._notes: dict[str, str] = {}
        self._filled: set[str] = set()
        self._rows = 0

    def encode(self, table: Table) -> TableFeatures:
        encoded, empty = [], np.full(len(table), self.base is None)
        for fitted in self.inputs:
            column = table[fitted.name]
            cells, missing = (
                self._numbers(fitted, column) if isinstance(fitted, Numeric) else self._categories(fitted, column)
            )
            encoded.append(cells)
            empty &= missing
            if not missing.all():
                self._filled.add(fitted.name)
        if empty.any():
            sentence = "Some rows have no value for any input, so their predictions say nothing about them"
            self._notes.setdefault(sentence, f"row {self._rows + empty.argmax() + 1:,} is the first")
        self._rows += len(table)
        return TableFeatures(self.inputs, encoded, read_base(self.base, table) if self.base else None)

    def notes(self) -> list[str]:
        """On all rows so far."""
        empty = [fitted.name for fitted in self.inputs if fitted.name not in self._filled and self._rows]
        notes = [f"{name!r} is empty in every row, and is taken as missing." for name in empty]
        return notes + [f"{sentence}: {examples}." for sentence, examples in self._notes.items()]

    def _numbers(self, fitted: Numeric, column: Column) -> tuple[Encoded, np.ndarray]:
        notation, low, high = fitted.notation, fitted.edges[0], fitted.edges[-1]
        values = notation.read(column)
        self._note(column, unreadable(column, values), f"cells with no {notation.type} to read, taken as missing")
        reach, span = _FAR * (high - low), f"{notation.show(low)} to {notation.show(high)}"
        far = (values < low - reach) | (values > high + reach)
        self._note(column, far, f"{notation.type}s far outside the training range of about {span}")
        return fitted.encode(values), np.isnan(values)

    def _categories(self, fitted: Categorical, column: Column) -> tuple[Encoded, np.ndarray]:
        new, missing = fitted.slot(column) == np.arange(fitted.slots)[-2:, None]
        self._note(column, new, "categories that were rare or absent in training, and count for nothing")
        return fitted.encode(column), missing

    def _note(self, column: Column, rows: np.ndarray, what: str) -> None:
        sentence = f"{column.name!r} has {what}"
        if sentence not in self._notes and rows.any():
            self._notes[sentence] = listing(column.spellings(rows))
