"""The server: it holds the global model, and reaches the sites through a transport and in no other way."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from afed_lightning.data.dataset import DataProfile, Split
from afed_lightning.data.spelling import listing
from afed_lightning.diagnostics import Diagnostic
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.loop import RoundOutcome, State, unreached
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.requests import Request, Response
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.base import Server
from afed_lightning.learners.neural import measurements, requests
from afed_lightning.learners.neural.classifier import weights_to_save
from afed_lightning.learners.neural.measurements import Measurement
from afed_lightning.learners.neural.method import first_networks, mistakes, personal_names
from afed_lightning.learners.neural.networks import Tensors, part
from afed_lightning.learners.neural.optimizers import ServerOptimizer
from afed_lightning.learners.neural.protocol import UNIT, RoundResults, RowFunction
from afed_lightning.metrics.counter import Totals
from afed_lightning.metrics.evaluation import site_accuracies
from afed_lightning.metrics.rates import point_estimates

if TYPE_CHECKING:
    from afed_lightning.learners.neural.learner import NeuralLearner

logger = logging.getLogger(__name__)

#: A simulated site's personal weights come with its state, under this ending.
_PERSONAL = "/personal"


class NeuralServer(Server):
    """Runs a `Method`'s server hooks in each round, with the global model on `device`."""

    def __init__(
        self, learner: "NeuralLearner", profile: DataProfile, transport: Transport, device: torch.device
    ) -> None:
        config, method, code = learner.config, learner.method(), learner.code
        super().__init__(config, profile, transport)
        self._code, self._positions = code, {site: position for position, site in enumerate(self.sites)}
        counts = profile.counts[:, 0]
        if method.pooled:
            counts = np.concatenate([counts.sum(0, keepdims=True), 0 * counts[1:]])
        self.method = method.on(config, profile.schema, self.sites, counts)
        self.nets = first_networks(self.method, code, device, self.sites[0]).eval()
        self.personal = personal_names(self.method, code, self.nets)
        self.weights = {name: value for name, value in self.nets.state_dict().items() if name not in self.personal}
        self.optimizer = ServerOptimizer(self.nets, list(self.method.rates()), config.server, int(profile.sizes.sum()))
        #: Under `train.patience`: the best round and its loss, and its weights and the method's state.
        self._best: State = {}
        self.metrics = code.metrics
        self._broadcast_weights: torch.Tensor | None = None
        if not transport.simulated:
            trained = [name for phase in self.method.phases() for step in phase.objectives for name in step.rates]
            requests.check_size(sum(weight.numel() for weight in part(self.weights, *trained).values()))
        self.warnings += mistakes(method)
        if self.personal and (idle := [site for site, size in zip(self.sites, profile.sizes, strict=True) if not size]):
            self.warnings.append(f"With no training rows, the personal parts of {listing(idle)} are never trained.")
        self.start()
        if config.data.weight:
            sums = self.measure(measurements.row_weights)
            self.method.weighted_counts = self.method.counts * sums["weight"] / sums["rows"].clamp(min=1)

    @property
    def decay(self) -> float:
        train = self.config.train
        return (1 + math.cos(math.pi * self.round / train.rounds)) / 2 if train.schedule == "cosine" else 1.0

    @property
    def done(self) -> bool:
        return super().done or self.round - self._best_round >= (self.config.train.patience or math.inf)

    def rng(self, purpose: str = "method") -> np.random.Generator:
        return stream(self.config.seed, self.round, f"server/{purpose}")

    def start(self) -> None:
        """Have the sites set up their clients. Real sites learn only the totals of each other's counts."""
        counts, train = self.method.counts.numpy(), self.config.train
        counts = counts if self.transport.simulated else counts.sum(0, keepdims=True)
        arguments = {"sites": self.sites, "counts": counts, "stack": bool(train.stack), "threads": train.threads or 1}
        if self.transport.processes > 1:
            phases, sizes = self.method.phases(), zip(self.sites, self.method.sizes.int().tolist(), strict=True)
            costs = {site: 1 + sum(math.prod(phase.extent(size)) for phase in phases) for site, size in sizes}
            arguments["owners"] = self.assign(costs)
        self.transport.broadcast(requests.START, arguments)
        self._broadcast_weights = None

    def request(self, request: Request, sites: list[str] | None = None, /, **arguments: Any) -> Response:
        """Make a request about the model as it now stands."""
        self._broadcast_model()
        return self.transport.request(request, arguments, sites)

    def select(self, rng: np.random.Generator) -> list[int]:
        chosen = sorted({int(site) for site in self.method.select_clients(self, rng)})
        if chosen and not 0 <= chosen[0] <= chosen[-1] < len(self.sites):
            raise InputError(f"select_clients must return positions from 0 to {len(self.sites) - 1}, not {chosen}.")
        return [site for site, size in zip(chosen, self.method.sizes[chosen].tolist(), strict=True) if size]

    def step(self, sampled: list[int]) -> RoundOutcome:
        response, failures = self._train(sampled)
        finished = [site for site in sampled if self.sites[site] not in failures] if "shares" in response else []
        if failures and not finished and len(failures) >= len(sampled) > len(self.transport.absent):
            site, reason = next(iter(failures.items()))
            raise TrainingError(f"Every client failed in round {self.round + 1}. {site} {reason}.")
        reported = self._aggregate(response, finished) if finished else {}

        # Real sites have validated the model that this round began with. Only the last round pays for a further sum.
        lagged = "counts" in response and self.round + 1 < self.config.train.rounds
        validation = self.validate(response if lagged else None)
        if self.config.train.patience:
            self._track_best(validation)
        return RoundOutcome(validation | {"clients": len(finished)} | reported, failures)

    def validate(self, response: Response | None = None) -> dict[str, Any]:
        """The history's metrics of the validation rows, from this response or from a new one."""
        response = response or self.request(requests.VALIDATE)
        by_site, logged = response["by_site"], response.get("logged", {})
        self.bytes_sent += len(self.sites) * (response["counts"].nbytes + sum(sums.nbytes for sums in logged.values()))
        # The worst of only those sites that share their accuracy would mislead.
        complete = len(by_site) + len(self.transport.absent) >= len(self.sites)
        metrics: dict[str, Any] = point_estimates(response["counts"])
        accuracies = [accuracy for right, wrong, accuracy in by_site.values() if right + wrong]
        metrics |= site_accuracies(accuracies if complete else [])
        means = {name: float(total / rows) if rows else math.nan for name, (total, rows) in logged.items()}
        return {f"validation_{name}": value for name, value in metrics.items()} | self.validation_metrics() | means

    def state(self) -> State:
        sites = self._site_state()
        personal = _personal_weights(sites)
        return self._best | {
            "weights": self.weights | personal,
            "moments": self.optimizer.moments,
            "method": self.method.state,
            "sites": {name: stack for name, stack in sites.items() if not name.endswith(_PERSONAL)},
        }

    def restore(self, state: State) -> None:
        for owner, tensors in (("weights", self.weights), ("moments", self.optimizer.moments)):
            for name, tensor in tensors.items():
                tensor.copy_(torch.as_tensor(state[owner][name]))
        saved = state.get("weights", {})
        personal = {name + _PERSONAL: stack for name, stack in saved.items() if name not in self.weights}
        self.transport.broadcast(requests.RESTORE, {"round": self.round, "state": state.get("sites", {}) | personal})
        self.method.state = _tensors(state.get("method", {}))
        self._best = {owner: _tensors(tensors) for owner, tensors in state.items() if owner.startswith("best")}
        self._broadcast_best(final=False)

    def post_process(self) -> Decision:
        if self._best:
            for name, weight in self.weights.items():
                weight.copy_(self._best["best_weights"][name])
            self.method.state = self._best.get("best_method", {})
            self._broadcast_best(final=True)
        return self.method.decide(self)

    def evaluate(self, decision: Decision) -> dict[Split, Totals]:
        self._broadcast_model()
        return super().evaluate(decision)

    def report(self) -> dict[str, Any]:
        return super().report() | ({"best_round": self._best_round} if self._best else {})

    def saved(self, decision: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
        """A simulation's personal weights have a first axis for the `sites`. Those of real sites are not here."""
        personal = _personal_weights(self._site_state()) if self.personal and self.transport.simulated else {}
        record = {
            "model": asdict(self.config.model),
            "own_extractor": self._code.extractor is not None or self._code.model is not None,
            "sites": self.sites if personal else [],
        }
        record |= {"whole_model": True} if self._code.model is not None else {}
        record |= {"personal": self.personal} if self.personal and not self.method.personal else {}
        return record, weights_to_save(self.weights | personal, decision)

    def measure(
        self, question: Measurement | RowFunction, split: Split = "train", by_site: bool = False, **arguments: Any
    ) -> Tensors:
        if not isinstance(question, Measurement):
            sums = self._measure_with_code(question, split, by_site)
        elif by_site:
            responses = self.measure_by_site(question, split, **arguments)
            zeros = {name: 0 * value for name, value in next(iter(responses.values())).items()}
            return {name: torch.stack([responses.get(site, zeros)[name] for site in self.sites]) for name in zeros}
        else:
            sums = _tensors(self.request(question.summed, split=split, **arguments))
        self.bytes_sent += sum(total.nbytes for total in sums.values()) * (1 if by_site else len(self.sites))
        return sums

    def measure_by_site(self, request: Measurement, split: Split = "train", **arguments: Any) -> dict[str, Tensors]:
        if request.by_site is None:
            raise TypeError(f"{request.summed.name} is declared as a sum, and cannot be requested site by site.")
        response = self.request(request.by_site, split=split, **arguments)
        fields = {name: by_site for name, by_site in response.items() if by_site}
        sites = [site for site in self.sites if fields and all(site in by_site for by_site in fields.values())]
        self.bytes_sent += sum(by_site[site].nbytes for by_site in fields.values() for site in sites)
        return {site: {name: torch.as_tensor(by_site[site]) for name, by_site in fields.items()} for site in sites}

    def _broadcast_model(self) -> None:
        """The weights are sent only if they have changed."""
        weights = torch.cat([value.flatten() for value in self.weights.values()] or [torch.empty(0)])
        if self._broadcast_weights is None or not torch.equal(weights, self._broadcast_weights):
            self.transport.broadcast(requests.MODEL, {"weights": self.weights})
            self._broadcast_weights = weights

    def _train(self, sampled: list[int]) -> tuple[Response, dict[str, Diagnostic]]:
        """Have these sites train. Also returns why any of them did not finish."""
        briefing = self.method.brief(self) or {}
        if self.transport.simulated and not type(self.method).__module__.startswith("afed_lightning."):
            self.transport.broadcast(requests.ADOPT_METHOD, {"method": self.method})
        names = None if len(sampled) == len(self.sites) else [self.sites[site] for site in sampled]
        arguments = {"round": self.round, "sites": names, "briefing": briefing, "decay": self.decay}
        response = self.request(requests.TRAIN, names, **arguments, factors=self._factors(sampled)) if sampled else {}
        for cause in response.get("unstacked", {}).values():
            self._note_unstacked(cause)
        absent = {site: reason for site, reason in unreached(self.transport).items() if names is None or site in names}
        return response, absent | {site: Diagnostic(**why) for site, why in response.get("failure", {}).items()}

    def _factors(self, sampled: list[int]) -> dict[str, float]:
        """How far the method's weight for each site is from its size."""
        weights, sizes = self.method.weigh(sampled).double().cpu(), self.method.sizes[sampled]
        if weights.equal(sizes):
            return {}
        factors = weights / weights.sum() * sizes.sum() / sizes
        factors = factors if self.transport.simulated else factors.clamp(min=requests.LEAST_FACTOR)
        return {self.sites[site]: factor for site, factor in zip(sampled, factors.tolist(), strict=True)}

    def _aggregate(self, response: Response, sites: list[int]) -> dict[str, float]:
        """Step the global model with these sites' response. Returns what goes into the history."""
        weight, share = response["shares"]
        changes, sums, reports = (response.get(field, {}) for field in ("changes", "sums", "reports"))
        results = RoundResults(
            sites,
            self._trained_weights() if self.method.reads_weights() else {},
            {name: torch.as_tensor(total / share) for name, total in reports.items()},
            {name: torch.as_tensor(total / weight) for name, total in changes.items() if weight > 0},
            _tensors(sums),
        )
        values = sum(total.size for field in (changes, sums, reports) for total in field.values())
        self.bytes_sent += len(sites) * values * next(self.nets.parameters()).element_size()
        self.bytes_sent += sum(stack.nbytes for stack in results.weights.values())
        step = self.method.aggregate_updates(self, results) or {}
        if unknown := step.keys() - self.weights.keys():
            raise InputError(f"aggregate_updates returned a change in {min(unknown)!r}, which is no shared weight.")
        if step:
            self.optimizer.step({name: change.detach() for name, change in step.items()}, self.decay)
        scalars = {name: value.item() for name, value in results.reports.items() if value.dim() == 0}
        return scalars | {name: _number(value) for name, value in (self.method.update(self, results) or {}).items()}

    def _note_unstacked(self, cause: str) -> None:
        note = "Clients were trained one at a time, which is slower, because as a stack they"
        if not any(warning.startswith(note) for warning in self.warnings):
            self.warnings.append(f"{note} {cause.splitlines()[0].rstrip('.')}.")
            logger.warning(self.warnings[-1])

    @property
    def _best_round(self) -> int:
        return int(self._best["best"]["round"]) if self._best else 0

    def _track_best(self, validation: Mapping[str, Any]) -> None:
        loss = self.method.stopping_loss({key.removeprefix("validation_"): value for key, value in validation.items()})
        if not self._best or loss < self._best["best"]["loss"]:
            best = {"round": torch.tensor(self.round + 1), "loss": torch.tensor(loss, dtype=torch.float64)}
            self._best = deepcopy({"best": best, "best_weights": self.weights, "best_method": self.method.state})
            self._broadcast_best(final=False)

    def _broadcast_best(self, final: bool) -> None:
        if self._best and self.personal:
            self.transport.broadcast(requests.BEST_ROUND, {"round": self._best_round, "final": final})

    def _site_state(self) -> Tensors:
        """Have the sites save their state. What simulated sites hand over for the checkpoint is [sites, ...]."""
        return self._in_site_order(self.transport.request(requests.SAVE_STATE, {"round": self.round})["state"])

    def _trained_weights(self) -> Tensors:
        stacks = self._in_site_order(self.transport.request(requests.TRAINED_WEIGHTS)["weights"])
        return {name: stack.to(next(self.nets.parameters()).device) for name, stack in stacks.items()}

    def _measure_with_code(self, function: RowFunction, split: Split, by_site: bool) -> Tensors:
        if not self.transport.simulated:
            raise InputError(
                f"{self.config.method.name} passes a function to `measure`, and no code travels to real sites. "
                "Declare it with @measurement."
            )
        blocks = self.request(requests.MEASURE_WITH_CODE, function=function, split=split)["sums"]
        fractions = set().union(*(block["fractions"] for block in blocks.values()))
        sums = {name: stack if by_site else stack.sum(0) for name, stack in self._in_site_order(blocks).items()}
        return {name: total.double() * UNIT if name in fractions else total for name, total in sums.items()}

    def _in_site_order(self, blocks: dict[str, Any]) -> Tensors:
        """Join blocks of `sites` and their `stacks`. Each name gets a row for each of the sites that have it."""
        stacks: dict[str, list[np.ndarray]] = defaultdict(list)
        positions: dict[str, list[int]] = defaultdict(list)
        for block in blocks.values():
            places = [self._positions.get(site, -1) for site in block["sites"]]
            for name, stack in block["stacks"].items():
                stacks[name].append(stack)
                positions[name] += places
        return {name: torch.from_numpy(np.concatenate(stacks[name])[np.argsort(positions[name])]) for name in stacks}


def _personal_weights(site_state: Tensors) -> Tensors:
    return {name.removesuffix(_PERSONAL): stack for name, stack in site_state.items() if name.endswith(_PERSONAL)}


def _tensors(arrays: Mapping[str, Any]) -> Tensors:
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor | np.generic) else value
