"""Putting into words which columns moved a row's margin."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from afed_lightning.data.apply import Chunk
from afed_lightning.learners.predictor import Predictor


def reason_columns(predictor: Predictor, chunk: Chunk, margin: np.ndarray, most: int) -> dict[str, pd.Series]:
    """`reason_1` and so on, each as `age = 23 (-0.412)`."""
    parts = predictor.contributions(chunk, margin)
    cells = pa.concat_arrays([_cells(chunk, column.name) for column in predictor.schema.inputs])
    found, rows = {}, np.arange(len(margin))
    for rank, column in enumerate(np.argsort(-np.abs(parts), kind="stable").T[:most], start=1):
        text = pc.binary_join_element_wise(cells.take(column * len(rows) + rows), _signed(parts[rows, column]), " ")
        found[f"reason_{rank}"] = text.to_pandas()
    return found


def _cells(chunk: Chunk, name: str) -> pa.Array:
    column = chunk.table[name]
    shown = pc.if_else(pc.equal(column.text, ""), "empty", column.text)
    return pc.binary_join_element_wise(name, shown, " = ").take(column.codes)


def _signed(parts: np.ndarray) -> pa.Array:
    distinct, index = np.unique(parts.round(3) + 0.0, return_inverse=True)
    return pa.array([f"({part:+.3f})" for part in distinct.tolist()], pa.string()).take(index)
