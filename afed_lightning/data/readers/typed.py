"""Sources whose columns have types of their own: Parquet files and DataFrames."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from afed_lightning.data import limits
from afed_lightning.data.readers.header import titled
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

FRAME = "The DataFrame"


def read_parquet(path: Path) -> Iterator[Table]:
    try:
        with pq.ParquetFile(path) as file:
            names = file.schema_arrow.names
            limits.check(len(names), limits.COLUMNS, "columns", str(path), "Keep the ones that matter.")
            if not file.metadata.num_rows:
                yield titled(str(path), names, [pa.array([], pa.string())] * len(names))
            for batch in file.iter_batches(batch_size=1_000_000 // max(len(names), 1)):
                yield titled(str(path), names, [_cells(column) for column in batch.columns])
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}).") from None


def read_frame(frame: pd.DataFrame, name: str = FRAME) -> Table:
    """Its columns, and the levels of its index that have names."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The data must be a pandas DataFrame or a path, not {type(frame).__name__}.")
    limits.check(frame.shape[1], limits.COLUMNS, "columns", name, "Keep the ones that matter.")
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [*frame.items(), *((level, frame.index.get_level_values(level)) for level in levels)]
    return titled(name, [str(title) for title, _ in columns], [_from_pandas(values) for _, values in columns])


def with_digest(table: Table) -> Table:
    """For a table that came from no file, so that processes can tell whether they were given the same one."""
    digest = hashlib.sha256()
    for cells in table.cells.values():
        digest.update(pd.util.hash_array(cells.to_numpy()).tobytes())
    return replace(table, files=[replace(table.files[0], digest=digest.hexdigest()), *table.files[1:]])


def cell_text(value: Any) -> str:
    """One cell of a column of mixed types, as text that reads back as the same value."""
    if isinstance(value, float):
        text = repr(float(value)).removesuffix(".0")
        return f"{text}0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", text) else text
    return "" if value is None else str(value)


def _from_pandas(values: pd.Series | pd.Index) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(values, from_pandas=True)
        # Periods and intervals convert to their inner numbers, which are not what the user sees.
        if not isinstance(array.type, pa.BaseExtensionType):
            return _cells(array)
    return pa.array([cell_text(value) for value in values], pa.string())


def _cells(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Float64 for fractions, and text for all else, which keeps long whole numbers exact."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_float32(array.type) or pa.types.is_decimal(array.type):
        # Through text, so that a float32 0.1 is the 0.1 of a CSV file.
        return array.cast(pa.string()).cast(pa.float64())
    if pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    if pa.types.is_duration(array.type):
        return pa.array(array.to_pandas().dt.total_seconds())
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        return pa.array([cell_text(value) for value in array.to_pylist()], pa.string())
