"""What each rank does, from joining the others to the written summary."""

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
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError, Stopped
from afed_lightning.federation.orchestrator import Orchestrator
from afed_lightning.federation.snapshot import Snapshot
from afed_lightning.federation.transport import Transport
from afed_lightning.files import write_json
from afed_lightning.launch.allocator import keep_freed_memory
from afed_lightning.launch.choices import settle
from afed_lightning.launch.signals import catching
from afed_lightning.methods.base import registry
from afed_lightning.runs.checkpoint import load_checkpoint
from afed_lightning.runs.folder import SUMMARY, RunFolder
from afed_lightning.runs.model import save_model
from afed_lightning.runs.resuming import is_incidental
from afed_lightning.runs.summary import summarise


@dataclass
class Job:
    config: Config
    #: Across hosts the data is read here, because the sites' summaries have to be exchanged.
    data: Dataset | pd.DataFrame | None
    #: None on every rank but the first.
    folder: Path | None
    extractor: nn.Module | None
    #: Handed over because a spawned process has not seen `register`.
    method: Any
    #: Signals that came before the first round.
    signals: list[int]

    def __call__(self, fabric: Fabric) -> tuple[Path, Config, dict[str, Any] | None]:
        """Rank 0's summary is left to be read from the folder: a spawned process hangs on returning over 64 KB."""
        registry.adopt(self.config.method.name, self.method)
        keep_freed_memory()
        transport = Transport(fabric)
        with catching(self.signals.append):
            config, dataset = self._agree(transport)
            folder = transport.share(self.folder)
            assert folder is not None
            with _reproducible(config, fabric.device):
                run = Orchestrator(fabric, config, dataset, folder, self.extractor)
                if snapshot := self._checkpoint(transport):
                    run.restore(snapshot)
                summary = self._train(run)
        return folder, config, None if fabric.is_global_zero else summary

    def _agree(self, transport: Transport) -> tuple[Config, Dataset]:
        """The data, and a config that is settled and is the same on every rank."""
        config, dataset = self.config, self.data
        if not isinstance(dataset, Dataset):
            if self.method.pooled:
                raise InputError(f"{config.method.name} pools all rows in one place, so it runs on one host.")
            _check_same(config, ("seed", "data.", "partition."), transport)
            dataset = load_dataset(config, dataset, transport.gather)
            config = settle(config, dataset, config.fabric.devices, self.extractor is not None)
            if self.folder and transport.rank == 0 and not config.resume:
                RunFolder(self.folder).write_config(config)
        _check_same(config, ("",), transport)
        return config, dataset

    def _checkpoint(self, transport: Transport) -> Snapshot | None:
        """Rank 0 reads it for all, so the other hosts need no run folder."""
        snapshot = None
        if self.config.resume and self.folder and transport.rank == 0:
            snapshot = load_checkpoint(self.folder)
        snapshot = transport.share(snapshot)
        if snapshot and snapshot.round > self.config.train.rounds:
            raise InputError(
                f"train.rounds is {self.config.train.rounds}, but {snapshot.round} rounds are done already."
            )
        return snapshot

    def _train(self, run: Orchestrator) -> dict[str, Any]:
        fabric, stopped = run.fabric, None
        try:
            with catching(run.request_stop):
                for number in self.signals:
                    run.request_stop(number)
                if fabric.is_global_zero and self.config.resume:
                    (run.folder / SUMMARY).unlink(missing_ok=True)
                    RunFolder(run.folder).write_config(run.config)
                fabric.call("on_run_start", run=run)
                run.train()
                decision = run.method.decide(run.server)
                summary = summarise(run, decision)
                if fabric.is_global_zero:
                    save_model(run, decision, self.extractor is not None)
                    write_json(run.folder / SUMMARY, summary)
                fabric.call("on_run_end", run=run, summary=summary)
        except Stopped as stop:
            stopped = stop
        finally:
            fabric.call("on_run_exit", run=run)
        # A launcher ends every rank once one has exited with a non-zero status, so wait until rank 0 has written all.
        run.transport.gather(None)
        if stopped:
            raise stopped
        return summary


def _check_same(config: Config, prefixes: tuple[str, ...], transport: Transport) -> None:
    keys = to_layer(to_dict(config))
    deciding = [key for key in keys if key.startswith(prefixes) and (key == "train.rounds" or not is_incidental(key))]
    first, *others = transport.gather({key: keys[key] for key in deciding})
    for rank, theirs in enumerate(others, start=1):
        if differ := [key for key in first if theirs.get(key) != first[key]]:
            raise InputError(f"Rank {rank} and rank 0 were given different values of {', '.join(differ)}.")


@contextmanager
def _reproducible(config: Config, device: torch.device) -> Iterator[None]:
    """Set the thread count, and give the caller's threads and random state back afterwards."""
    threads, deterministic = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.set_num_threads(config.train.threads or threads)
    torch.backends.cudnn.deterministic = True
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.deterministic = deterministic
