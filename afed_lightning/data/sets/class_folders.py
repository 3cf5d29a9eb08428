"""Pictures whose folders name their classes: `CLASS/…`, or `train/CLASS/…` beside `test/CLASS/…`."""

import posixpath
from dataclasses import replace

import numpy as np
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import Container
from afed_lightning.data.images.layout import NotThisLayout
from afed_lightning.data.placement.rows import OPEN, TEST, VALIDATION
from afed_lightning.data.raw import RawData, with_defaults
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

LABEL = "class"
_SPLITS = (
    dict.fromkeys(("train", "training"), OPEN)
    | dict.fromkeys(("val", "valid", "validation"), VALIDATION)
    | dict.fromkeys(("test", "testing"), TEST)
)


def in_class_folders(container: Container, data: DataConfig) -> RawData:
    """The folders may lie at any depth. A picture that is in no class's folder has no label."""
    if data.test_path:
        raise InputError("Class folders take no data.test_path. Put both in one folder, as train/ and test/.")
    if data.sensitive:
        raise InputError("Class folders give no groups. For data.sensitive, give a table of paths, labels and groups.")
    files = container.pictures
    placed = [_place(folders) for folders in _below_the_root(files)]
    if not any(label for _, label in placed):
        raise NotThisLayout(
            f"The pictures in {container.path} are not in folders by class, as train/CLASS/… or CLASS/…. "
            "For a table of their paths, give it as data.path, and set data.label."
        )
    splits, labels = zip(*placed, strict=True)
    table = Table.of(str(container.path), ["file", LABEL], [pa.array(files), pa.array(labels, pa.string())])
    # Folders are classes whatever they are called, and however few pictures one has.
    data = replace(with_defaults(data, label=LABEL, sensitive=[], image="file"), categorical=[LABEL])
    return RawData(table, np.array(splits), data, container, files)


def _below_the_root(files: list[str]) -> list[list[str]]:
    """Each file's folders, from the first at which pictures part ways. A stray picture above that has none."""
    folders = [posixpath.normpath(name).split("/")[:-1] for name in files]
    depth = 0
    while len({own[depth] for own in folders if len(own) > depth}) == 1:
        depth += 1
    return [own[depth:] for own in folders]


def _place(folders: list[str]) -> tuple[int, str | None]:
    split = _SPLITS.get(folders[0].lower()) if folders else None
    label = next(iter(folders[split is not None :]), None)
    # A test folder without classes, as in a competition, is no test set.
    return split if label and split is not None else OPEN, label
