"""What `--resume` has to do in a run folder, and what it must not do. This needs no torch."""

import json
from contextlib import suppress
from typing import Any

from safetensors import SafetensorError, safe_open

from afed_lightning.config import Config
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.folder import CONFIG, LATEST, MODEL, PREVIOUS, WEIGHTS, RunFolder
from afed_lightning.runs.resuming import is_incidental

_UNREADABLE = (OSError, SafetensorError, KeyError, TypeError, ValueError)


def nothing_to_resume(folder: RunFolder, config: Config) -> bool:
    """Whether the run is finished and its files are whole. Refuses to go on where that would replace a model."""
    now = to_layer(to_dict(config))
    for key, value in _keys_when_trained(folder).items():
        if now.get(key, value) != value and not is_incidental(key):
            raise InputError(
                f"{folder.path / CONFIG} has {key} {now[key]}, but the run was trained with {value}. "
                f"Put that back, or start a new run with --config {folder.path / CONFIG}."
            )
    if _is_whole(folder, config.train.rounds):
        return True
    if (folder.path / WEIGHTS).exists() and not any((folder.path / name).exists() for name in (LATEST, PREVIOUS)):
        raise InputError(
            f"{folder.path} has a model but no checkpoint, so going on would train over it from the first round. "
            f"To train again, use --config {folder.path / CONFIG} with another --out."
        )
    return False


def _keys_when_trained(folder: RunFolder) -> dict[str, Any]:
    """Format 1 kept no keys in its checkpoints, and only a few in its summary."""
    for name in (LATEST, PREVIOUS):
        with suppress(*_UNREADABLE), safe_open(folder.path / name, framework="numpy") as file:
            return dict(json.loads(file.metadata()["afed"])["keys"])
    with suppress(InputError, KeyError):
        summary = folder.summary()
        return {"method.name": summary["method"], "method.fairness": summary["fairness"], "seed": summary["seed"]}
    return {}


def _is_whole(folder: RunFolder, rounds: int) -> bool:
    try:
        folder.read_json(MODEL)
        with safe_open(folder.file(WEIGHTS), framework="numpy"):
            return folder.summary()["rounds"] == len(folder.history()) == rounds
    except (InputError, SafetensorError, KeyError):
        return False
