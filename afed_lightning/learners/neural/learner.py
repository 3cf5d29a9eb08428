"""The neural learner: the checks and automatic choices that need no torch, and its server and sites, which do."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile, LocalDataset
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Request
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.base import Learner, Server, Worker
from afed_lightning.learners.neural import requests

if TYPE_CHECKING:
    from afed_lightning.learners.neural.method import Method

#: Vectorising saves the overhead of each step. Past this many rows in a step, the arithmetic outweighs that.
_WIDEST_STACKED_BATCH = 1024


@dataclass(frozen=True, kw_only=True)
class NeuralLearner(Learner):
    needs_fabric: ClassVar = True

    #: Gives the method's class, which for a shipped method imports torch.
    method: Callable[[], "type[Method[Any]]"]

    def configured(self, profile: DataProfile) -> Config:
        """`train.stack` and `train.threads` follow fixed rules and are saved, so a run repeats exactly."""
        train, table = self.config.train, len(profile.schema.shape) == 1
        stackable = table and self.code.extractor is None
        if train.stack and not stackable:
            raise InputError(
                "train.stack serves tables and frozen backbones, with the built-in extractor. Leave it out."
            )
        if train.augment and table:
            raise InputError(
                "train.augment changes pictures, so it serves no table and no frozen backbone. Leave it out."
            )

        width = min(train.batch_size or np.inf, np.median(profile.sizes))
        faster = train.participation * len(profile.sites) >= 3 and width <= _WIDEST_STACKED_BATCH
        stack = bool(stackable and faster) if train.stack is None else train.stack
        threads = train.threads or (1 if table else _threads(self.config.fabric.devices))
        return replace(self.config, train=replace(train, stack=stack, threads=threads))

    def check_at_real_sites(self) -> None:
        method = self.method()
        if method.pooled or method.personal:
            needs = "pools all rows in one place" if method.pooled else "hands over a model for each site"
            name = self.config.method.name
            raise InputError(f"{name} {needs}, so it runs only in a simulation, and not across real sites.")

    def requests(self) -> list[Request]:
        method = self.method()
        per_site = [requests.TRAINED_WEIGHTS] if method.reads_weights() else []
        return [*requests.EVERY_RUN, *per_site, *method.asks(self.config)]

    def server(self, profile: DataProfile, transport: Transport, runtime: Any) -> Server:
        from afed_lightning.learners.neural.server import NeuralServer

        return NeuralServer(self.config, profile, transport, self.method(), runtime.device, self.code)

    def worker(
        self, dataset: Callable[[], LocalDataset], name: str, runtime: Any, folder: Path | None = None
    ) -> Worker:
        from afed_lightning.learners.neural.site import Site

        if self.method().pooled and runtime.world_size > 1:
            raise InputError(f"{self.config.method.name} pools all rows in one place, so it runs on one host.")
        return Site(runtime, self.config, self.method(), dataset, name, self.code, folder)


def _threads(devices: int) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(asked) if asked.isdecimal() else cores // devices, 1)
