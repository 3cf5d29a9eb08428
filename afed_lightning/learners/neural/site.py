"""The sites that one process holds, with a handler for each request in `requests.py`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
from annotated_types import Ge, Interval, MinLen
from lightning.fabric import Fabric
from safetensors import SafetensorError
from safetensors.torch import load, save

from afed_lightning.data.dataset import SPLITS, LocalDataset, Split
from afed_lightning.errors import InputError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.arguments import SIMULATED, Array, BadRequest, Count
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.requests import REQUESTS, Response
from afed_lightning.federation.transport import combine
from afed_lightning.files import replacing
from afed_lightning.learners.base import Predictions, Worker
from afed_lightning.learners.neural.classifier import check_rule
from afed_lightning.learners.neural.client import Client
from afed_lightning.learners.neural.measurements import MEASUREMENTS
from afed_lightning.learners.neural.method import Method, first_networks, personal_names
from afed_lightning.learners.neural.networks import Tensors, site_prefix
from afed_lightning.learners.neural.protocol import RowFunction
from afed_lightning.learners.neural.requests import LEAST_FACTOR, TRAIN, VALIDATE
from afed_lightning.learners.neural.rows import SplitRows, pooled
from afed_lightning.learners.neural.scoring import Scorer
from afed_lightning.learners.neural.training import Round, SiteTrainer

if TYPE_CHECKING:
    from afed_lightning.learners.neural.learner import NeuralLearner

logger = logging.getLogger(__name__)

Numbers = Annotated[np.ndarray, Array(float, ...)]
Mask = Annotated[np.ndarray, Array(bool, ...)]

#: A real site keeps as many checkpoints of its state as the server keeps of its own.
_CHECKPOINTS = 2


class NeuralWorker(Worker):
    """Trains and scores the sites of one process. It has a `SiteTrainer` for each architecture, so usually one.

    Args:
        learner: The run's settings, its method and the caller's code.
        dataset: Gives the encoded rows, once the schema has been inferred.
        name: The real site's name, or the process's.
        fabric: The process's Fabric.
        folder: Where a real site saves its state. In a simulation that goes into the server's checkpoint.
    """

    def __init__(
        self,
        learner: "NeuralLearner",
        dataset: Callable[[], LocalDataset],
        name: str,
        fabric: Fabric,
        folder: Path | None,
    ) -> None:
        super().__init__(dataset, name)
        self._config, self._method, self._code = learner.config, learner.method(), learner.code
        self._fabric, self._folder, self.metrics = fabric, folder, learner.code.metrics
        self.trainers: list[SiteTrainer] = []
        self._weights: Tensors | None = None

    def start(
        self,
        sites: Annotated[list[str], MinLen(1)],
        counts: Annotated[np.ndarray, Array(float, 1, "groups+1", "classes", low=0)],
        stack: bool,
        threads: Annotated[int, Ge(1)],
        owners: Annotated[dict[str, str] | None, SIMULATED] = None,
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
            # A real site chooses its own threads.
            usual = 1 if self._config.data.kind == "table" else torch.get_num_threads()
            threads, torch.backends.cudnn.deterministic = self._config.train.threads or usual, True
        torch.set_num_threads(threads)

        # A site that came after schema inference is numbered after the others.
        known = {site: position for position, site in enumerate(sites)}
        held = {site: known.get(site, len(sites)) for site in dataset.held if not owners or owners[site] == self.name}
        self._by_site = isinstance(self._code.extractor, Mapping) and bool(held)
        self.trainers, self._weights = [], None
        self.scorers: dict[Split, list[Scorer]] = {split: [] for split in SPLITS}
        architectures = [{site: position} for site, position in held.items()] if self._by_site else [held]
        for positions in architectures:
            nets = first_networks(method, self._code, self._fabric.device, next(iter(positions), sites[0]))
            self.client: Client = (self._code.client or Client)(nets, method)
            self.client.join(self._fabric)
            rows = {split: SplitRows(dataset, split, positions, self.client) for split in SPLITS}
            trainer = SiteTrainer(self.client, rows["train"], personal_names(method, self._code, nets), stack)
            self.trainers.append(trainer)
            for split in SPLITS:
                self.scorers[split].append(Scorer(trainer, rows[split]))
        if self._folder:
            self._load_state(self._folder)

    def admit_model(self, weights: dict[str, np.ndarray]) -> None:
        self._require_start()
        shapes = {name: tuple(value.shape) for name, value in self.client.weights.items()}
        shared = {name: shape for name, shape in shapes.items() if name not in self.trainers[0].personal}
        if {name: value.shape for name, value in weights.items()} != shared:
            raise BadRequest("Its weights are not those of the job's network.")

    def model(self, weights: dict[str, Numbers | Mask]) -> None:
        self._weights = self._tensors(weights)
        self._forget_scores()

    def admit_train(self, round: int, factors: dict[str, float], **_: Any) -> None:
        self._require_model()
        if round >= self._config.train.rounds:
            raise BadRequest(f"The job has {self._config.train.rounds} rounds.")
        if factors and not self._method.reweights():
            raise BadRequest("The coordinator reweighted the sites, which this job's method does not do.")

    def train(
        self,
        round: Count,
        sites: list[str] | None,
        briefing: dict[str, Annotated[np.ndarray, Array(float, ..., finite=False)] | Mask | float],
        decay: Annotated[float, Interval(ge=0, le=1)],
        factors: dict[str, Annotated[float, Ge(LEAST_FACTOR)]],
    ) -> Response:
        validation = self.validate() if self._folder and not self._config.train.patience else {}
        given = Round(round, self._weights or {}, self._tensors(briefing), decay, factors)
        response = combine(TRAIN, (trainer.run(sites, given) for trainer in self.trainers))
        if self.trainers[0].personal:
            self._forget_scores()
        # A site that failed has no part in the sum, and so cannot have a part in its counts.
        return response | validation if "shares" in response else response

    def trained_weights(self) -> Response:
        seen = [batch for trainer in self.trainers for batch in trainer.seen]
        return {"weights": {sites[0]: _block(sites, weights) for sites, weights in seen}}

    def validate(self) -> Response:
        return combine(VALIDATE, (scorer.validate() for scorer in self.scorers["validation"]))

    def admit_count_predictions(self, decision: dict[str, Any]) -> None:
        self._require_model()
        rule, method = Decision(**decision), self.client.method
        if rule.sites != (method.sites if method.sited else []):
            raise BadRequest("Its rule is not for the sites that this job's limits imply.")
        if (rule.budget is not None or rule.front) and not hasattr(self.client.nets, "attribute_head"):
            raise BadRequest("This job's method has no post-processing.")
        try:
            check_rule(rule, method.groups, method.classes)
        except (KeyError, TypeError, ValueError) as error:
            raise BadRequest(f"Its rule is malformed: {error}.") from None

    def predict(self, split: Split, decisions: Sequence[Decision]) -> Predictions:
        rows, logits, predicted = zip(*(scorer.predict(decisions) for scorer in self.scorers[split]), strict=True)
        numbers = {site: numbers for by_site in rows for site, numbers in by_site.items()}
        return Predictions(numbers, np.concatenate(logits), np.concatenate(predicted))

    def measure(self, name: str, /, split: Split, **arguments: Any) -> Response:
        """Any measurement that a method has declared."""
        measurement, request = MEASUREMENTS[name], REQUESTS[name]
        by_site = request is measurement.by_site
        arrays = {key: value for key, value in arguments.items() if isinstance(value, np.ndarray | torch.Tensor)}
        function = partial(measurement.function, **arguments | self._tensors(arrays))

        def response(scorer: Scorer) -> Response:
            sums, _ = scorer.sums(function, by_site=by_site, whole=measurement.whole)
            return {k: dict(zip(scorer.rows.sizes, v, strict=True)) if by_site else v[0] for k, v in sums.items()}

        return combine(request, map(response, self.scorers[split]))

    def save_state(self, round: Count) -> Response:
        if self._folder:
            _save_state(self._folder, round, self.trainers[0].state)
            return {}
        blocks = {}
        for trainer in self.trainers:
            if trainer.state and (sites := list(trainer.slots)):
                blocks[sites[0]] = _block(sites, {self._prefix(trainer) + k: v for k, v in trainer.state.items()})
        return {"state": blocks}

    def restore(self, round: Count, state: Annotated[dict[str, Any], SIMULATED]) -> None:
        """`state` has a row for each site of the federation."""
        if self._folder and not self._load_state(self._folder, round) and round and self.trainers[0].personal:
            logger.warning("Warning: %s has no saved state, so this site's personal parts begin anew.", self._folder)
        for trainer in self.trainers:
            if state and trainer.slots:
                rows = [0] if self._by_site else list(trainer.rows.positions.values())
                for name, stack in trainer.state.items():
                    stack.copy_(torch.as_tensor(state[self._prefix(trainer) + name])[rows])
        self._forget_scores()

    def best_round(self, round: Count, final: bool) -> None:
        for trainer in self.trainers:
            trainer.mark_best(round, final)
        self._forget_scores()

    def personal_weights(self) -> dict[str, np.ndarray]:
        return {name: value.numpy(force=True) for name, value in self.trainers[0].personal_weights(0).items()}

    def adopt_method(self, method: Method[Any]) -> None:
        """A user's loss may read what the server's instance of the same method has stored."""
        vars(self.client.method).update(vars(method))

    def measure_with_code(self, function: RowFunction, split: Split) -> Response:
        blocks = {}
        for scorer in self.scorers[split]:
            if sites := list(scorer.rows.sizes):
                sums, fractions = scorer.sums(function, by_site=True)
                blocks[sites[0]] = {"sites": sites, "stacks": sums, "fractions": fractions}
        return {"sums": blocks}

    def sample_rows(self, share: float) -> Response:
        dataset, samples = self.dataset(), {}
        for site in (site for trainer in self.trainers for site in trainer.slots):
            rows = dataset.held[site]["train"]
            rows = rows[stream(self._config.seed, 0, f"sample/{site}").random(len(rows)) < share]
            samples[site] = {"x": dataset.features[rows], "group": dataset.group[rows], "label": dataset.label[rows]}
        return {"rows": samples}

    def _require_start(self, *_: Any, **__: Any) -> None:
        if not self.trainers:
            raise BadRequest("It came before the job's start.")

    def _require_model(self, *_: Any, **__: Any) -> None:
        if self._weights is None:
            raise BadRequest("It came before any weights.")

    admit_restore = admit_save_state = admit_best_round = admit_trained_weights = _require_start
    admit_validate = admit_measure = _require_model

    def _prefix(self, trainer: SiteTrainer) -> str:
        return site_prefix(*trainer.rows.positions.values()) if self._by_site else ""

    def _forget_scores(self) -> None:
        for scorers in self.scorers.values():
            for scorer in scorers:
                scorer.use(self._weights or {})

    def _load_state(self, folder: Path, round: int | None = None) -> bool:
        """Take in the state after this round, or else the latest. Returns whether there was one."""
        for path in [*folder.glob(f"state-{round}.safetensors"), *_state_files(folder)]:
            with suppress(SafetensorError):
                saved = load(path.read_bytes())
                for name, stack in self.trainers[0].state.items():
                    stack.copy_(saved[name])
                return True
        return False

    def _tensors(self, arrays: Mapping[str, Any]) -> Tensors:
        return {name: self.client.as_tensor(array) for name, array in arrays.items()}


def _block(sites: list[str], stacks: Tensors) -> dict[str, Any]:
    """Several sites' tensors as one entry of a field, since thousands of small arrays would be slow."""
    return {"sites": sites, "stacks": {name: stack.cpu().numpy() for name, stack in stacks.items()}}


def _save_state(folder: Path, round: int, state: Tensors) -> None:
    if state:
        with replacing(folder / f"state-{round}.safetensors") as scratch:
            scratch.write_bytes(save({name: value.cpu().contiguous() for name, value in state.items()}))
    for earlier in _state_files(folder)[_CHECKPOINTS:]:
        earlier.unlink()


def _state_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("state-*.safetensors"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
