"""Reading a compressed file as if it were not."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fsspec.compression import compr

from afed_lightning.errors import InputError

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
