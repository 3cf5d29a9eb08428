"""From a text file's bytes, compressed or not, to its lines."""

import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import chardet
from fsspec.compression import compr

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
#: fsspec goes by a file's name, and we by its first bytes.
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY": "bz2", rb"\xfd7zXZ": "xz", rb"PK\x03\x04": "zip"}
#: What a damaged, encrypted or unusual archive raises.
DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged or cut short ({reason}). Copy or download it again.") from None


@contextmanager
def unpacked(path: Path, start: bytes) -> Iterator[IO[bytes]]:
    """The content of a plain, gzip, bzip2, xz or one-file zip file, given its first bytes."""
    compression = next((name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None)
    with refusing_damage(path), path.open("rb") as file:
        member = {"filename": _only_member(file, path)} if compression == "zip" else {}
        with compr[compression](file, mode="rb", **member) as content:
            yield content


def _only_member(file: IO[bytes], path: Path) -> str:
    names = [name for name in zipfile.ZipFile(file).namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names):,} files. Unpack it, and name a file or the folder.")
    return names[0]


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
    detected = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS, compat_names=False)
    if detected["encoding"] in ("utf-16-le", "utf-16-be"):
        # It also prefers the byte order that turns a table of numbers into Chinese.
        return "utf-16-le" if sample[1::2].count(0) > sample[::2].count(0) else "utf-16-be"
    return detected["encoding"] or "cp1252"
