"""Resuming a run: which keys may change, and whether there is anything left to do. This needs no torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_dict, to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.folder import CONFIG, LATEST, MODEL, PREVIOUS, WEIGHTS, RunFolder
from afed_lightning.runs.resolve import resolve

#: These may differ after a resume, and between hosts. The data may move, since its digest is checked.
_INCIDENTAL = (
    "fabric.accelerator",
    "fabric.devices",
    "fabric.num_nodes",
    "fabric.strategy",
    "fabric.timeout",
    "serve.",
    "wandb.",
    "latents.",
    "data.path",
    "data.test_path",
    "data.cache",
    "train.threads",
    "train.stack",
    "train.checkpoint_seconds",
    "train.rounds",
)
_UNREADABLE = (OSError, SafetensorError, KeyError, TypeError, ValueError)


def is_incidental(key: str) -> bool:
    return key.startswith(_INCIDENTAL)


def resumed_config(path: str, layers: list[Layer]) -> Config:
    """The run's own config under the new layers, which may change only how it runs and for how long."""
    folder = RunFolder(Path(path))
    stored, config = folder.config(), resolve(folder.file(CONFIG), *layers)
    if config.out and Path(config.out).resolve() != folder.path.resolve():
        raise InputError(f"A resumed run stays in {folder.path}, so leave out --out. To branch off, copy the folder.")
    before, after = to_layer(to_dict(stored)), to_layer(to_dict(config))
    if changed := [key for key in after if after[key] != before.get(key) and not is_incidental(key)]:
        key = changed[0]
        raise InputError(f"The run in {folder.path} has {key} {before.get(key)}, which a resume cannot change.")
    if stored.privacy.epsilon is not None and config.train.rounds != stored.train.rounds:
        raise InputError(f"This private run divided its budget over {stored.train.rounds} rounds, and keeps to them.")
    return config


def nothing_to_resume(folder: RunFolder, config: Config) -> bool:
    """Whether the run is finished and its files are whole. Refuses to go on where that would replace a model."""
    now, trained = to_layer(to_dict(config)), _keys_when_trained(folder)
    for key, value in trained.items():
        if now.get(key, value) != value and not is_incidental(key):
            raise InputError(
                f"{folder.path / CONFIG} has {key} {now[key]}, but the run was trained with {value}. "
                f"Put that back, or start a new run with --config {folder.path / CONFIG}."
            )
    may_end_early = config.train.patience or config.method.learner == "additive"
    planned = trained.get("train.rounds", folder.config().train.rounds)
    if _is_whole(folder, config.train.rounds, planned if may_end_early else 0):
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


def _is_whole(folder: RunFolder, rounds: int, planned: int) -> bool:
    """A run that converged or ran out of patience before its `planned` rounds has no use for more."""
    try:
        folder.read_json(MODEL)
        with safe_open(folder.file(WEIGHTS), framework="numpy"):
            done = folder.summary()["rounds"]
        return done == len(folder.history()) and (done == rounds or done < min(rounds, planned))
    except (InputError, SafetensorError, KeyError):
        return False
