"""The sites that one process holds, with a method for each question in `federation/questions.py`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric

from afed_lightning.config import Config
from afed_lightning.data.dataset import SPLITS, LocalDataset, Split
from afed_lightning.errors import InputError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.requests import REQUESTS, Response
from afed_lightning.learners.base import Predictions, UserCode, Worker
from afed_lightning.learners.neural.client import Client
from afed_lightning.learners.neural.measurements import MEASUREMENTS
from afed_lightning.learners.neural.measuring import Measuring
from afed_lightning.learners.neural.method import Method, first_networks
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.learners.neural.protocol import RowFunction
from afed_lightning.learners.neural.rows import SplitRows, pooled
from afed_lightning.learners.neural.store import load_state, save_state
from afed_lightning.learners.neural.training import Round, Training


class Site(Worker):
    """A part for a `Dispatcher`. `dataset` is called once the columns are settled.

    With a `folder` the site saves its own state there. Without one, the state goes into the server's checkpoint.
    """

    def __init__(
        self,
        fabric: Fabric,
        config: Config,
        method: type[Method[Any]],
        dataset: Callable[[], LocalDataset],
        name: str = "rank 0",
        code: UserCode | None = None,
        folder: Path | None = None,
    ) -> None:
        super().__init__(dataset, name)
        self._fabric, self._config, self._method = fabric, config, method
        self._code, self._folder = code or UserCode(), folder

    def start(
        self, sites: list[str], counts: np.ndarray, stack: bool, threads: int, owners: dict[str, str] | None = None
    ) -> None:
        """`counts` is what the method is made from. `owners` divides the sites that several processes hold."""
        dataset = self.dataset()
        method = self._method.on(self._config, dataset.schema, sites, counts)
        dataset = pooled(dataset, sites[0]) if method.pooled else dataset
        if method.sited and not dataset.held.keys() <= set(sites):
            raise InputError(
                "This job's model has a rule for each site that was there at the start, so none can join later."
            )
        if self._folder:
            # A real site chooses its own threads, and sets up its process here.
            threads = self._config.train.threads or (
                1 if self._config.data.kind == "table" else torch.get_num_threads()
            )
            torch.backends.cudnn.deterministic = True
        torch.set_num_threads(threads)
        self.client = Client(first_networks(method, self._code.extractor, self._fabric.device), method)
        self.client.join(self._fabric)
        # A site that came after the survey is numbered after the others.
        known = {site: position for position, site in enumerate(sites)}
        own = {site: known.get(site, len(sites)) for site in dataset.held if not owners or owners[site] == self.name}
        rows = {split: SplitRows(dataset, split, own, self.client) for split in SPLITS}
        self.training = Training(self.client, rows["train"], own, stack)
        self.measuring = {split: Measuring(self.client, rows[split], stack) for split in SPLITS}
        if self._folder:
            self._load(load_state(self._folder))

    def model(self, weights: dict[str, Any]) -> None:
        self._weights = self._tensors(weights)
        for measuring in self.measuring.values():
            measuring.forget()

    def train(
        self, round: int, sites: list[str] | None, briefing: dict[str, Any], decay: float, factors: dict[str, float]
    ) -> Response:
        return self.training.run(sites, Round(round, self._weights, self._tensors(briefing), decay, factors))

    def trained_weights(self) -> Response:
        return {"weights": {sites[0]: _block(sites, weights) for sites, weights in self.training.trained}}

    def validate(self) -> Response:
        return {"counts": self.measuring["validation"].counts(self._weights)}

    def predict(self, split: Split, decisions: Sequence[Decision]) -> Predictions:
        return self.measuring[split].predict(self._weights, decisions)

    def measure(self, name: str, /, split: Split, **arguments: Any) -> Response:
        """Any measurement that a method has declared."""
        measurement = MEASUREMENTS[name]
        by_site = REQUESTS[name] is measurement.by_site
        arrays = {key: value for key, value in arguments.items() if isinstance(value, np.ndarray | torch.Tensor)}
        function = partial(measurement.function, **arguments | self._tensors(arrays))
        sums, _ = self.measuring[split].sums(function, self._weights, by_site=by_site, whole=measurement.whole)
        if not by_site:
            return {field: total[0] for field, total in sums.items()}
        return {field: dict(zip(self.training.slots, stack, strict=True)) for field, stack in sums.items()}

    def save_state(self, round: int) -> Response:
        sites, state = list(self.training.slots), self.training.state
        if self._folder and state:
            save_state(self._folder, round, state)
        return {"state": {sites[0]: _block(sites, state)}} if sites and state and not self._folder else {}

    def restore(self, round: int, state: dict[str, Any]) -> None:
        """`state` has a row for each site of the federation."""
        if self._folder:
            self._load(load_state(self._folder, round))
            return
        positions = list(self.training.positions.values())
        self._load({name: torch.as_tensor(stack)[positions] for name, stack in state.items()})

    def adopt_method(self, method: Method[Any]) -> None:
        """A user's loss may read what the server's half of the same method has stored."""
        vars(self.client.method).update(vars(method))

    def measure_with_code(self, function: RowFunction, split: Split) -> Response:
        sites = list(self.training.slots)
        sums, fractions = self.measuring[split].sums(function, self._weights, by_site=True)
        return {"sums": {sites[0]: {"sites": sites, "stacks": sums, "fractions": fractions}}} if sites else {}

    def sample_rows(self, share: float) -> Response:
        dataset, samples = self.dataset(), {}
        for site in self.training.slots:
            rows = dataset.held[site]["train"]
            rows = rows[stream(self._config.seed, 0, f"sample/{site}").random(len(rows)) < share]
            samples[site] = {"x": dataset.features[rows], "group": dataset.group[rows], "label": dataset.label[rows]}
        return {"rows": samples}

    def _load(self, state: Tensors) -> None:
        for name, own in self.training.state.items() if state else []:
            own.copy_(state[name])

    def _tensors(self, arrays: dict[str, Any]) -> Tensors:
        return {name: self.client.as_tensor(array) for name, array in arrays.items()}


def _block(sites: list[str], stacks: Tensors) -> dict[str, Any]:
    """Several sites' tensors as one entry of a field, since thousands of small arrays would be slow."""
    return {"sites": sites, "stacks": {name: stack.cpu().numpy() for name, stack in stacks.items()}}
