"""What must be known of a workbook's sheets before calamine opens them.

It takes 32 bytes for each cell up to the farthest filled one, so that one stray cell can cost gigabytes. And it does
not report the merged cells of an ods file.
"""

import fnmatch
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

#: The (row, column) of its first cell and of its last, from 0.
Merge = tuple[tuple[int, int], tuple[int, int]]

_MOST_EMPTY_CELLS = 2**22
_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)><(?!/)')


@dataclass
class Outline:
    filled: int = 0
    #: As far as the filled cells reach.
    rows: int = 0
    columns: int = 0
    merges: list[Merge] = field(default_factory=list)

    @property
    def mostly_void(self) -> bool:
        return self.rows * self.columns > max(_MOST_EMPTY_CELLS, 50 * self.filled)


def outlines(archive: zipfile.ZipFile) -> dict[str, Outline]:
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
