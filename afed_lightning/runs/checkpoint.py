"""Snapshots on disk. The one before the last is kept too, in case the last gets damaged."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch

from afed_lightning.errors import InputError
from afed_lightning.federation.snapshot import Snapshot
from afed_lightning.files import replacing
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.runs.folder import FORMAT, LATEST, PREVIOUS, check_format
from afed_lightning.runs.tensors import read_tensors, write_tensors

_FIELDS = ("round", "history", "dropped", "data_digest", "schema", "keys")


def save_checkpoint(folder: Path, snapshot: Snapshot) -> None:
    tensors = {f"{owner}/{name}": value for owner, own in snapshot.tensors.items() for name, value in own.items()}
    record = {"format": FORMAT} | {name: getattr(snapshot, name) for name in _FIELDS}
    text = json.dumps(record)
    with replacing(folder / LATEST) as scratch:
        write_tensors(scratch, tensors, {"afed": text, "checksum": _checksum(text, tensors)})
        if (folder / LATEST).exists():
            (folder / LATEST).replace(folder / PREVIOUS)


def load_checkpoint(folder: Path) -> Snapshot | None:
    """The newest checkpoint that is whole, or None if the run never wrote one."""
    paths = [folder / name for name in (LATEST, PREVIOUS) if (folder / name).exists()]
    for path in paths:
        try:
            record, tensors = _read(path)
        except InputError as error:
            if path == paths[-1]:
                raise InputError(f"{error} Delete it to train again from the first round.") from None
            continue
        if path != paths[0]:
            # Otherwise the next save would put the damaged file in the place of the whole one.
            path.replace(paths[0])
        return _snapshot(check_format(record, paths[0]), tensors)
    return None


def _read(path: Path) -> tuple[dict[str, Any], Tensors]:
    tensors, metadata = read_tensors(path)
    try:
        record = json.loads(metadata["afed"])
    except (KeyError, ValueError):
        raise InputError(f"{path} is not an AFed checkpoint.") from None
    # Format 1 has no checksum.
    if "checksum" in metadata and metadata["checksum"] != _checksum(metadata["afed"], tensors):
        raise InputError(f"{path} is damaged: its checksum does not match.")
    if not all(value.isfinite().all() for name, value in tensors.items() if name.startswith("weights/")):
        raise InputError(f"{path} is damaged: it holds weights that are not finite numbers.")
    return record, tensors


def _checksum(text: str, tensors: Tensors) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def _snapshot(record: dict[str, Any], tensors: Tensors) -> Snapshot:
    owners: dict[str, Tensors] = {}
    for key, value in tensors.items():
        owner, _, name = key.partition("/")
        owners.setdefault(owner, {})[name] = value
    return Snapshot(tensors=owners, **{name: record[name] for name in _FIELDS if name in record})
