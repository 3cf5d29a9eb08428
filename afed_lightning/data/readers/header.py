"""Finding the header among a file's first rows, and turning the rows below it into tables, without units and totals."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from afed_lightning.data import limits
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.formats import FORMAT

#: A line number, and the cells that start on that line.
Record = tuple[int, list[str]]

#: How far down the header may be.
PREAMBLE = 50
_PIECE_CELLS = 1_000_000
#: A spreadsheet pads its rows with up to 16,384 empty cells.
_WIDEST_ROW = 2**15
_FOOTER_LINES = 10
_SAVED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_NUMBER = re.compile(r"\s*-?[\d.,]+\s*")
_UNIT = re.compile(r"(?i)[(\[]\D.*[)\]]|[$€£¥%°].?|(?!n/a)\D{1,9}/\D{1,9}\d?|[cmk]?[gm]|lbs?|years?|days?|mmhg|usd|eur")
_TOTAL = re.compile(
    r"(?i)\W*(((grand )?totals?|summe|gesamt\w*)(\W+\d.*)?|(totals?|sum|source|notes?) ?:.*|\d+ (row|record)s?\b.*)"
)


@dataclass(frozen=True)
class Expected:
    """What the caller knows about a file before it is opened."""

    #: Columns that it should have, which tell the header from a title.
    names: Sequence[str] = ()
    #: Its columns in order, should it have no header; and one of them that it may then lack.
    header: Sequence[str] = ()
    optional: str | None = None
    sheet: str | None = None
    #: That of the model that the rows are for. Format 1 read some typed columns in another way.
    format: int = FORMAT
    #: The sheet that the model was trained on, which a workbook of new rows need not have.
    usual_sheet: str | None = None

    @cached_property
    def _keys(self) -> set[str]:
        return {name_key(name) for name in (*self.names, *self.header)}

    def find(self, rows: Sequence[list[str]]) -> tuple[int, int]:
        """How many expected names the likeliest header among these rows has, and its position."""
        best = (0, 0)
        for position, row in enumerate(rows[:PREAMBLE]):
            hits = len(self._keys.intersection(map(name_key, row[: limits.COLUMNS + 1])))
            if hits > best[0]:
                best = (hits, position)
            if hits == len(self._keys):
                break
        return best


def usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def tabulate(
    records: Iterator[Record],
    name: str,
    expected: Expected,
    blocks: Callable[[list[str]], Iterable[tuple[list[pa.Array], np.ndarray]]] = lambda header: (),
) -> Iterator[Table]:
    """At least one table, with no rows if the file has only a header.

    Given the header, `blocks` may read on from the last record in a faster way, and yield columns and their lines.
    """
    records = (record for record in records if any(map(str.strip, record[1])))
    head = []
    for line, row in islice(records, 2 * PREAMBLE):
        if len(row) > _WIDEST_ROW:
            limits.check_columns(len(row), name)
        head.append((line, row))
    if not head:
        raise InputError(f"{name} is empty.")
    notes: list[str] = []
    header, start = _header([row for _, row in head], name, expected, notes)
    limits.check_columns(width := len(header), name)
    if start and _starts_with_units([row for _, row in head[start:]]):
        notes.append(f"{name}, line {head.pop(start)[0]}: passed over as a row of units.")

    # One flat list of strings, since millions of little lists keep the garbage collector busy.
    cells: list[str] = []
    lines: list[int] = []
    footer: list[Record] = []
    started = False

    def add(line: int, row: list[str]) -> None:
        if len(row) != width:
            if len(row) < width or "".join(row[width:]).strip():
                raise InputError(
                    f"{name}, line {line}: {len(row)} cells where there are {width} columns. "
                    "Is a cell missing, or a separator inside one not quoted?"
                )
            row = row[:width]
        if row != header:
            cells.extend(row)
            lines.append(line)

    for line, row in chain(head[start:], records):
        if len(row) < width and row[0].startswith(("#", "```")):
            continue
        if (len(row) < width or "" in row) and len(footer) < _FOOTER_LINES and _could_be_footer(row, width):
            footer.append((line, row))
            continue
        while footer:
            add(*footer.pop(0))
        add(line, row)
        if len(cells) >= _PIECE_CELLS:
            yield _piece(name, header, cells, lines)
            cells, lines, started = [], [], True
            if line >= head[-1][0]:
                yield from (titled(name, header, *block) for block in blocks(header))
    if footer:
        texts = listing(" ".join(filter(None, row)) for _, row in footer)
        notes.append(f"{name}, line {footer[0][0]}: passed over as a total or a remark below the table: {texts}.")
    if cells or notes or not started:
        yield replace(_piece(name, header, cells, lines), notes=notes)


def titled(name: str, header: Sequence[str], columns: Sequence[pa.Array], lines: np.ndarray | None = None) -> Table:
    """Name the columns, without a saved pandas index. A column with no title is named by its position."""
    titles = [title.strip().lstrip("\ufeff") for title in header]
    kept = [i for i, title in enumerate(titles) if not _SAVED_INDEX.fullmatch(title) or (i and not title)]
    return Table.of(name, [titles[i] or f"column {i + 1}" for i in kept], [columns[i] for i in kept], lines)


def _header(rows: list[list[str]], name: str, expected: Expected, notes: list[str]) -> tuple[list[str], int]:
    """The column names, and the position of the first row of data."""
    hits, position = expected.find(rows)
    if expected.header and hits < min(2, len(expected.header)):
        width = usual_width(rows)[1]
        if width > len(expected.header):
            # A separator at the end of each line is no column.
            width = max(len(expected.header), *(_reach(row[:width]) for row in rows))
        shorter = [title for title in expected.header if title != expected.optional]
        header = list(expected.header) if width == len(expected.header) else shorter
        if width != len(header):
            raise InputError(
                f"{name} has {width} columns and no header, but data.columns names {len(expected.header)}."
            )
        # Only a line of one cell can be a title here. Any other is a row, and must fit.
        return header, next((i for i, row in enumerate(rows) if _filled(row) > 1), 0)
    if not hits:
        fullest = max(map(_filled, rows))
        position = next(i for i, row in enumerate(rows) if _filled(row) > fullest / 2)
    header, below = rows[position], rows[position + 1 :]
    if not hits and sum(bool(_NUMBER.fullmatch(title)) for title in header) > len(header) / 4:
        raise InputError(f"{name} seems to have no header. Give its column names in data.columns.")
    if len(below) > 1 and all(len(row) == len(header) + 1 for row in below):
        # R writes row names with no title above them. They are 1 to n until the rows are filtered, sorted or named.
        first = [row[0] for row in below]
        if first == [str(i) for i in range(1, len(below) + 1)]:
            header = ["", *header]
        elif len(set(first) - {""}) == len(first) and any(row[-1].strip() for row in below):
            header = ["", *header]
            notes.append(f"{name} has one cell more in each row than titles. The first is passed over as R's row name.")
    if not header[-1].strip():
        header = header[: max(_reach(row[: len(header)]) for row in [header, *below])]
    return header, position + 1


def _filled(row: list[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def _reach(row: list[str]) -> int:
    """How wide it is without the empty cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def _piece(name: str, header: list[str], cells: list[str], lines: list[int]) -> Table:
    width, height = len(header), len(lines)
    by_column = pa.array(cells, pa.string()).take(np.arange(len(cells)).reshape(height, width).T.ravel())
    columns = [by_column.slice(column * height, height) for column in range(width)]
    return titled(name, header, columns, np.array(lines, np.int64))


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has no number, and a unit such as `kg` or `(years)` above a number; or only rules."""
    if len(rows) < 2 or any(map(_NUMBER.fullmatch, rows[0])):
        return False
    # A row of nothing but single dashes may be one whose every value is missing.
    if not "".join(rows[0]).strip("- ") and {*map(str.strip, rows[0])} != {"-"}:
        return True
    return any(_UNIT.fullmatch(unit.strip()) and _NUMBER.fullmatch(cell) for unit, cell in zip(*rows[:2], strict=False))


def _could_be_footer(row: list[str], width: int) -> bool:
    """Of a row that lacks cells: whether it starts like a total, or is one sentence."""
    first, *others = filter(None, map(str.strip, row))
    return bool(_TOTAL.fullmatch(first)) or (first.count(" ") > 1 and width > 2 and not others)
