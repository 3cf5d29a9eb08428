"""CSV and its relatives, with whatever separator, and ARFF, which is CSV under a list of its columns.

Python's `csv` reads any dialect and knows its line. Arrow is several times faster, and takes over in a long file for
as long as the rows are so regular that the two cannot differ.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from afed_lightning.data.readers.header import PREAMBLE, Expected, Record, tabulate, usual_width
from afed_lightning.data.readers.text import Text
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

#: Read after the last line: if it does not come back as a row of its own, a quote was left open.
_END = "\x1fend\x1f"
_BLOCK = 2**22
#: A file's last characters are left to `csv`, since they may be a line of totals.
_TAIL = 2**15
_ARFF = re.compile(r"(?:%[^\r\n]*|\s)*+@relation\s", re.IGNORECASE)
_ARFF_COLUMN = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))""", re.IGNORECASE)


def read_delimited(content: IO[bytes], name: str, expected: Expected) -> Iterator[Table]:
    text = Text(content, name)
    if _ARFF.match(text.start):
        return tabulate(_arff_records(text), name, expected)
    head = list(islice(io.StringIO(text.start, newline=""), 2 * PREAMBLE))
    reader = _Reader(text, _separator(head, expected))
    return tabulate(reader.records(), name, expected, reader.regular_blocks)


def _separator(lines: list[str], expected: Expected) -> str:
    """The one under which the expected names appear; failing that, under which the rows are most even."""

    def merit(separator: str) -> tuple[int, ...]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return (-1,)
        hits, (even, width) = expected.find(rows)[0], usual_width(rows)
        # Any prose has spaces, so they separate cells only if that gives the expected columns.
        if separator == " " and hits < 2 and width != len(expected.header):
            return (-1,)
        return hits, even, width

    sample = "".join(lines)
    # Commas come late, and so lose a tie, because they also occur inside numbers.
    present = [separator for separator in "\t;|," if separator in sample] or [","]
    if not any(separator in line for line in lines[:1] for separator in present):
        present.append(" ")
    return present[0] if len(present) == 1 else max(present, key=merit)


class _Reader:
    def __init__(self, text: Text, separator: str, lines_taken: int = 0) -> None:
        self.text, self.separator = text, separator
        #: Lines that `csv` did not see, and so did not count.
        self.lines_taken = lines_taken

    def records(self, **dialect: Any) -> Iterator[Record]:
        reader = csv.reader(chain(self.text, [_END]), delimiter=self.separator, skipinitialspace=True, **dialect)
        self._csv = reader
        line, fault = self.lines_taken + 1, "a quote is never closed"
        try:
            for row in reader:
                if row and row[-1].endswith(_END):
                    if row == [_END]:
                        return
                    break
                yield line, row
                line = self.lines_taken + reader.line_num + 1
        except csv.Error:
            fault += f", or a cell has over {csv.field_size_limit():,} characters"
        raise InputError(f"{self.text.name}, line {line}: {fault}.")

    def regular_blocks(self, header: list[str]) -> Iterator[tuple[list[pa.Array], np.ndarray]]:
        """The columns and the lines of the next rows, up to the first block that needs a closer look."""
        while True:
            block = self.text.block(_BLOCK)
            body = block[: block.rfind("\n", 0, -_TAIL) + 1]
            columns = self._parse(body, header)
            self.text.put_back(block[len(body) :] if columns else block)
            if not columns:
                return
            lines = body.count("\n") + ("\r" in body and body.count("\r") - body.count("\r\n"))
            starts = np.arange(lines) if lines == len(columns[0]) else _row_starts(body)
            yield columns, self.lines_taken + self._csv.line_num + 1 + starts
            self.lines_taken += lines

    def _parse(self, body: str, header: list[str]) -> list[pa.Array] | None:
        """None if there is a stray quote, a space before a cell, a ragged or empty row, or the header again."""
        ends, content = re.escape(self.separator) + r"\r\n", body.encode()
        regular = rf'^(?:(?:"(?:[^"]|"")*"|[^ "{ends}][^"{ends}]*|)[{ends}])+$'
        if self.separator == " " or "\ufeff" in body or not pc.match_substring_regex(content, regular).as_py():
            return None
        names = list(map(str, range(len(header))))
        try:
            table = suspects = pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        for name, title in zip(names, header, strict=True):
            cells = pc.utf8_trim_whitespace(suspects[name])
            if not len(suspects := suspects.filter(pc.is_in(cells, pa.array(["", title.strip()])))):
                return [column.combine_chunks() for column in table.columns]
        return None


def _row_starts(body: str) -> np.ndarray:
    """Which lines of a regular block start a row: those that are neither empty nor inside a quoted cell."""
    lines = io.StringIO(body, newline="").readlines()
    quotes = np.array([line.count('"') for line in lines])
    return np.flatnonzero(((quotes.cumsum() - quotes) % 2 == 0) & [bool(line.strip("\r\n")) for line in lines])


def _arff_records(text: Text) -> Iterator[Record]:
    """SciPy's reader takes no string attribute, no accent, and no quoted value unless the first row has one."""
    names, number = [], 0
    for number, line in enumerate(text, 1):  # noqa: B007
        if match := _ARFF_COLUMN.match(line):
            names.append("".join(match.groups("")))
        elif line.strip().lower() == "@data":
            break
    yield number, names
    quoted = re.search(r"""(?m)^(?!%)(?:.*?[{,] *)?(['"])""", text.start.replace("\r", "\n"))
    for start, row in _Reader(text, ",", number).records(quotechar=quoted[1] if quoted else "'", escapechar="\\"):
        if row and row[0].startswith("{"):
            raise InputError(f"{text.name} is sparse ARFF. Save it as dense ARFF, or as CSV.")
        if row and not row[0].startswith("%"):
            yield start, row
