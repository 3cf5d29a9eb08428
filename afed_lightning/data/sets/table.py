"""The user's own table: a file, a folder with one file a site, or a DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data import limits, readers
from afed_lightning.data.placement.rows import OPEN, TEST
from afed_lightning.data.raw import InMemory, RawData
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.typed import FRAME, is_table, read_frame
from afed_lightning.data.spelling import natural
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.formats import FORMAT


def read(data: DataConfig, seed: int, given: InMemory = InMemory()) -> RawData:  # noqa: B008
    if given.rows is None and not data.path:
        raise InputError("There is no data. Give data.path, or try a known set: --config adult.")
    if not data.label:
        raise InputError("Set data.label to the column to predict.")
    named = [data.label, *data.sensitive, data.site, data.unit, data.time, data.image]
    format = 1 if data.format_1 else FORMAT
    expected = Expected([name for name in named if name], data.columns, sheet=data.sheet, format=format)

    def part(rows: Any, path: str | None, key: str, title: str) -> Table:
        if rows is None:
            return readers.read(readers.existing(str(path), key), expected)
        by_site = isinstance(rows, Mapping) and rows and all(map(is_table, rows.values()))
        tables = [
            read_frame(frame, f"{title} of {site!r}" if site else title, format).at_site(site)
            for site, frame in ([(str(site), frame) for site, frame in rows.items()] if by_site else [(None, rows)])
        ]
        limits.check(sum(map(len, tables)), limits.ROWS, "rows", title, "Train on a sample.")
        if not any(map(len, tables)):
            raise InputError(f"{title} has no rows.")
        return Table.join(sorted(tables, key=lambda table: natural(table.files[0].site or "")))

    parts = [part(given.rows, data.path, "data.path", FRAME)]
    if data.test_path or given.test is not None:
        parts.append(part(given.test, data.test_path, "data.test_path", f"{FRAME} in data.test_path"))
    split = np.repeat([OPEN, TEST][: len(parts)], list(map(len, parts)))
    return RawData(
        Table.join(parts),
        split,
        data,
        test_files=set(range(len(parts[0].files), sum(len(table.files) for table in parts))),
    )
