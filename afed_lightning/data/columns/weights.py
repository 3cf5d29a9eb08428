"""Row weights and an existing model's scores: the columns of numbers in which every row must have one."""

from dataclasses import asdict, dataclass
from typing import Annotated

import numpy as np
from annotated_types import Gt

from afed_lightning.data import requests
from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import Numeric
from afed_lightning.data.columns.quantities import describe, infer_quantities
from afed_lightning.data.table import Column, Table
from afed_lightning.errors import InputError
from afed_lightning.federation.arguments import ColumnName

#: Weights are summed digit by digit in this base, so the total is the same however the rows are spread over sites.
_BASE = 2.0**24
_PLACES = _BASE ** np.arange(-3, 3)
_HEAVIEST = 1e18


@dataclass(frozen=True)
class Weight:
    """The column of row weights."""

    column: ColumnName
    notation: Notation
    #: Of the training rows at all sites.
    mean: Annotated[float, Gt(0)] = 1.0

    def read(self, table: Table) -> np.ndarray:
        """Each row's weight, divided by `mean`. A negative or missing one is refused."""
        column = table[self.column]
        weights = self.notation.read(column)
        _refuse(column, ~((weights >= 0) & (weights <= _HEAVIEST)), f"A weight must be a number from 0 to {_HEAVIEST}")
        return weights / self.mean


def read_base(base: Numeric, table: Table) -> np.ndarray:
    """Each row's score under `model.base`. A missing one is refused."""
    column = table[base.name]
    scores = base.notation.read(column)
    if table.isolated:
        # Under differential privacy one row may not end the job, since that would show that it is there.
        return np.where(np.isnan(scores), base.fill, scores)
    _refuse(column, np.isnan(scores), "model.base needs a score in every row")
    return scores


def _refuse(column: Column, wrong: np.ndarray, rule: str) -> None:
    if wrong.any():
        row = wrong.argmax()
        cell = repr(column.cell(row)) if column.cell(row) else "empty"
        raise InputError(f"{column.table.locate(row)}: {column.name!r} is {cell}. {rule}. Correct or remove the row.")


def digit_sums(weights: np.ndarray) -> np.ndarray:
    """The sum of the weights' digits at each place, and last the number of rows."""
    return np.array([*((weights // place % _BASE).sum() for place in _PLACES), len(weights)], np.int64)


def infer_weight(context: SchemaContext, *, training: bool) -> Weight | None:
    """How `data.weight` is written, and its mean over the training rows, or else over all rows."""
    if not (name := context.data.weight):
        return None
    cells = describe(context, [name], training=training)[name]
    weight = Weight(name, infer_quantities(context, {name: ("number", cells)}, training=training)[name].notation)
    sums, _ = context.sum(requests.SUM_WEIGHTS, weight=asdict(weight), training=training)
    if not sums[:-1].any():
        raise InputError(f"Every weight in {name!r} is zero. Name another column in data.weight.")
    return Weight(name, weight.notation, float(sums[:-1] @ _PLACES / sums[-1]))
