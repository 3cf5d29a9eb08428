"""What each of Fabric's processes does: all hold sites, and the first also runs the server."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.fabric import Fabric
from torch import nn

from afed_lightning.config import Config
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.data.dataset import DataProfile, Dataset
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError
from afed_lightning.federation.dispatch import Dispatcher
from afed_lightning.federation.fabric import FabricTransport, gather
from afed_lightning.federation.transport import LocalTransport, Transport
from afed_lightning.jobs.choices import settle
from afed_lightning.jobs.private import Simulation
from afed_lightning.jobs.serving import run_server
from afed_lightning.jobs.signals import catching
from afed_lightning.learners.neural.site import Site
from afed_lightning.methods import registry
from afed_lightning.runs.checkpoint import load_checkpoint
from afed_lightning.runs.folder import RunFolder
from afed_lightning.runs.resuming import is_incidental


@dataclass
class Job:
    config: Config
    #: Across hosts the columns are not settled yet, since that takes every host's sums.
    data: Dataset | Simulation | pd.DataFrame | None
    #: None on every rank but the first.
    folder: Path | None
    extractor: nn.Module | None
    #: Handed over because a spawned process has not seen `register`.
    method: Any
    #: The signals that this process has received.
    signals: list[int]

    def __call__(self, fabric: Fabric) -> tuple[Path, Config, dict[str, Any] | None]:
        """Rank 0's summary is left to be read from the folder: a spawned process hangs on returning over 64 KB."""
        registry.adopt(self.config.method.name, self.method)
        with catching(self.signals.append), reproducible(fabric.device):
            _check_same(self.config, fabric)
            if isinstance(self.data, Simulation):
                return *self._lead(fabric, self.data.transport), None
            sites = self._sites(fabric, self.data)
            if fabric.world_size == 1:
                return *self._lead(fabric, LocalTransport(sites)), None
            transport = FabricTransport(fabric, sites, self.signals)
            if not fabric.is_global_zero:
                return transport.serve()
            with transport.passing_on_errors():
                folder, config = self._lead(fabric, transport)
            transport.close((folder, config, RunFolder(folder).summary()))
        return folder, config, None

    def _sites(self, fabric: Fabric, data: Dataset | pd.DataFrame | None) -> Dispatcher:
        name = f"rank {fabric.global_rank}"
        if isinstance(data, Dataset):
            return Dispatcher(Site(fabric, self.config, lambda: data, name=name, extractor=self.extractor))
        if self.method.pooled:
            raise InputError(f"{self.config.method.name} pools all rows in one place, so it runs on one host.")
        files = Preprocessor(self.config, data, name=name)
        return Dispatcher(files, Site(fabric, self.config, lambda: files.dataset, name=name, extractor=self.extractor))

    def _lead(self, fabric: Fabric, transport: Transport) -> tuple[Path, Config]:
        assert self.folder is not None
        found = self.data if isinstance(self.data, DataProfile) else infer_schema(transport, self.config)
        config = settle(self.config, found, self.config.fabric.devices, self.extractor is not None)
        run_server(
            fabric,
            config,
            found,
            transport,
            self.folder,
            signal=lambda: self.signals[-1] if self.signals else 0,
            snapshot=load_checkpoint(self.folder) if config.resume else None,
            extractor=self.extractor,
        )
        return self.folder, config


def _check_same(config: Config, fabric: Fabric) -> None:
    keys = to_layer(to_dict(config))
    first, *others = gather(fabric, {key: keys[key] for key in keys if key == "train.rounds" or not is_incidental(key)})
    for rank, theirs in enumerate(others, start=1):
        if differ := [key for key in first if theirs.get(key) != first[key]]:
            raise InputError(f"Rank {rank} and rank 0 were given different values of {', '.join(differ)}.")


@contextmanager
def reproducible(device: torch.device) -> Iterator[None]:
    """Give the caller's thread count and random state back afterwards."""
    threads, deterministic = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.backends.cudnn.deterministic = True
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.deterministic = deterministic
