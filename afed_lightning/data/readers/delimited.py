"""CSV and its relatives, in whatever encoding and with whatever separator."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from afed_lightning.data import limits
from afed_lightning.data.readers.header import PREAMBLE, Expected, Record, tabulate, usual_width
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TABLES = {
    r"<(!doctype|html|head|body|\?xml|!--|table|h1)": "a web page, not a table. Did a download fail?",
    r"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`.",
    r"\{\s*\"|\[\s*(\{|\[\s*[\"\d])": "JSON. Save it as CSV, Parquet or xlsx.",
    r"%PDF|SQLite format|.{0,999}?([\x00-\x08][^\n]{0,3}){4}": "not a table. It can be CSV, Parquet or xlsx.",
}
_SAMPLE = 2**16
_LONGEST_LINE = 2**24
#: Read after the last line: if it does not come back as a row of its own, a quote was left open.
_END = "\x1fend\x1f"


def read_delimited(content: IO[bytes], name: str, expected: Expected) -> Iterator[Table]:
    with io.TextIOWrapper(content, _encoding(content, name), errors="replace", newline="") as text:
        lines = _lines(text, name)
        head = list(islice(lines, 2 * PREAMBLE))
        start = "".join(head)[:_SAMPLE].lstrip()
        for pattern, what in _NOT_TABLES.items():
            if re.match(pattern, start, re.IGNORECASE | re.DOTALL):
                raise InputError(f"{name} is {what}")
        yield from tabulate(_records(chain(head, lines), _separator(head, expected), name), name, expected)


def _encoding(content: IO[bytes], name: str) -> str:
    """By the byte-order mark; else UTF-8 if the whole file is valid as that; else Windows-1252."""
    start = content.read(_SAMPLE)
    encoding = next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)
    if not encoding and start.count(0) > len(start) / 4:
        encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    decoder, size = codecs.getincrementaldecoder("utf-8")(), 0
    for block in chain([start], iter(lambda: content.read(2**20), b""), [b""]):
        size += len(block)
        limits.check(size, limits.FILE_BYTES, "bytes", name, "Split it, or save it as Parquet.")
        try:
            if not encoding:
                decoder.decode(block, final=not block)
        except UnicodeDecodeError:
            encoding = "cp1252"
    content.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
    return encoding or "utf-8"


def _lines(text: IO[str], name: str) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"{name} has a line of over {_LONGEST_LINE:,} characters, so it is not a table.")
        # DOS programs end a file with Ctrl-Z.
        yield line.rstrip("\x1a")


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


def _records(lines: Iterable[str], separator: str, name: str) -> Iterator[Record]:
    reader = csv.reader(chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if row and row[-1].endswith(_END):
                if row == [_END]:
                    return
                break
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        long = f"a cell has over {csv.field_size_limit():,} characters"
        raise InputError(f"{name}, line {line}: a quote is never closed, or {long}.") from None
    raise InputError(f"{name}, line {line}: a quote is never closed.")
