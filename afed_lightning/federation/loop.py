"""The round loop. It names no method, prints nothing and writes nothing: it raises events, and callbacks listen."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning.fabric import Fabric
from torch import nn

from afed_lightning.config import Config
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.data.dataset import DataProfile
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.snapshot import Snapshot
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.neural import requests
from afed_lightning.learners.neural.server import Server
from afed_lightning.metrics.rates import point_estimates

logger = logging.getLogger(__name__)

_WATCHED = ("accuracy", "balanced_accuracy", "dp_gap", "eo_gap", "eodds_gap")


class Run:
    """One run, as callbacks see it."""

    #: The closing step's result.
    decision: Decision

    def __init__(
        self,
        fabric: Fabric,
        config: Config,
        profile: DataProfile,
        transport: Transport,
        folder: Path,
        extractor: nn.Module | None = None,
    ) -> None:
        self.fabric, self.config, self.profile, self.folder = fabric, config, profile, folder
        self.history: list[dict[str, Any]] = []
        self.dropped: list[dict[str, Any]] = []
        #: Sentences for the summary on what happened during training.
        self.warnings: list[str] = []
        self._snapshot_wanted = False
        self._stop_signal: int | None = None
        self.server = Server(config, profile, transport, fabric.device, extractor)
        self.method = self.server.method
        self.server.start(fabric.world_size)

    @property
    def round(self) -> int:
        """Rounds finished."""
        return self.server.round

    def request_snapshot(self) -> None:
        """Have `on_snapshot` raised before the next round."""
        self._snapshot_wanted = True

    def request_stop(self, signal: int = 0) -> None:
        """Stop before the next round, after a snapshot. `fit` then raises `Stopped`."""
        self._stop_signal = signal

    def train(self, signal: Callable[[], int] = int) -> None:
        """`signal` gives the number of a signal that has come, or 0."""
        while self.round < self.config.train.rounds:
            if number := signal():
                self.request_stop(number)
            self._serve_requests()
            record = self._step()
            self.history.append(record)
            self.fabric.call("on_round_end", run=self, record=record)
        self.fabric.call("on_snapshot", run=self, snapshot=self.snapshot())

    def _step(self) -> dict[str, Any]:
        server, started, sent = self.server, time.perf_counter(), self.server.bytes_sent
        found: dict[str, Any] | None = self.method.own_round(server)
        if found is None:
            found = self._train_clients()
        else:
            self._name_dropped(server.transport.absent)
        server.round += 1
        record: dict[str, Any] = {"round": self.round, "seconds": time.perf_counter() - started}
        record |= dict.fromkeys(f"validation_{name}" for name in _WATCHED)
        record |= {"clients": len(server.sites) - len(server.transport.absent), "bytes_sent": server.bytes_sent - sent}
        return record | {
            name: None if value is None or not math.isfinite(value) else value for name, value in found.items()
        }

    def _train_clients(self) -> dict[str, Any]:
        server = self.server
        sampled, absent = server.sample()
        responses, failures = server.train(sampled, self.method.brief(server))
        self._name_dropped({server.sites[site]: "dropped out" for site in absent} | failures)
        if failures and not responses.sites and len(failures) >= len(sampled) > len(server.transport.absent):
            site, reason = next(iter(failures.items()))
            raise TrainingError(f"Every client failed in round {self.round + 1}. {site} {reason}.")
        self._note_unstacked()

        reported = {name: value.item() for name, value in responses.reports.items() if value.dim() == 0}
        if responses.sites:
            reported |= self.method.update(server, responses)
        validation = {f"validation_{name}": value for name, value in point_estimates(server.validate()).items()}
        return validation | {"clients": len(responses.sites)} | reported

    def _name_dropped(self, reasons: dict[str, str]) -> None:
        for site, reason in reasons.items():
            self.dropped.append({"round": self.round + 1, "site": site, "reason": reason})
            self.fabric.call("on_client_dropped", run=self, site=site, reason=reason)

    def _note_unstacked(self) -> None:
        cause = (self.server.unstacked or "").partition("\n")[0].rstrip(".")
        note = f"Clients were trained one at a time, which is slower, because as a stack they {cause}."
        if cause and note not in self.warnings:
            self.warnings.append(note)
            logger.warning(note)

    def _serve_requests(self) -> None:
        # A signal handler may ask for a stop at any moment, so it is read once.
        signal = self._stop_signal
        if self._snapshot_wanted or signal is not None:
            self._snapshot_wanted = False
            self.fabric.call("on_snapshot", run=self, snapshot=self.snapshot())
        if signal is not None:
            raise Stopped(self.folder, self.round, signal)

    def snapshot(self) -> Snapshot:
        server, profile, keys = self.server, self.profile, to_layer(to_dict(self.config))
        tensors = {
            "weights": server.weights,
            "moments": server.optimizer.moments,
            "method": self.method.state,
            "sites": server.site_state(),
        }
        return Snapshot(self.round, tensors, self.history, self.dropped, profile.digest, profile.schema.to_json(), keys)

    def restore(self, snapshot: Snapshot) -> None:
        server = self.server
        if snapshot.data_digest != self.profile.digest:
            raise InputError(f"The data has changed since the run in {self.folder} began. Start a new run.")
        try:
            for owner, tensors in (("weights", server.weights), ("moments", server.optimizer.moments)):
                for name, tensor in tensors.items():
                    tensor.copy_(snapshot.tensors[owner][name])
            server.transport.broadcast(
                requests.RESTORE, {"round": snapshot.round, "state": snapshot.tensors.get("sites", {})}
            )
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"The checkpoint in {self.folder} does not fit this model ({error}). "
                "If the run had an extractor of its own, pass it again."
            ) from error
        self.method.state = snapshot.tensors.get("method", {})
        server.round, self.history, self.dropped = snapshot.round, snapshot.history, snapshot.dropped
        server.bytes_sent = sum(record["bytes_sent"] for record in self.history)
