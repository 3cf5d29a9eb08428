"""The round loop. It names no method, prints nothing and writes nothing: it raises events, and callbacks listen."""

import math
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import nn

from afed_lightning.config import Config
from afed_lightning.data.dataset import Dataset
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.federation.client import Client
from afed_lightning.federation.exchange import Exchange
from afed_lightning.federation.latents import sample_latents
from afed_lightning.federation.plans import Orders
from afed_lightning.federation.rows import pooled
from afed_lightning.federation.server import Server
from afed_lightning.federation.snapshot import Snapshot
from afed_lightning.federation.transport import Transport
from afed_lightning.methods.base import measurements, registry
from afed_lightning.metrics.counts import GroupCounts
from afed_lightning.models.decision import Decision
from afed_lightning.models.extractors import build_extractor
from afed_lightning.models.networks import LabelHead, Networks

_WATCHED = ("accuracy", "balanced_accuracy", "dp_gap", "eo_gap", "eodds_gap")


class Orchestrator:
    """One run, as callbacks see it. Every process has one, and they move in step."""

    def __init__(
        self,
        fabric: Fabric,
        config: Config,
        dataset: Dataset,
        folder: Path,
        extractor: nn.Module | None = None,
    ) -> None:
        self.fabric, self.config, self.dataset, self.folder = fabric, config, dataset, folder
        self.history: list[dict[str, Any]] = []
        self.dropped: list[dict[str, Any]] = []
        self._requests = {"stop": 0, "signal": 0, "snapshot": 0}

        method = registry.method_of(config.method.name)
        seen = pooled(dataset) if method.pooled else dataset
        self.method = method(config, torch.from_numpy(seen.counts[:, 0]))
        nets = self._first_networks(extractor)
        client = Client(deepcopy(nets), self.method)
        client.join(fabric)
        self.transport = Transport(fabric)
        self.exchange = Exchange(client, seen, self.transport)
        self.server = Server(nets, self.method, self.exchange)
        self._validation = GroupCounts(dataset.schema.groups, sync_on_compute=False)

    @property
    def round(self) -> int:
        """Rounds finished."""
        return self.server.round

    def request_snapshot(self) -> None:
        """Have `on_snapshot` raised before the next round."""
        self._requests["snapshot"] = 1

    def request_stop(self, signal: int = 0) -> None:
        """Stop before the next round, after a snapshot. `fit` then raises `Stopped`."""
        self._requests |= {"stop": 1, "signal": signal}

    def latents(self, rows: int) -> dict[str, np.ndarray]:
        """Latents of some rows that this process holds, and as many of the generator's."""
        return sample_latents(self.server, self.dataset, rows)

    def train(self) -> None:
        while self.round < self.config.train.rounds:
            self._serve_requests()
            record = self._step()
            self.history.append(record)
            self.fabric.call("on_round_end", run=self, record=record)
        self.fabric.call("on_snapshot", run=self, snapshot=self.snapshot())

    def _step(self) -> dict[str, Any]:
        started, sent, server = time.perf_counter(), self.exchange.bytes_sent, self.server
        sampled, absent = server.sample()
        briefing = {k: self.exchange.training.client.as_tensor(v) for k, v in self.method.brief(server).items()}
        answers, failures = self.exchange.train(sampled, Orders(server.weights, briefing, server.decay, self.round))
        self._name_dropped(dict.fromkeys(absent, "dropped out") | failures)
        if failures and not answers.sites:
            site, reason = next(iter(failures.items()))
            raise TrainingError(f"Every client failed in round {self.round + 1}. {self.dataset.sites[site]} {reason}.")

        figures = {name: value.item() for name, value in answers.reports.items() if value.dim() == 0}
        if answers.sites:
            server.combine(answers)
            figures |= self.method.update(server, answers)
            self._align_hosts()
        server.round += 1
        validation = self._validate()
        return {
            "round": self.round,
            "seconds": time.perf_counter() - started,
            **{f"validation_{name}": validation[name] for name in _WATCHED},
            "clients": len(answers.sites),
            "bytes_sent": self.exchange.bytes_sent - sent,
            **{name: value if math.isfinite(value) else None for name, value in figures.items()},
        }

    def _validate(self) -> dict[str, Any]:
        question = measurements.predictions(Decision(self.config.decision.threshold))
        self._validation.reset()
        self._validation.add(self.server.measure(question, "validation")["counts"])
        return self._validation.compute()

    def _name_dropped(self, reasons: dict[int, str]) -> None:
        for position, reason in reasons.items():
            site = self.dataset.sites[position]
            self.dropped.append({"round": self.round + 1, "site": site, "reason": reason})
            self.fabric.call("on_client_dropped", run=self, site=site, reason=reason)

    def _align_hosts(self) -> None:
        """Different processors round differently, so the other hosts' servers take rank 0's weights."""
        if self.fabric.world_size > self.config.fabric.devices:
            weights = self.server.weights
            own = weights if self.fabric.is_global_zero else {k: torch.zeros_like(v) for k, v in weights.items()}
            for name, value in self.transport.total(own).items():
                weights[name].copy_(value)

    def _serve_requests(self) -> None:
        # A signal handler may add a request at any moment, so only the one that is served here is cleared.
        everyone = self.transport.gather(dict(self._requests))
        self._requests["snapshot"] = 0
        stop, signal, snapshot = (max(asked[name] for asked in everyone) for name in self._requests)
        if stop or snapshot:
            self.fabric.call("on_snapshot", run=self, snapshot=self.snapshot())
        if stop:
            raise Stopped(self.folder, self.round, signal)

    def snapshot(self) -> Snapshot:
        tensors = {
            "weights": self.server.weights,
            "moments": self.server.moments,
            "method": self.method.state,
            "sites": self.exchange.state(),
        }
        return Snapshot(self.round, tensors, self.history, self.dropped, self.dataset.digest)

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.data_digest != self.dataset.digest:
            raise InputError(f"The data has changed since the run in {self.folder} began. Start a new run.")
        try:
            for owner, tensors in (("weights", self.server.weights), ("moments", self.server.moments)):
                for name, tensor in tensors.items():
                    tensor.copy_(snapshot.tensors[owner][name])
            self.exchange.restore(snapshot.tensors.get("sites", {}))
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"The checkpoint in {self.folder} does not fit this model ({error}). "
                "If the run had an extractor of its own, pass it again."
            ) from error
        self.method.state = snapshot.tensors.get("method", {})
        self.server.round, self.history, self.dropped = snapshot.round, snapshot.history, snapshot.dropped
        self.exchange.bytes_sent = sum(record["bytes_sent"] for record in self.history)

    def _first_networks(self, extractor: nn.Module | None) -> Networks:
        model = self.config.model
        torch.default_generator.manual_seed(self.config.seed)
        nets = Networks(
            extractor=build_extractor(model, self.dataset.schema.shape, extractor),
            label_head=LabelHead(model.latent, model.head),
            **self.method.networks(),
        )
        dtype = torch.float64 if self.config.fabric.precision == "64-true" else torch.float32
        return nets.to(self.fabric.device, dtype)
