"""Spreadsheets: xlsx, xls and ods."""

import fnmatch
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from afed_lightning.data import limits
from afed_lightning.data.readers.header import PREAMBLE, Expected, Record, tabulate
from afed_lightning.data.readers.text import refusing_damage
from afed_lightning.data.readers.typed import cell_text
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

#: The (row, column) of its first cell and of its last, from 0.
Merge = tuple[tuple[int, int], tuple[int, int]]

_MOST_EMPTY_CELLS = 2**22
_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)><(?!/)')


@dataclass
class Outline:
    """What must be known of a sheet before calamine opens it.

    It takes 32 bytes for each cell up to the farthest filled one, so one stray cell can cost gigabytes. And it does not
    report the merged cells of an ods file.
    """

    filled: int = 0
    #: As far as the filled cells reach.
    rows: int = 0
    columns: int = 0
    merges: list[Merge] = field(default_factory=list)

    @property
    def mostly_void(self) -> bool:
        return self.rows * self.columns > max(_MOST_EMPTY_CELLS, 50 * self.filled)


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
    except (CalamineError, ElementTree.ParseError) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}).") from None


def _checked_outlines(path: Path) -> dict[str, Outline]:
    with refusing_damage(path), zipfile.ZipFile(path) as archive:
        sheets = _outlines(archive)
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


def _outlines(archive: zipfile.ZipFile) -> dict[str, Outline]:
    """By the name of an ods sheet, or the path of an xlsx sheet."""
    if "content.xml" in archive.namelist():
        return dict(_ods(archive.open("content.xml")))
    return {name: _xlsx(archive.open(name)) for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml")}


def _xlsx(sheet: IO[bytes]) -> Outline:
    outline = Outline()
    while block := sheet.read(2**22):
        if cells := _XLSX_CELL.findall(block):
            columns, rows = map(set, zip(*cells, strict=True))
            widths = (sum((letter - 64) * 26**i for i, letter in enumerate(column[::-1])) for column in columns)
            outline.filled += len(cells)
            outline.rows, outline.columns = max(outline.rows, *map(int, rows)), max(outline.columns, *widths)
    return outline


def _ods(content: IO[bytes]) -> Iterator[tuple[str, Outline]]:
    outline, row, column, in_row = Outline(), 0, 0, 0
    for _, element in ElementTree.iterparse(content):
        tag = element.tag.rpartition("}")[2]
        given = {name.rpartition("}")[2]: value for name, value in element.items()}
        if tag.endswith("table-cell"):
            if (spanned := int(given.get("number-rows-spanned", 1))) > 1:
                outline.merges.append(((row, column), (row + spanned - 1, column)))
            column += int(given.get("number-columns-repeated", 1))
            if "value-type" in given:
                in_row, outline.columns = in_row + 1, max(outline.columns, column)
        elif tag == "table-row":
            row += int(given.get("number-rows-repeated", 1))
            outline.filled, outline.rows = outline.filled + in_row, row if in_row else outline.rows
            column = in_row = 0
        elif tag == "table":
            yield given.get("name", ""), outline
            outline, row = Outline(), 0
        element.clear()
