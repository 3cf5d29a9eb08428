"""Reading a compressed file as if it were not."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from afed_lightning.errors import InputError

_OPENERS: dict[tuple[bytes, ...], Any] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ",): lzma.open,
}
#: What a damaged, encrypted or unusual archive raises.
DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextmanager
def unpacked(path: Path, start: bytes) -> Iterator[IO[bytes]]:
    """The content of a plain, gzip, bzip2, xz or one-file zip file, given its first bytes."""
    try:
        with ExitStack() as stack:
            if start.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
                if len(names) != 1:
                    raise InputError(f"{path} holds {len(names):,} files. Unpack it, and name a file or the folder.")
                yield stack.enter_context(archive.open(names[0]))
            else:
                opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), open)
                yield stack.enter_context(opener(path, "rb"))
    except DAMAGE as error:
        raise InputError(f"{path} is damaged or cut short ({error}).") from None
