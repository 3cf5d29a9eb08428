"""A frozen backbone's features, computed once for each image and cached."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from afed_lightning.config import Config
from afed_lightning.data.images import store
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.images.containers import Container
from afed_lightning.data.images.store import ImageFeatures, Progress
from afed_lightning.errors import InputError

#: Raise this when decoding or pooling changes, so that no cache from before is used.
_VERSION = 1
#: Images between two writes to the cache, which is the most that an interruption loses.
_CHUNK = 64


@dataclass
class FrozenFeatures:
    #: Standardised, and the digest of each row's image.
    values: np.ndarray
    digests: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self.values[rows]

    def content(self, rows: np.ndarray) -> bytes:
        return self.digests[rows].tobytes()


def cached(
    backbone: Backbone, images: ImageFeatures, folder: Path, accelerator: str, progress: Progress | None
) -> np.ndarray:
    """[images, width]. The cache knows an image by its content, so it serves any set that has that image."""
    key = hashlib.sha256(repr((_VERSION, backbone.digest, images.size, images.levels)).encode()).hexdigest()[:32]
    path = folder / f"{key}.features"
    digests, first, which = np.unique(images.digests, return_index=True, return_inverse=True)
    features = np.empty((len(digests), backbone.network.width(images.size)), np.float32)
    try:
        with FileLock(path.with_suffix(".lock")), closing(sqlite3.connect(path)) as cache:
            cache.execute("create table if not exists features (picture blob primary key, vector blob)")
            new = []
            for row, digest in enumerate(digests.tolist()):
                if stored := cache.execute("select vector from features where picture = ?", [digest]).fetchone():
                    features[row] = np.frombuffer(stored[0], np.float32)
                else:
                    new.append(row)
            for done in range(0, len(new), _CHUNK):
                rows = new[done : done + _CHUNK]
                features[rows] = backbone.network.features(images[first[rows]], accelerator)
                entries = zip(digests[rows].tolist(), map(bytes, features[rows]), strict=True)
                with cache:
                    cache.executemany("insert into features values (?, ?)", entries)
                if progress:
                    progress("Running the backbone", done + len(rows), len(new))
    except sqlite3.Error as error:
        raise InputError(f"The cache {path} cannot be used: {error}. Delete it, or set data.cache.") from None
    return features[which]


def read_ahead(config: Config, container: Container, names: Sequence[str], progress: Progress | None) -> None:
    """Fill both caches, taking these images' range of grey levels for the whole set's."""
    folder, size = store.cache_folder(config.data), config.data.size
    backbone = Backbone.of(config) if config.model.backbone else None
    path, digests = store.cached(container, names, size, folder, progress)
    if backbone and config.model.freeze and len(places := np.flatnonzero(digests != b"")):
        images = ImageFeatures(path, size, places, digests[places], store.levels(store.range_counts(path, places)))
        cached(backbone, images, folder, config.fabric.accelerator, progress)
