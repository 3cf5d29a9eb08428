"""Finding a known set's pictures and label files, however its download was left on disk."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import Container, Folder, base_name, container_at, is_picture
from afed_lightning.data.readers.delimited import read_delimited
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError


class NotThisLayout(InputError):
    """The path does not hold the known set. It may still hold pictures to predict on."""


class Layout:
    """`data.path` may be a folder with the set at any depth, the archive, or a folder holding the archive."""

    def __init__(
        self, data: DataConfig, where_to_get: str, view: Callable[[Container], Container] = lambda own: own
    ) -> None:
        """`view` shows as picture files what a set keeps in a form of its own."""
        self.path = Path(data.path or f"data/{data.name}").expanduser()
        self._advice = f"{where_to_get} Put that in {self.path}, unpacked or not, or set data.path."
        if data.test_path:
            raise InputError(f"{data.name} does not take data.test_path. For your own split, use images.")
        containers = map(view, self._containers())
        self.container = next((found for found in containers if found.pictures), None) or self.lack("pictures")

    def _containers(self) -> Iterator[Container]:
        if self.path.exists() and (container := container_at(self.path)):
            yield container
            if isinstance(container, Folder):
                inside = (
                    container_at(self.path / name)
                    for name in sorted(container.names)
                    if name.count("/") < 2 and not is_picture(name)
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
        """The container's name for each picture that a label file lists, matched by the `tail` of both."""
        members = {tail(member): member for member in reversed(self.container.pictures)}
        return [members.get(tail(name), name) for name in names]
