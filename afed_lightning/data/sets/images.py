"""The user's own images, and finding a known set's images and label files however its download was left on disk."""

import io
import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import Container, Folder, base_name, container_at, is_image
from afed_lightning.data.placement.rows import OPEN, TEST, VALIDATION
from afed_lightning.data.raw import InMemory, RawData, with_defaults
from afed_lightning.data.readers import existing
from afed_lightning.data.readers.delimited import read_delimited
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.typed import FRAME
from afed_lightning.data.sets.tables import own_table
from afed_lightning.data.spelling import listing
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

LABEL = "class"
_SPLITS = (
    dict.fromkeys(("train", "training"), OPEN)
    | dict.fromkeys(("val", "valid", "validation"), VALIDATION)
    | dict.fromkeys(("test", "testing"), TEST)
)


def own_images(data: DataConfig, given: InMemory) -> RawData:
    """The user's own images: any table with a column of file paths, or folders by class."""
    if given.rows is None and data.path:
        container = container_at(existing(data.path, "data.path"))
        # A label is a table's column, unless there is nothing but images.
        if container and container.images and (not data.label or len(container.images) == len(container.names)):
            return in_class_folders(container, data)
    raw = own_table(data, given)
    column = data.image or path_column(raw.table)
    raw.table.require(column, "data.image")
    return replace(raw, data=replace(data, image=column), container=Folder(Path()), pictures=paths(raw.table, column))


def path_column(table: Table) -> str:
    """The one column whose first cells end like the names of image files."""
    candidates = []
    for key, name in table.names.items():
        cells = [str(cell).strip() for cell in table.raw(key)[:100].to_pylist() if cell]
        if sum(map(is_image, cells)) > len(cells) / 2:
            candidates.append(name)
    if len(candidates) != 1:
        seen = f"several columns of image paths, {listing(candidates)}" if candidates else "no column of image paths"
        raise InputError(f"{table.files[0].name} has {seen}. Name the one to use in data.image.")
    return candidates[0]


def paths(table: Table, column: str) -> list[str]:
    """Absolute paths. A relative one starts from its table's folder, or else from the working directory."""
    here = Path.cwd()
    folders = [here if file.name.startswith(FRAME) else here / Path(file.name).parent for file in table.files]
    cells = table[column]
    texts, absolute = cells.text.to_pylist(), []
    for code, origin in zip(cells.codes.tolist(), table.origin.tolist(), strict=True):
        written = texts[code].replace("\\", "/")
        options = [str(folder / written) for folder in (folders[origin], here)]
        absolute.append(next(filter(os.path.isfile, options), options[0]))
    return absolute


def in_class_folders(container: Container, data: DataConfig) -> RawData:
    """Images whose folders name their classes: `CLASS/…`, or `train/CLASS/…` beside `test/CLASS/…`.

    The folders may lie at any depth. An image that is in no class's folder has no label.
    """
    if data.test_path:
        raise InputError("Class folders take no data.test_path. Put both in one folder, as train/ and test/.")
    if data.sensitive:
        raise InputError("Class folders give no groups. For data.sensitive, give a table of paths, labels and groups.")
    files = container.images
    placed = [_place(folders) for folders in _below_the_root(files)]
    if not any(label for _, label in placed):
        raise NotThisLayout(
            f"The images in {container.path} are not in folders by class, as train/CLASS/… or CLASS/…. "
            "For a table of their paths, give it as data.path, and set data.label."
        )
    splits, labels = zip(*placed, strict=True)
    table = Table.of(str(container.path), ["file", LABEL], [pa.array(files), pa.array(labels, pa.string())])
    # Folders are classes whatever they are called, and however few images one has.
    data = replace(with_defaults(data, label=LABEL, sensitive=[], image="file"), categorical=[LABEL])
    return RawData(table, np.array(splits), data, container, files)


def _below_the_root(files: list[str]) -> list[list[str]]:
    """Each file's folders, from the first at which images part ways. A stray image above that has none."""
    folders = [posixpath.normpath(name).split("/")[:-1] for name in files]
    depth = 0
    while len({path[depth] for path in folders if len(path) > depth}) == 1:
        depth += 1
    return [path[depth:] for path in folders]


def _place(folders: list[str]) -> tuple[int, str | None]:
    split = _SPLITS.get(folders[0].lower()) if folders else None
    label = next(iter(folders[split is not None :]), None)
    # A test folder without classes, as in a competition, is no test set.
    return split if label and split is not None else OPEN, label


class NotThisLayout(InputError):
    """The path does not hold the known set. It may still hold images to predict on."""


class Layout:
    """`data.path` may be a folder with the set at any depth, the archive, or a folder holding the archive."""

    def __init__(
        self, data: DataConfig, where_to_get: str, view: Callable[[Container], Container] = lambda files: files
    ) -> None:
        """`view` shows as image files what a set keeps in a form of its own."""
        self.path = Path(data.path or f"data/{data.name}").expanduser()
        self._advice = f"{where_to_get} Put that in {self.path}, unpacked or not, or set data.path."
        if data.test_path:
            raise InputError(f"{data.name} does not take data.test_path. For your own split, use images.")
        containers = map(view, self._containers())
        self.container = next((files for files in containers if files.images), None) or self.lack("pictures")

    def _containers(self) -> Iterator[Container]:
        if self.path.exists() and (container := container_at(self.path)):
            yield container
            if isinstance(container, Folder):
                inside = (
                    container_at(self.path / name)
                    for name in sorted(container.names)
                    if name.count("/") < 2 and not is_image(name)
                )
                yield from filter(None, inside)

    def lack(self, what: str) -> NoReturn:
        raise NotThisLayout(f"Found no {what} in {self.path}. {self._advice}")

    def find(self, *names: str) -> tuple[str, bytes] | None:
        """The first of these files that is there, with its content. It may lie beside `data.path`."""
        for container in (self.container, Folder(self.path)):
            for member in sorted(member for member in container.names if base_name(member) in names):
                for _, content in container.read([member]):
                    return str(container.path / member), content
        beside = (self.path.parent / name for name in names)
        return next(((str(file), file.read_bytes()) for file in beside if file.is_file()), None)

    def require(self, *names: str) -> tuple[str, bytes]:
        return self.find(*names) or self.lack(names[0])

    def table(self, columns: list[str], file: str) -> Table:
        name, content = self.require(file)
        table = Table.join(list(read_delimited(io.BytesIO(content), name, Expected(columns))))
        for column in columns:
            table.require(column, f"a column of {file}")
        return table

    def locate(self, names: list[str], tail: Callable[[str], str] = base_name) -> list[str]:
        """The container's name for each image that a label file lists, matched by the `tail` of both."""
        members = {tail(member): member for member in reversed(self.container.images)}
        return [members.get(tail(name), name) for name in names]
