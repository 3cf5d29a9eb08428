"""A DataFrame as lines of CSV. pandas formats each cell in Python, and Arrow's writer quotes all text."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from afed_lightning.files import spreadsheet_text


def header_line(frame: pd.DataFrame) -> bytes:
    return csv_lines(pd.DataFrame([list(frame)]))


def csv_lines(frame: pd.DataFrame, fractions: tuple[str, ...] = ()) -> bytes:
    """Cells are written as `str` gives them, but Arrow formats the columns of `fractions`. No text is a formula."""
    cells = [
        pa.array(values).cast(pa.string()) if name in fractions and values.dtype.kind == "f" else _text(values)
        for name, values in frame.items()
    ]
    lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    return "\r\n".join([*lines.to_pylist(), ""]).encode()


def _text(values: pd.Series) -> pa.Array:
    codes, distinct = pd.factorize(values)
    text = pa.array(distinct.astype(str).to_numpy(), pa.string())
    odd = pc.match_substring_regex(text, r'^[^0-9A-Za-z]|[",\r\n]')
    tidied = pa.array([_quoted(spreadsheet_text(cell)) for cell in text.filter(odd).to_pylist()], pa.string())
    return pc.replace_with_mask(text, odd, tidied).take(pa.array(codes, mask=codes < 0))


def _quoted(cell: str) -> str:
    return '"{}"'.format(cell.replace('"', '""')) if any(mark in cell for mark in '",\r\n') else cell
