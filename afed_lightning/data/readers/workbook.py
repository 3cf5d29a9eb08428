"""Spreadsheets: xlsx, xls and ods."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from afed_lightning.data import limits
from afed_lightning.data.readers.header import PREAMBLE, Expected, Record, tabulate
from afed_lightning.data.readers.outline import Merge, Outline, outlines
from afed_lightning.data.readers.packing import refusing_damage
from afed_lightning.data.readers.typed import cell_text
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError


def is_workbook(path: Path, start: bytes) -> bool:
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with refusing_damage(path), zipfile.ZipFile(path) as archive:
            limits.check_bytes(sum(member.file_size for member in archive.infolist()), str(path))
            return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(archive.namelist())
    return start.startswith(b"\xd0\xcf\x11\xe0")


def read_workbook(path: Path, expected: Expected) -> Iterator[Table]:
    try:
        with path.open("rb") as content:
            sheets = _checked_outlines(path) if content.peek().startswith(b"PK") else {}
            sheet = _choose(CalamineWorkbook.from_filelike(content), path, expected)
            head = list(islice(_records(sheet), PREAMBLE))
            header_line = head[expected.find([row for _, row in head])[1]][0] if head else 0
            merges = sheet.merged_cell_ranges or sheets.get(sheet.name, Outline()).merges
            yield from tabulate(_unmerged(sheet, merges, header_line), str(path), expected)
    except (CalamineError, ParseError) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}).") from None


def _checked_outlines(path: Path) -> dict[str, Outline]:
    with refusing_damage(path), zipfile.ZipFile(path) as archive:
        sheets = outlines(archive)
    for sheet in sheets.values():
        if sheet.mostly_void:
            raise InputError(
                f"{path} has a sheet of {sheet.filled:,} cells that reaches to row {sheet.rows:,} and column "
                f"{sheet.columns:,}. Delete the stray cells outside the table, or save the table as CSV."
            )
    return sheets


def _choose(workbook: CalamineWorkbook, path: Path, expected: Expected) -> CalamineSheet:
    """The sheet that was named, or else the one sheet that has the expected columns."""
    names, wanted = workbook.sheet_names, expected.sheet or expected.usual_sheet
    for name in names:
        if wanted and name_key(name) == name_key(wanted):
            return workbook.get_sheet_by_name(name)
    if expected.sheet:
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
            yield number, list(map(cell_text, row))


def _unmerged(sheet: CalamineSheet, merges: list[Merge], header_line: int) -> Iterator[Record]:
    """Below the header, each row of a merged range gets the value that the file keeps in its first row."""
    left = sheet.start[1] if sheet.start else 0
    starting = defaultdict(list)
    for (top, column), (bottom, _) in merges:
        if top >= header_line and 0 <= column - left < sheet.width:
            starting[top + 1].append((column - left, bottom + 1))
    running: dict[int, tuple[int, str]] = {}
    for line, row in _records(sheet):
        running |= {column: (last, row[column]) for column, last in starting.get(line, ())}
        for column, (last, value) in running.items():
            if line <= last:
                row[column] = value
        yield line, row
