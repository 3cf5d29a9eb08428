"""Pictures decoded once, into a file that every run maps into memory."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from afed_lightning.data.pictures.albums import Album
from afed_lightning.files import replacing

#: Told what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]

#: Raise this when decoding changes, so that no cache from before is used.
_VERSION = 1
_BATCH = 64
#: A digest of each file's bytes, in hex; empty for a picture that cannot be read.
_DIGEST = np.dtype("S32")


@dataclass
class PictureFeatures:
    """Rows of a cache file. Only the path is pickled."""

    path: Path
    size: int
    #: For each row, its picture's place in the file, and that picture's digest.
    places: np.ndarray
    digests: np.ndarray

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, np.uint8, "r")).reshape(-1, self.size, self.size, 3)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self._pixels[self.places[rows]]

    def content(self, rows: np.ndarray) -> bytes:
        return self.digests[rows].tobytes()


def decoded(album: Album, names: Sequence[str], size: int) -> Iterator[tuple[int, bytes, np.ndarray]]:
    """The position, digest and pixels of each picture that can be read."""
    # Imported here, since torchvision takes seconds and a cached set does not need it.
    from afed_lightning.data.pictures.decode import decode

    files = album.read(names)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while batch := list(islice(files, _BATCH)):
            pictures = pool.map(lambda file: decode(file[1], size), batch)
            for (position, content), pixels in zip(batch, pictures, strict=True):
                if pixels is not None:
                    yield position, _digest(content), pixels


def cached(
    album: Album, names: Sequence[str], size: int, folder: Path, progress: Progress | None
) -> tuple[Path, np.ndarray]:
    """The file that holds these pictures decoded, made now if any of them changed, and their digests."""
    which = _digest(repr((_VERSION, album.path.resolve(), names, size)).encode()).decode()
    state = _digest(repr(album.state(names)).encode()).decode()
    pixels, index = (folder / f"{which}-{state}.{suffix}" for suffix in ("pixels", "digests"))
    sizes = {pixels: len(names) * size * size * 3, index: len(names) * _DIGEST.itemsize}
    with FileLock(folder / f"{which}.lock"):
        if not all(file.is_file() and file.stat().st_size == length for file, length in sizes.items()):
            for stale in folder.glob(f"*{which}-*"):
                stale.unlink()
            digests = np.zeros(len(names), _DIGEST)
            with replacing(pixels) as scratch, scratch.open("wb") as file:
                file.truncate(sizes[pixels])
                for position, digest, picture in _told(decoded(album, names, size), len(names), "Decoding", progress):
                    digests[position] = digest
                    file.seek(position * picture.nbytes)
                    file.write(picture.tobytes())
            with replacing(index) as scratch:
                digests.tofile(scratch)
        return pixels, np.fromfile(index, _DIGEST)


def digests_only(album: Album, names: Sequence[str], progress: Progress | None) -> np.ndarray:
    """As `cached` gives them, but taking every file that is there for a sound picture."""
    digests = np.zeros(len(names), _DIGEST)
    for position, content in _told(album.read(names), len(names), "Reading", progress):
        digests[position] = _digest(content)
    return digests


def _told(items: Iterator[Any], total: int, doing: str, progress: Progress | None) -> Iterator[Any]:
    for done, item in enumerate(items):
        if progress and done % _BATCH == 0:
            progress(f"{doing} pictures", done, total)
        yield item
    if progress:
        progress(f"{doing} pictures", total, total)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[: _DIGEST.itemsize].encode()
