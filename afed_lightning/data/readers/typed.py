"""Sources whose columns have types of their own: Parquet, the files of Stata, SAS and SPSS, and DataFrames."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from afed_lightning.data import limits
from afed_lightning.data.readers.header import titled
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.formats import FORMAT

FRAME = "The DataFrame"
_LIKE_THOUSANDS = re.compile(r"-?\d{1,3}\.\d{3}")


def read_parquet(path: Path, format: int = FORMAT) -> Iterator[Table]:
    # Converting a period is what makes pandas register its types with Arrow.
    pa.array(pd.PeriodIndex([], freq="D"))
    try:
        with pq.ParquetFile(path) as file:
            schema, done = file.schema_arrow, 0
            limits.check_columns(len(schema), str(path))
            # pandas stores a RangeIndex as its bounds alone.
            indexes = (schema.pandas_metadata or {}).get("index_columns", [])
            ranges = [index for index in indexes if isinstance(index, dict) and index["name"] is not None]
            ranges = [index for index in ranges if index["name"] not in schema.names]
            names = schema.names + [str(index["name"]) for index in ranges]
            if not file.metadata.num_rows:
                yield titled(str(path), names, [pa.array([], pa.string())] * len(names))
            for batch in file.iter_batches(batch_size=1_000_000 // max(len(names), 1)):
                rows = np.arange(done, done := done + len(batch))
                columns = batch.columns + [pa.array(index["start"] + index["step"] * rows) for index in ranges]
                yield titled(str(path), names, [_cells(column, format) for column in columns]).after(done - len(batch))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}).") from None


def _read_sas_transport(path: Path) -> pd.DataFrame:
    # pandas reads the format's zero as 16⁻⁶⁵.
    return pd.read_sas(path, format="xport", encoding="cp1252").replace(16.0**-65, 0.0)


#: By first bytes: the program, and what reads its files.
_PROGRAMS: dict[bytes, tuple[str, Callable[[Path], pd.DataFrame]]] = {
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": ("Stata", pd.read_stata),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", lambda path: pd.read_sas(path, format="sas7bdat", encoding="infer")),
    rb"HEADER RECORD\*{7}LIB": ("SAS", _read_sas_transport),
    rb"\$FL[23]@": ("SPSS", pd.read_spss),
}


def read_statistical(path: Path, start: bytes) -> Table | None:
    """With coded values as their labels. None if these first bytes are of none of the programs."""
    for magic, (program, read) in _PROGRAMS.items():
        if re.match(magic, start):
            limits.check_bytes(path.stat().st_size, str(path))
            try:
                frame = read(path)
            except ImportError:
                raise InputError(f"{path} is from SPSS, which needs: pip install 'afed-lightning[spss]'") from None
            # Their readers raise all kinds of errors on damaged files.
            except Exception as error:
                reason = " ".join(str(error).split())[:200]
                raise InputError(f"{path} cannot be read as a {program} file ({reason}). Save it as CSV.") from None
            return read_frame(frame, str(path))
    return None


def is_table(rows: Any) -> bool:
    """Whether this is a pandas, polars or Arrow table. A single column is none."""
    return hasattr(rows, "columns")


def as_frame(rows: Any) -> pd.DataFrame:
    """A DataFrame from a dict of columns, a dict that is one row, a list of such, or a polars or Arrow table."""
    if isinstance(rows, pd.DataFrame):
        return rows
    try:
        if isinstance(rows, Mapping):
            return pd.DataFrame(dict(rows) if any(map(pd.api.types.is_list_like, rows.values())) else [rows])
        if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
            return pd.DataFrame(list(rows))
        if hasattr(rows, "__arrow_c_stream__"):
            return pa.table(rows).to_pandas(integer_object_nulls=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {type(rows).__name__} that was given is no table: {error}.") from None
    raise InputError(
        f"The data must be a path, a pandas or polars DataFrame, a dict or a list of dicts, not {type(rows).__name__}."
    )


def read_frame(rows: Any, name: str = FRAME, format: int = FORMAT) -> Table:
    """The columns of anything that `as_frame` takes, and the levels of its index that have names."""
    frame = as_frame(rows)
    limits.check_columns(frame.shape[1], name)
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [*frame.items(), *((level, frame.index.get_level_values(level)) for level in levels)]
    return titled(name, [str(title) for title, _ in columns], [_from_pandas(values, format) for _, values in columns])


def cell_text(value: Any) -> str:
    """One cell of a column of mixed types, as text that reads back as the same value."""
    if isinstance(value, float):
        text = repr(float(value)).removesuffix(".0")
        return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text
    return "" if value is None else str(value)


def _from_pandas(values: pd.Series | pd.Index, format: int) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(values, from_pandas=True)
        # Periods and intervals convert to their inner numbers, which are not what the user sees.
        if not isinstance(array.type, pa.BaseExtensionType):
            return _cells(array, format)
    return _as_text(values)


def _cells(array: pa.Array | pa.ChunkedArray, format: int) -> pa.Array:
    """Float64 for fractions, and text for all else, which keeps long whole numbers exact."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        return _cells(array.dictionary, format).take(array.indices)
    # Format 1 took periods and intervals for their inner numbers, and rounded whole decimals to float64.
    if format > 1 and getattr(array.type, "extension_name", "").startswith("pandas."):
        return _as_text(array.to_pandas())
    if format > 1 and pa.types.is_decimal(array.type) and array.type.scale == 0:
        return array.cast(pa.string())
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
        return _as_text(array.to_pylist())


def _as_text(values: Any) -> pa.Array:
    return pa.array([cell_text(value) for value in values], pa.string())
