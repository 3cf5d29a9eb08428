"""Snapshots on disk. The one before the last is kept too, in case the last gets damaged."""

import json
from pathlib import Path

from afed_lightning.errors import InputError
from afed_lightning.federation.server.snapshot import Snapshot
from afed_lightning.files import replacing
from afed_lightning.models.networks import Tensors
from afed_lightning.runs.folder import FORMAT, check_format
from afed_lightning.runs.tensors import read_tensors, write_tensors

LATEST, PREVIOUS = "checkpoint.safetensors", "checkpoint-previous.safetensors"
_FIELDS = ("round", "history", "dropped", "data_digest")


def save_checkpoint(folder: Path, snapshot: Snapshot) -> None:
    tensors = {f"{owner}/{name}": value for owner, own in snapshot.tensors.items() for name, value in own.items()}
    record = {"format": FORMAT} | {name: getattr(snapshot, name) for name in _FIELDS}
    with replacing(folder / LATEST) as scratch:
        write_tensors(scratch, tensors, {"afed": json.dumps(record)})
        if (folder / LATEST).exists():
            (folder / LATEST).replace(folder / PREVIOUS)


def load_checkpoint(folder: Path) -> Snapshot | None:
    """The newest checkpoint that is whole, or None if the run never wrote one."""
    paths = [folder / name for name in (LATEST, PREVIOUS) if (folder / name).exists()]
    for path in paths:
        try:
            tensors, metadata = read_tensors(path)
        except InputError as error:
            if path == paths[-1]:
                raise InputError(f"{error} Delete it to train again from the first round.") from None
            continue
        if path != paths[0]:
            # Otherwise the next save would put the damaged file in the place of the whole one.
            path.replace(paths[0])
        return _snapshot(tensors, metadata, paths[0])
    return None


def _snapshot(tensors: Tensors, metadata: dict[str, str], path: Path) -> Snapshot:
    owners: dict[str, Tensors] = {}
    for key, value in tensors.items():
        owner, _, name = key.partition("/")
        owners.setdefault(owner, {})[name] = value
    try:
        record = check_format(json.loads(metadata["afed"]), path)
        return Snapshot(tensors=owners, **{name: record[name] for name in _FIELDS})
    except (KeyError, json.JSONDecodeError):
        raise InputError(f"{path} is not an AFed checkpoint.") from None
