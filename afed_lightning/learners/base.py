"""What a job needs of a kind of model: a learner, its server and its sites."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np

from afed_lightning.config import Config
from afed_lightning.data.dataset import DataProfile, LocalDataset, Split
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.arguments import Like
from afed_lightning.federation.loop import Algorithm, Runtime
from afed_lightning.federation.requests import Field, Request, Response, declare
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.evaluation import HELD_OUT, axes_of, count_predictions, request_totals
from afed_lightning.learners.user_metrics import metric_states, request_metrics
from afed_lightning.metrics.counter import Totals

if TYPE_CHECKING:
    from torch import nn
    from torchmetrics import Metric

HELD_SITES = declare("held_sites", "Before the first round", sites=Field("The sites that each process holds", "site"))


@dataclass(frozen=True)
class UserCode:
    """The objects that a caller gave to `fit`. They reach simulated sites only, since no code travels to real ones."""

    extractor: "nn.Module | Mapping[str, nn.Module] | None" = None
    model: "nn.Module | None" = None
    client: type | None = None
    metrics: "Mapping[str, Metric]" = field(default_factory=dict)

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None and value != {}]


class Predictions(NamedTuple):
    """What the model in training makes of one split. Each array has an entry for each row."""

    #: Row numbers in the `LocalDataset`, by the site that holds them. The arrays follow this order.
    rows: dict[str, np.ndarray]
    #: [rows], or [rows, classes] with more than two classes.
    logit: np.ndarray
    #: Class indices, [rows, decisions].
    predicted: np.ndarray


class Server(Algorithm):
    """An algorithm, with the stages that follow its rounds."""

    #: The caller's torchmetrics. A learner that takes them sets this here and on its `Worker`.
    metrics: "Mapping[str, Metric]" = MappingProxyType({})

    def validation_metrics(self) -> dict[str, float | None]:
        """The caller's torchmetrics for the history, of the model that the sites now have."""
        values = request_metrics(self.transport, self.metrics, "validation", Decision(self.config.decision.threshold))
        return {f"validation_{name}": value for name, value in values.items()}

    @abstractmethod
    def post_process(self) -> Decision:
        """Settle how scores become predictions."""

    def evaluate(self, decision: Decision) -> dict[Split, Totals]:
        """All that the summary needs from the sites. They count it from `Worker.predict`."""
        self._metric_values = {
            split: request_metrics(self.transport, self.metrics, split, decision) for split in HELD_OUT
        }
        return request_totals(self, decision)

    @abstractmethod
    def saved(self, decision: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
        """This learner's fields of `model.json`, and the arrays of `model.safetensors`."""

    def report(self) -> dict[str, Any]:
        """What this learner adds to `summary.json`."""
        return {"metrics": self._metric_values} if self.metrics else {}

    def assign(self, costs: Mapping[str, int]) -> dict[str, str]:
        """Give each site to one of the processes that hold its rows: the most costly first, to the least loaded."""
        held = {process: set(sites) for process, sites in self.transport.request(HELD_SITES)["sites"].items()}
        loads, owners = dict.fromkeys(held, 0), {}
        for site in sorted(costs, key=lambda site: -costs[site]):
            owners[site] = min((process for process in held if site in held[process]), key=loads.__getitem__)
            loads[owners[site]] += costs[site]
        return owners


class Worker:
    """The sites that one process holds: a part for a `Dispatcher`, with a method for each of its learner's requests.

    Args:
        dataset: Gives the encoded rows, once the schema has been inferred.
        name: The real site's name, or the process's.
    """

    metrics: "Mapping[str, Metric]" = MappingProxyType({})

    def __init__(self, dataset: Callable[[], LocalDataset], name: str) -> None:
        self.dataset, self.name = dataset, name

    def dimensions(self) -> dict[str, int]:
        """The lengths that its requests' schemas refer to by name. None of them depends on a site's rows."""
        schema = self.dataset().schema
        return {"groups": len(schema.groups), **axes_of(schema).dimensions}

    def personal_weights(self) -> dict[str, np.ndarray]:
        """At a real site, the parts of its model that it has kept to itself."""
        return {}

    def held_sites(self) -> Response:
        return {"sites": {self.name: list(self.dataset().held)}}

    def count_predictions(self, decision: Annotated[dict[str, Any], Like(Decision)]) -> Response:
        return count_predictions(self, Decision(**decision))

    def metric_states(self, split: Split, decision: dict[str, Any]) -> Response:
        predictions = self.predict(split, [Decision(**decision)])
        return {"states": {self.name: metric_states(self.metrics, predictions, self.dataset())}}

    def predict(self, split: Split, decisions: Sequence[Decision]) -> Predictions:
        """The scores of the rows that this process is responsible for, and their predictions under each decision."""
        raise NotImplementedError


@dataclass(frozen=True)
class Learner(ABC):
    """A kind of model, set up for one run. Making one imports no torch, so that mistakes are caught quickly."""

    #: Whether it runs under Fabric even in one process.
    needs_fabric: ClassVar[bool] = False

    config: Config
    code: UserCode = field(default_factory=UserCode)

    def configured(self, profile: DataProfile) -> Config:
        """The config with its automatic choices made. Raises `InputError` for what this data rules out."""
        return self.config

    def check_at_real_sites(self) -> None:  # noqa: B027
        """Raise `InputError` if it runs only in a simulation."""

    @abstractmethod
    def requests(self) -> list[Request]:
        """Every request and broadcast from the first round on. A real site refuses all others."""

    @abstractmethod
    def server(self, profile: DataProfile, transport: Transport, runtime: Runtime) -> Server: ...

    @abstractmethod
    def worker(
        self, dataset: Callable[[], LocalDataset], name: str, runtime: Runtime, folder: Path | None = None
    ) -> Worker:
        """A real site gives the `folder` in which it saves its own state."""
