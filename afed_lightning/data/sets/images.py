"""The user's own pictures: any table with a column of file paths, or folders by class."""

import os
from dataclasses import replace
from pathlib import Path

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import Folder, container_at, is_picture
from afed_lightning.data.raw import InMemory, RawData
from afed_lightning.data.readers import existing
from afed_lightning.data.readers.typed import FRAME
from afed_lightning.data.sets import table as own_table
from afed_lightning.data.sets.class_folders import in_class_folders
from afed_lightning.data.spelling import listing
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError


def read(data: DataConfig, seed: int, given: InMemory = InMemory()) -> RawData:  # noqa: B008
    if given.rows is None and data.path:
        container = container_at(existing(data.path, "data.path"))
        # A label is a table's column, unless there is nothing but pictures.
        if container and container.pictures and (not data.label or len(container.pictures) == len(container.names)):
            return in_class_folders(container, data)
    raw = own_table.read(data, seed, given)
    column = data.image or path_column(raw.table)
    raw.table.require(column, "data.image")
    pictures = paths(raw.table, column)
    return replace(raw, data=replace(data, image=column), container=Folder(Path()), pictures=pictures)


def path_column(table: Table) -> str:
    """The one column whose first cells end like the names of picture files."""
    found = []
    for key, name in table.names.items():
        cells = [str(cell).strip() for cell in table.raw(key)[:100].to_pylist() if cell]
        if sum(map(is_picture, cells)) > len(cells) / 2:
            found.append(name)
    if len(found) != 1:
        seen = f"several columns of picture paths, {listing(found)}" if found else "no column of picture paths"
        raise InputError(f"{table.files[0].name} has {seen}. Name the one to use in data.image.")
    return found[0]


def paths(table: Table, column: str) -> list[str]:
    """Absolute paths. A relative one starts from its table's folder, or else from the working directory."""
    here = Path.cwd()
    folders = [here if file.name.startswith(FRAME) else here / Path(file.name).parent for file in table.files]
    cells = table[column]
    texts, found = cells.text.to_pylist(), []
    for code, origin in zip(cells.codes.tolist(), table.origin.tolist(), strict=True):
        written = texts[code].replace("\\", "/")
        options = [str(folder / written) for folder in (folders[origin], here)]
        found.append(next(filter(os.path.isfile, options), options[0]))
    return found
