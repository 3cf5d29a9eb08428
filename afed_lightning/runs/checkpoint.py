"""A run's arrays on disk: its checkpoints and its model. safetensors holds only numbers, so they run no code."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from afed_lightning.config import Config
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.errors import InputError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.loop import Snapshot
from afed_lightning.files import replacing, write_json
from afed_lightning.formats import FORMAT, check_format
from afed_lightning.runs.folder import BACKBONE, LATEST, MODEL, PREVIOUS, WEIGHTS

_FIELDS = ("round", "history", "dropped", "data_digest", "schema", "keys", "exchanges")

Arrays = dict[str, np.ndarray]


def save_checkpoint(folder: Path, snapshot: Snapshot) -> None:
    """The one before is kept too, in case this one gets damaged."""
    tensors = {
        f"{owner}/{name}": _array(value) for owner, state in snapshot.tensors.items() for name, value in state.items()
    }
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


def save_model(
    folder: Path, config: Config, schema: Schema, decision: Decision, record: dict[str, Any], weights: dict[str, Any]
) -> None:
    """Write all that prediction needs. `record` holds the learner's own fields of `model.json`."""
    keep_backbone(folder, config, schema)
    with replacing(folder / WEIGHTS) as scratch:
        write_tensors(scratch, weights)
    write_json(folder / MODEL, {"format": FORMAT, **record, "decision": asdict(decision), "schema": schema.to_json()})


def keep_backbone(folder: Path, config: Config, schema: Schema) -> None:
    if schema.backbone:
        Backbone.find(config.model.backbone, schema.backbone.digest).keep_in(folder / BACKBONE)


def write_tensors(path: Path, tensors: dict[str, Any], metadata: dict[str, str] | None = None) -> None:
    # safetensors would leave a new file readable by its owner alone.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file({name: _array(value) for name, value in tensors.items()}, path, metadata)
    except SafetensorError as error:
        raise OSError(f"Cannot write in {path.parent}: {error}") from error
    path.chmod(mode)


def read_tensors(path: Path) -> tuple[Arrays, dict[str, str]]:
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (SafetensorError, TypeError) as error:
        raise InputError(f"{path} is damaged or cut off: {error}.") from None


def _array(value: Any) -> np.ndarray:
    return np.array(value.numpy(force=True) if hasattr(value, "numpy") else value, order="C", copy=None)


def _read(path: Path) -> tuple[dict[str, Any], Arrays]:
    tensors, metadata = read_tensors(path)
    try:
        record = json.loads(metadata["afed"])
    except (KeyError, ValueError):
        raise InputError(f"{path} is not an AFed checkpoint.") from None
    # Format 1 has no checksum.
    if "checksum" in metadata and metadata["checksum"] != _checksum(metadata["afed"], tensors):
        raise InputError(f"{path} is damaged: its checksum does not match.")
    if not all(np.isfinite(value).all() for name, value in tensors.items() if name.startswith("weights/")):
        raise InputError(f"{path} is damaged: it holds weights that are not finite numbers.")
    return record, tensors


def _checksum(text: str, tensors: Arrays) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def _snapshot(record: dict[str, Any], tensors: Arrays) -> Snapshot:
    owners: dict[str, Arrays] = {}
    for key, value in tensors.items():
        owner, _, name = key.partition("/")
        owners.setdefault(owner, {})[name] = value
    return Snapshot(tensors=owners, **{name: record[name] for name in _FIELDS if name in record})
