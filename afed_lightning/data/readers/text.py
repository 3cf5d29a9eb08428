"""From a text file's bytes to its lines."""

import io
import re
from collections import deque
from collections.abc import Iterator
from typing import IO

import chardet

from afed_lightning.data import limits
from afed_lightning.errors import InputError

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NOT_TABLES = {
    r"<(!doctype|html|head|body|\?xml|!--|table|h1)": "a web page, not a table. Did a download fail?",
    r"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`.",
    r"\{\s*\"|\[\s*(\{|\[\s*[\"\d])": "JSON. Save it as CSV, Parquet or xlsx.",
    r"%PDF|SQLite format|.{0,999}?([\x00-\x08][^\n]{0,3}){4}": "not a table. It can be CSV, Parquet or xlsx.",
}
_START = 2**19
_LONGEST_LINE = 2**24


class Text:
    """A file's text, to be taken a line or a block at a time. What was taken can be put back."""

    def __init__(self, content: IO[bytes], name: str) -> None:
        self.name = name
        self._file = io.TextIOWrapper(content, _encoding(content, name), errors="replace", newline="")
        self._waiting: deque[str] = deque()
        #: The first lines, which are still to be taken.
        self.start = self.block(_START).lstrip("\ufeff")
        self.put_back(self.start)
        for pattern, what in _NOT_TABLES.items():
            if re.match(pattern, self.start.lstrip(), re.IGNORECASE | re.DOTALL):
                raise InputError(f"{name} is {what}")

    def __iter__(self) -> Iterator[str]:
        while line := self._waiting.popleft() if self._waiting else self._line():
            # DOS programs end a file with Ctrl-Z, and files that were joined keep their byte-order marks.
            yield line.strip("\x1a\ufeff")

    def block(self, size: int) -> str:
        """Whole lines: at least this many characters, where the file has them."""
        waiting = "".join(self._waiting)
        self._waiting.clear()
        return waiting + self._file.read(max(size - len(waiting), 0)) + self._line()

    def put_back(self, block: str) -> None:
        self._waiting.extendleft(reversed(io.StringIO(block, newline="").readlines()))

    def _line(self) -> str:
        line = self._file.readline(_LONGEST_LINE)
        if len(line) == _LONGEST_LINE:
            raise InputError(f"{self.name} has a line of over {_LONGEST_LINE:,} characters, so it is not a table.")
        return line


def _encoding(content: IO[bytes], name: str) -> str:
    """By the file's first block and its first that is not ASCII. The same pass holds the file to its limit."""
    sample, size = b"", 0
    while block := content.read(2**20):
        limits.check_bytes(size := size + len(block), name)
        if not sample or (not block.isascii() and sample.isascii()):
            sample += block
    content.seek(0)
    # Without the spaces, chardet takes a table whose first column is BMI for a bitmap.
    sample = b"    " * sample[:1].isalnum() + sample
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS, compat_names=False)
    if found["encoding"] in ("utf-16-le", "utf-16-be"):
        # It also prefers the byte order that turns a table of numbers into Chinese.
        return "utf-16-le" if sample[1::2].count(0) > sample[::2].count(0) else "utf-16-be"
    return found["encoding"] or "cp1252"
