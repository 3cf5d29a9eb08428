"""Spreadsheets: xlsx, xls and ods."""

import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from afed_lightning.data import limits
from afed_lightning.data.readers.header import PREAMBLE, Expected, Record, tabulate
from afed_lightning.data.readers.typed import cell_text
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError


def is_workbook(path: Path, start: bytes) -> bool:
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.check(size, limits.FILE_BYTES, "bytes", str(path), "Split it, or save it as Parquet.")
            return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(archive.namelist())
    return start.startswith(b"\xd0\xcf\x11\xe0")


def read_workbook(path: Path, expected: Expected) -> Iterator[Table]:
    try:
        with path.open("rb") as content:
            sheet = _choose(CalamineWorkbook.from_filelike(content), path, expected)
            yield from tabulate(_records(sheet), str(path), expected)
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}).") from None


def _choose(workbook: CalamineWorkbook, path: Path, expected: Expected) -> CalamineSheet:
    """The sheet that was named, or else the one sheet that has the expected columns."""
    names = workbook.sheet_names
    for name in names:
        if expected.sheet and name_key(name) == name_key(expected.sheet):
            return workbook.get_sheet_by_name(name)
    # A model remembers its training sheet, but a workbook of new rows need not have it.
    if expected.sheet and expected.optional is None:
        raise InputError(f"{path} has no sheet {expected.sheet!r} (data.sheet). It has {listing(names)}.")
    sheets = [sheet for sheet in map(workbook.get_sheet_by_name, names) if sheet.height]
    if not sheets:
        raise InputError(f"{path} is empty.")
    hits = [expected.find([row for _, row in islice(_records(sheet), PREAMBLE)])[0] for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, hits, strict=True) if count == max(hits)]
    if len(best) > 1 and max(hits):
        raise InputError(
            f"{path} has the columns on several sheets: {listing(sheet.name for sheet in best)}. "
            "Name one in data.sheet, or save it alone."
        )
    return best[0]


def _records(sheet: CalamineSheet) -> Iterator[Record]:
    rows: Iterator[list[Any]] = sheet.iter_rows()
    return ((number, [cell_text(cell) for cell in row]) for number, row in enumerate(rows, 1))
