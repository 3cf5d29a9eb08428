"""Files by name, whether they lie in a folder or in an archive. Nothing is ever extracted to disk."""

import os
import re
import tarfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from fsspec.implementations.zip import ZipFileSystem

from afed_lightning.data import limits
from afed_lightning.data.readers.text import DAMAGE, refusing_damage
from afed_lightning.data.spelling import natural

IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGES)


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


class Container(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def names(self) -> list[str]:
        """Its files, as relative paths with `/`. Hidden ones, such as macOS's `._` twins, are passed over."""
        return [name for name in self._list() if not re.search(r"(^|/)\.[^/]", name)]

    @cached_property
    def images(self) -> list[str]:
        return sorted(filter(is_image, self.names), key=natural)

    def state(self, names: Sequence[str]) -> list[tuple[int, ...]]:
        """Something that changes when any of these files does."""
        return [_stamp(self.path)]

    @abstractmethod
    def _list(self) -> list[str]: ...

    @abstractmethod
    def read(self, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        """Positions in `names` with their content, in any order. Unreadable ones are skipped."""


class Folder(Container):
    """It also reads absolute paths, and those that lead outside it, as a user's own table may list."""

    def _list(self) -> list[str]:
        names, seen = [], set()
        for folder, inner, files in os.walk(self.path, followlinks=True):
            real = os.path.realpath(folder)
            inner[:] = [] if real in seen else sorted(name for name in inner if not name.startswith("."))
            prefix = f"{Path(folder).relative_to(self.path).as_posix()}/".removeprefix("./")
            names += [] if real in seen else [prefix + file for file in files]
            seen.add(real)
        return names

    def state(self, names: Sequence[str]) -> list[tuple[int, ...]]:
        return [_stamp(self.path / name) for name in names]

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        for position, name in enumerate(names):
            file = self.path / name
            try:
                if file.is_file() and file.stat().st_size <= limits.IMAGE_BYTES:
                    yield position, file.read_bytes()
            except (OSError, ValueError):
                continue


class Zip(Container):
    @cached_property
    def _archive(self) -> ZipFileSystem:
        with refusing_damage(self.path):
            # An open file, since fsspec would take some paths for patterns or URLs.
            return ZipFileSystem(self.path.open("rb"))

    def _list(self) -> list[str]:
        return self._archive.find("")

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        for position, name in enumerate(names):
            with suppress(*DAMAGE):
                if self._archive.size(name) <= limits.IMAGE_BYTES:
                    yield position, self._archive.cat_file(name)


class Tar(Container):
    """Not through fsspec, which searches the whole list of members for each one that it opens."""

    @cached_property
    def _archive(self) -> tarfile.TarFile:
        with refusing_damage(self.path):
            return tarfile.open(self.path)

    @cached_property
    def _members(self) -> dict[str, tarfile.TarInfo]:
        with refusing_damage(self.path):
            return {member.name: member for member in self._archive if member.isfile()}

    def _list(self) -> list[str]:
        return list(self._members)

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        positions = defaultdict(list)
        for position, name in enumerate(names):
            positions[name].append(position)
        # In the archive's own order, since going back in a compressed stream starts it again.
        with refusing_damage(self.path):
            for name, member in self._members.items():
                wanted = name in positions and member.size <= limits.IMAGE_BYTES
                if wanted and (file := self._archive.extractfile(member)):
                    content = file.read()
                    yield from ((position, content) for position in positions[name])


def container_at(path: Path) -> Container | None:
    """None if this is neither a folder nor named like an archive."""
    if path.is_dir():
        return Folder(path)
    if path.name.lower().endswith(_TARS):
        return Tar(path)
    return Zip(path) if path.suffix.lower() == ".zip" else None


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
