"""Spreadsheets: xlsx, xls and ods."""

import fnmatch
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from afed_lightning.data import limits
from afed_lightning.data.readers.header import PREAMBLE, Expected, Record, tabulate
from afed_lightning.data.readers.packing import refusing_damage
from afed_lightning.data.readers.typed import cell_text
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)><(?!/)')
#: calamine takes 32 bytes for each cell up to the farthest one, filled or not.
_MOST_EMPTY_CELLS = 2**24


def is_workbook(path: Path, start: bytes) -> bool:
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with refusing_damage(path), zipfile.ZipFile(path) as archive:
            limits.check_bytes(sum(member.file_size for member in archive.infolist()), str(path))
            for sheet in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
                _refuse_stray_cells(archive.open(sheet), path)
            return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(archive.namelist())
    return start.startswith(b"\xd0\xcf\x11\xe0")


def read_workbook(path: Path, expected: Expected) -> Iterator[Table]:
    try:
        with path.open("rb") as content:
            sheet = _choose(CalamineWorkbook.from_filelike(content), path, expected)
            head = list(islice(_records(sheet), PREAMBLE))
            header_line = head[expected.find([row for _, row in head])[1]][0] if head else 0
            yield from tabulate(_unmerged(sheet, header_line), str(path), expected)
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}).") from None


def _refuse_stray_cells(sheet: IO[bytes], path: Path) -> None:
    filled, last_row, columns = 0, 0, {b"A"}
    while block := sheet.read(2**22):
        if cells := _FILLED_CELL.findall(block):
            letters, rows = zip(*cells, strict=True)
            filled, last_row, columns = filled + len(cells), max(last_row, *map(int, set(rows))), columns | set(letters)
    last_column = max(columns, key=lambda letters: (len(letters), letters)).decode()
    width = sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(last_column)))
    if last_row * width > max(_MOST_EMPTY_CELLS, 50 * filled):
        raise InputError(
            f"{path} has a sheet of {filled:,} cells that reaches to column {last_column} and row {last_row:,}. "
            "Delete the stray cells outside the table, or save the table as CSV."
        )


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
    for number, row in enumerate(sheet.iter_rows(), 1):
        if row.count("") < len(row):
            yield number, [cell_text(cell) for cell in row]


def _unmerged(sheet: CalamineSheet, header_line: int) -> Iterator[Record]:
    """Below the header, each row of a merged range gets the value that the file keeps in its first row."""
    left = sheet.start[1] if sheet.start else 0
    merges = defaultdict(list)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        if top >= header_line and 0 <= column - left < sheet.width:
            merges[top + 1].append((column - left, bottom + 1))
    running: dict[int, tuple[int, str]] = {}
    for line, row in _records(sheet):
        running |= {column: (last, row[column]) for column, last in merges.get(line, ())}
        for column, (last, value) in running.items():
            if line <= last:
                row[column] = value
        yield line, row
