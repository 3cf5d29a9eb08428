"""Reads an offline W&B run back. The library has no public reader."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from wandb.proto.wandb_internal_pb2 import Record, RunRecord

BLOCK, HEADER = 32 * 1024, 7
FULL, LAST = 1, 4


@dataclass
class OfflineRun:
    folder: Path
    run: RunRecord | None = None
    config: dict = field(default_factory=dict)
    history: list[dict] = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    kinds: set[str] = field(default_factory=set)
    exit_code: int | None = None

    def file(self, key):
        (path,) = [row[f"{key}.path"] for row in self.history if f"{key}.path" in row]
        return self.folder / "files" / path

    def table(self, key):
        stored = json.loads(self.file(key).read_text())
        return pd.DataFrame(stored["data"], columns=stored["columns"])

    def names(self):
        """Every metric, and every table's columns as `table.column`."""
        names = {name for row in [*self.history, self.summary] for name in row}
        tables = [name.removesuffix(".ncols") for name in names if name.endswith(".ncols")]
        return names | {f"{table}.{column}" for table in tables for column in self.table(table)}


def read_offline(folder):
    """The one run that was logged under `folder/wandb`."""
    (path,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    found = OfflineRun(path.parent)
    for record in _records(path.read_bytes()):
        kind = record.WhichOneof("record_type")
        found.kinds.add(kind)
        if kind == "run":
            found.run = record.run
            found.config |= _items(record.run.config.update)
        elif kind == "history":
            found.history.append(_items(record.history.item))
        elif kind == "summary":
            found.summary |= _items(record.summary.update)
        elif kind == "exit":
            found.exit_code = record.exit.exit_code
    return found


def _items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(content):
    """A header, and then a LevelDB log: blocks of chunks, of which a record may span several."""
    place, pending = HEADER, b""
    while place + HEADER <= len(content):
        if BLOCK - place % BLOCK < HEADER:
            place += BLOCK - place % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pending += content[place + HEADER : place + HEADER + length]
        place += HEADER + length
        if kind in (FULL, LAST):
            yield Record.FromString(pending)
            pending = b""
