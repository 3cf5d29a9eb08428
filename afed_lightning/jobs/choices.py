"""The automatic choices. Each follows a fixed rule and is saved in `config.yaml`, so a run repeats exactly."""

import os
from dataclasses import replace

import numpy as np

from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile
from afed_lightning.errors import InputError
from afed_lightning.methods import registry

#: Stacking saves the overhead of each step. Past this many rows in a step, the arithmetic outweighs that.
_WIDEST_STACKED_BATCH = 1024


def settle(config: Config, profile: DataProfile, devices: int, own_extractor: bool) -> Config:
    """Check what depends on the data, and fill in `train.stack` and `train.threads`."""
    registry.check_labels(config, len(profile.schema.groups), len(profile.schema.classes))
    train, table = config.train, len(profile.schema.shape) == 1
    stackable = table and not own_extractor
    if train.stack and not stackable:
        raise InputError("train.stack serves tables and frozen backbones, with the built-in extractor. Leave it out.")
    if train.augment and table:
        raise InputError("train.augment changes pictures, so it serves no table and no frozen backbone. Leave it out.")

    width = min(train.batch_size or np.inf, np.median(profile.sizes))
    faster = train.participation * len(profile.sites) >= 3 and width <= _WIDEST_STACKED_BATCH
    stack = bool(stackable and faster) if train.stack is None else train.stack
    threads = train.threads or (1 if table else _threads(devices))
    return replace(config, train=replace(train, stack=stack, threads=threads))


def _threads(devices: int) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(asked) if asked.isdecimal() else cores // devices, 1)
