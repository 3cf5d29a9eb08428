"""Images decoded once, into a file that every run maps into memory."""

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
import platformdirs
from filelock import FileLock

from afed_lightning.config import DataConfig
from afed_lightning.data.images import depth
from afed_lightning.data.images.containers import Container
from afed_lightning.data.images.depth import Levels
from afed_lightning.data.images.depth import levels as levels
from afed_lightning.errors import InputError
from afed_lightning.files import replacing

#: Called with what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]

#: Raise this when decoding changes, so that no cache from before is used.
_VERSION = 2
_BATCH = 64
#: A digest of each file's bytes, in hex; empty for an image that cannot be read.
_DIGEST = np.dtype("S32")
_FORMAT_1_LEVELS: Levels = {"integer": [0, 2**16], "float": [0, 2**8]}


@dataclass
class ImageFeatures:
    """Rows of a cache file. Only the path is pickled."""

    path: Path
    size: int
    #: For each row, its image's place in the file, and that image's digest.
    places: np.ndarray
    digests: np.ndarray
    levels: Levels | None = None

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, np.uint8, "r")).reshape(-1, self.size, self.size, 3)

    @cached_property
    def _ranges(self) -> np.ndarray:
        return _stored_ranges(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        places, levels = self.places[rows], _FORMAT_1_LEVELS if self.levels is None else self.levels
        return depth.rescale(self._pixels[places], self._ranges[places], levels)

    def content(self, rows: np.ndarray) -> bytes:
        return self.digests[rows].tobytes()


def cache_folder(data: DataConfig) -> Path:
    """The folder for decoded images and downloads. Deleting it loses nothing but time."""
    folder = Path(data.cache or platformdirs.user_cache_dir("afed", appauthor=False)).expanduser().absolute()
    try:
        # Private, since it holds the user's images.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The cache folder {folder} cannot be made: {error.strerror}. Set data.cache.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"The cache folder {folder} is read-only. Set data.cache to another.")
    return folder


def decoded(
    container: Container, names: Sequence[str], size: int, levels: Levels | None = None
) -> Iterator[tuple[int, bytes, np.ndarray]]:
    """The position, digest and pixels of each image that can be read. A format 1 model has no `levels`."""
    for position, digest, pixels, covered in _decode_all(container, names, size, own_range=levels is not None):
        yield position, digest, depth.rescale(np.array([pixels]), np.array([covered]), levels or {})[0]


def range_counts(path: Path, places: np.ndarray) -> np.ndarray:
    """Of these images of a cache file. Their sum over sites gives the set's `levels`."""
    return depth.range_counts(_stored_ranges(path)[places])


def cached(
    container: Container, names: Sequence[str], size: int, folder: Path, progress: Progress | None
) -> tuple[Path, np.ndarray]:
    """The file that holds these images decoded, made now if any of them changed, and their digests."""
    which = _digest(repr((_VERSION, container.path.resolve(), names, size)).encode()).decode()
    state = _digest(repr(container.state(names)).encode()).decode()
    digests, ranges = np.zeros(len(names), _DIGEST), np.zeros((len(names), 3), np.uint8)
    pixels = folder / f"{which}-{state}.pixels"
    beside = {pixels.with_suffix(".ranges"): ranges, pixels.with_suffix(".digests"): digests}
    sizes = {pixels: len(names) * size * size * 3} | {path: array.nbytes for path, array in beside.items()}
    with FileLock(folder / f"{which}.lock"):
        if not all(path.is_file() and path.stat().st_size == length for path, length in sizes.items()):
            for stale in folder.glob(f"*{which}-*"):
                stale.unlink()
            images = _with_progress(_decode_all(container, names, size), len(names), "Decoding", progress)
            with replacing(pixels) as scratch, scratch.open("wb") as file:
                file.truncate(sizes[pixels])
                for position, digest, image, covered in images:
                    digests[position], ranges[position] = digest, covered
                    file.seek(position * image.nbytes)
                    file.write(image.tobytes())
            for path, array in beside.items():
                with replacing(path) as scratch:
                    array.tofile(scratch)
        return pixels, np.fromfile(pixels.with_suffix(".digests"), _DIGEST)


def digests_only(container: Container, names: Sequence[str], progress: Progress | None) -> np.ndarray:
    """As `cached` gives them, but taking every file that is there for a sound image."""
    digests = np.zeros(len(names), _DIGEST)
    for position, content in _with_progress(container.read(names), len(names), "Reading", progress):
        digests[position] = _digest(content)
    return digests


def _decode_all(
    container: Container, names: Sequence[str], size: int, *, own_range: bool = True
) -> Iterator[tuple[int, bytes, np.ndarray, depth.Range]]:
    # Imported here, since torchvision takes seconds and a cached set does not need it.
    from loky import cpu_count

    from afed_lightning.data.images.decode import decode

    files = container.read(names)
    with ThreadPoolExecutor(min(8, cpu_count())) as pool:
        while batch := list(islice(files, _BATCH)):
            images = pool.map(lambda file: decode(file[1], size, own_range=own_range), batch)
            for (position, content), image in zip(batch, images, strict=True):
                if image:
                    yield position, _digest(content), *image


def _stored_ranges(path: Path) -> np.ndarray:
    return np.fromfile(path.with_suffix(".ranges"), np.uint8).reshape(-1, 3)


def _with_progress(items: Iterator[Any], total: int, doing: str, progress: Progress | None) -> Iterator[Any]:
    for done, item in enumerate(items):
        if progress and done % _BATCH == 0:
            progress(f"{doing} images", done, total)
        yield item
    if progress:
        progress(f"{doing} images", total, total)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[: _DIGEST.itemsize].encode()
