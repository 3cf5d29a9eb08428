"""The round loop: rounds, sampling, drop-outs, snapshots and events.

It knows an `Algorithm` and no model. It prints and writes nothing: it raises events, and callbacks listen.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from afed_lightning.config import Config
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.diagnostics import DROPPED_OUT, Diagnostic
from afed_lightning.errors import InputError, Stopped
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.transport import Transport

if TYPE_CHECKING:
    from afed_lightning.data.dataset import DataProfile

#: By owner, such as `weights` or `method`, and then by name. The values are NumPy arrays or torch tensors.
State = dict[str, dict[str, Any]]

_WATCHED = ("accuracy", "balanced_accuracy", "dp_gap", "eo_gap", "eodds_gap")


class Runtime(Protocol):
    """What the loop needs of Fabric. A job that imports no torch has a stand-in for it."""

    @property
    def world_size(self) -> int: ...

    @property
    def global_rank(self) -> int: ...

    def call(self, hook_name: str, *args: Any, **kwargs: Any) -> None: ...


@dataclass
class Snapshot:
    """All the state of a run between two rounds."""

    round: int
    tensors: State
    history: list[dict[str, Any]]
    dropped: list[dict[str, Any]]
    data_digest: str
    #: The schema, the config's dotted keys, and the rounds' exchanges so far. Older checkpoints may lack them.
    schema: dict[str, Any] | None = None
    keys: dict[str, Any] | None = None
    exchanges: int = 0


@dataclass
class RoundOutcome:
    #: For the history.
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    #: The sampled sites that failed or could not be reached.
    failures: Mapping[str, Diagnostic] = field(default_factory=dict)


class Algorithm(ABC):
    """The server's half of training: what to request in a round, what to do with the responses, and when to stop."""

    def __init__(self, config: Config, profile: "DataProfile", transport: Transport) -> None:
        self.config, self.profile, self.transport, self.sites = config, profile, transport, profile.sites
        #: Rounds finished. The loop counts them.
        self.round = 0
        #: What all sites have sent so far, counting each value at the width in which it was computed.
        self.bytes_sent = 0
        #: Sentences for the summary on what happened during training.
        self.warnings: list[str] = []

    @property
    def done(self) -> bool:
        return self.round >= self.config.train.rounds

    def select(self, rng: np.random.Generator) -> Sequence[int]:
        """The sites that are asked to take part in this round, by their positions in `sites`."""
        return range(len(self.sites))

    @abstractmethod
    def step(self, sampled: list[int]) -> RoundOutcome:
        """One round with these sites."""

    def state(self) -> State:
        """All that `restore` needs to go on from this round."""
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        """Take in a checkpoint's arrays. `round` is set already."""


class Run:
    """One run, as callbacks see it.

    Attributes:
        config: The run's settings.
        folder: Where its files are written.
        history: A record for each round so far, as in `history.csv`.
        dropped: The `round`, `site` and `reason` of each site that missed a round.
        algorithm: The server's half of training.
    """

    def __init__(self, runtime: Runtime, algorithm: Algorithm, folder: Path) -> None:
        self.runtime, self.algorithm, self.folder = runtime, algorithm, folder
        self.config, self.profile = algorithm.config, algorithm.profile
        self.history: list[dict[str, Any]] = []
        self.dropped: list[dict[str, Any]] = []
        #: The requests that the rounds have made.
        self.exchanges = 0
        self._snapshot_wanted = False
        self._stop_signal: int | None = None

    @property
    def round(self) -> int:
        """Rounds finished."""
        return self.algorithm.round

    def request_snapshot(self) -> None:
        """Have `on_snapshot` raised before the next round."""
        self._snapshot_wanted = True

    def request_stop(self, signal: int = 0) -> None:
        """Stop before the next round, after a snapshot. `fit` then raises `Stopped`."""
        self._stop_signal = signal

    def train(self, signal: Callable[[], int] = int) -> None:
        """Run rounds until the algorithm is done. `signal` gives the number of a signal that has come, or 0."""
        while not self.algorithm.done:
            if number := signal():
                self.request_stop(number)
            self._snapshot_or_stop()
            self.history.append(self._step())
            self.runtime.call("on_round_end", run=self, record=self.history[-1])
        self.runtime.call("on_snapshot", run=self, snapshot=self.snapshot())

    def snapshot(self) -> Snapshot:
        return Snapshot(
            self.round,
            self.algorithm.state(),
            self.history,
            self.dropped,
            self.profile.digest,
            self.profile.schema.to_json(),
            to_layer(to_dict(self.config)),
            self.exchanges,
        )

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.data_digest != self.profile.digest:
            raise InputError(f"The data has changed since the run in {self.folder} began. Start a new run.")
        self.history, self.dropped, self.exchanges = snapshot.history, snapshot.dropped, snapshot.exchanges
        self.algorithm.round = snapshot.round
        self.algorithm.bytes_sent = sum(record["bytes_sent"] for record in self.history)
        try:
            self.algorithm.restore(snapshot.tensors)
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"The checkpoint in {self.folder} does not fit this model ({error}). "
                "If the run had an extractor of its own, pass it again."
            ) from error

    def _step(self) -> dict[str, Any]:
        algorithm, transport = self.algorithm, self.algorithm.transport
        started, sent, exchanges = time.perf_counter(), algorithm.bytes_sent, transport.exchanges
        rng = stream(self.config.seed, self.round, "server/sample")
        selected = np.array(algorithm.select(rng), int)
        stays = rng.random(len(selected)) >= self.config.train.dropout
        missing = {algorithm.sites[site]: DROPPED_OUT for site in selected[~stays]}
        outcome = algorithm.step(selected[stays].tolist())
        missing |= outcome.failures
        for site, reason in missing.items():
            self.dropped.append({"round": self.round + 1, "site": site, "reason": str(reason)})
            self.runtime.call("on_client_dropped", run=self, site=site, reason=str(reason))

        algorithm.round += 1
        self.exchanges += transport.exchanges - exchanges
        record: dict[str, Any] = {"round": self.round, "seconds": time.perf_counter() - started}
        record |= dict.fromkeys(f"validation_{name}" for name in _WATCHED)
        record |= {"clients": len(selected) - len(missing), "bytes_sent": algorithm.bytes_sent - sent}
        return record | {
            name: None if value is None or not math.isfinite(value) else value
            for name, value in outcome.metrics.items()
        }

    def _snapshot_or_stop(self) -> None:
        # A signal handler may ask for a stop at any moment, so it is read once.
        signal = self._stop_signal
        if self._snapshot_wanted or signal is not None:
            self._snapshot_wanted = False
            self.runtime.call("on_snapshot", run=self, snapshot=self.snapshot())
        if signal is not None:
            raise Stopped(self.folder, self.round, signal)


def unreached(transport: Transport) -> dict[str, Diagnostic]:
    """The sites that the last response leaves out."""
    return {site: Diagnostic("absent", reason) for site, reason in transport.absent.items()}
