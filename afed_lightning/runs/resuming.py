"""Which keys may differ between two sittings of one run, or between its hosts."""

from pathlib import Path

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_dict, to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.runs.resolve import resolve

# The data may move, since its digest is checked.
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
