"""The server: it holds the combined model, and reaches the sites through a link and in no other way."""

import logging
import math
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from afed_lightning.config import Config
from afed_lightning.data.dataset import SPLITS, DataProfile, Split
from afed_lightning.diagnostics import Diagnostic
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.loop import RoundOutcome, State, unreached
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.requests import Request, Response
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.base import Server, UserCode
from afed_lightning.learners.evaluation import Counted
from afed_lightning.learners.neural import measurements, requests
from afed_lightning.learners.neural.classifier import weights_to_save
from afed_lightning.learners.neural.measurements import Measurement
from afed_lightning.learners.neural.method import Method, first_networks
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.learners.neural.protocol import UNIT, RoundResults, RowFunction
from afed_lightning.learners.neural.rules import count_selected
from afed_lightning.learners.neural.server_optimizer import ServerOptimizer
from afed_lightning.metrics.rates import point_estimates
from afed_lightning.metrics.scores import BINS

logger = logging.getLogger(__name__)


class NeuralServer(Server):
    def __init__(
        self,
        config: Config,
        profile: DataProfile,
        transport: Transport,
        method: type[Method[Any]],
        device: torch.device,
        code: UserCode,
    ) -> None:
        super().__init__(config, profile, transport)
        self._code, self._positions = code, {site: position for position, site in enumerate(self.sites)}
        counts = profile.counts[:, 0]
        if method.pooled:
            counts = np.concatenate([counts.sum(0, keepdims=True), 0 * counts[1:]])
        self.method = method.on(config, profile.schema, self.sites, counts)
        self.nets = first_networks(self.method, code.extractor, device).eval()
        self.weights: Tensors = self.nets.state_dict()
        if self.method.personal:
            self.weights = {k: v.expand(len(self.sites), *v.shape).clone() for k, v in self.weights.items()}
        self.optimizer = ServerOptimizer(self.nets, list(self.method.rates()), config.server, int(profile.sizes.sum()))
        self._told = torch.empty(0)
        self.start()

    @property
    def decay(self) -> float:
        train = self.config.train
        return (1 + math.cos(math.pi * self.round / train.rounds)) / 2 if train.schedule == "cosine" else 1.0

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

    def request(self, request: Request, sites: list[str] | None = None, /, **arguments: Any) -> Response:
        """Ask about the model as it now stands. It is sent only if it has changed."""
        weights = torch.cat([value.flatten() for value in self.weights.values()])
        if not torch.equal(weights, self._told.to(weights.device)):
            self.transport.broadcast(requests.MODEL, {"weights": self.weights})
            self._told = weights
        return self.transport.request(request, arguments, sites)

    def select(self, rng: np.random.Generator) -> list[int]:
        able = self.method.sizes.nonzero()[:, 0].numpy()
        wanted = max(1, round(self.config.train.participation * len(able)))
        return np.sort(rng.choice(able, wanted, replace=False)).tolist()

    def step(self, sampled: list[int]) -> RoundOutcome:
        results, failures = self.train(sampled, self.method.brief(self))
        if failures and not results.sites and len(failures) >= len(sampled) > len(self.transport.absent):
            site, reason = next(iter(failures.items()))
            raise TrainingError(f"Every client failed in round {self.round + 1}. {site} {reason}.")

        reported = {name: value.item() for name, value in results.reports.items() if value.dim() == 0}
        if results.sites:
            reported |= self.method.update(self, results) or {}
        validation = {f"validation_{name}": value for name, value in point_estimates(self.validate()).items()}
        return RoundOutcome(validation | {"clients": len(results.sites)} | reported, failures)

    def state(self) -> State:
        return {
            "weights": self.weights,
            "moments": self.optimizer.moments,
            "method": self.method.state,
            "sites": self.site_state(),
        }

    def restore(self, state: State) -> None:
        for owner, tensors in (("weights", self.weights), ("moments", self.optimizer.moments)):
            for name, tensor in tensors.items():
                tensor.copy_(torch.as_tensor(state[owner][name]))
        self.transport.broadcast(requests.RESTORE, {"round": self.round, "state": state.get("sites", {})})
        self.method.state = {name: torch.as_tensor(value) for name, value in state.get("method", {}).items()}

    def post_process(self) -> Decision:
        return self.method.decide(self)

    def evaluate(self, decision: Decision) -> dict[Split, Counted]:
        rule = measurements.in_force(decision)
        counted = {
            split: Counted(self.measure(measurements.predictions, split, decision=rule)["counts"].numpy())
            for split in SPLITS
        }
        for split in SPLITS[1:]:
            own, units = counted[split], self.measure(measurements.units, split)
            own.unit_size = (units["unit_rows"].sum(1) / units["rows"].sum(1).clamp(min=1)).numpy()
            own.histogram = self.measure(measurements.scores, split)["histogram"].view(-1, 2, BINS).sum(0).numpy()
            shared = self.measure_by_site(measurements.predictions, split, decision=rule)
            own.by_site = {site: response["counts"].numpy() for site, response in shared.items()}
            if len(decision.front) > 1:
                gains = np.array([point["gains"] for point in decision.front])
                own.front = count_selected(self, gains if decision.sites else gains[:, None], split)[:, 0]
        if decision.front:
            changes = self.measure(measurements.changes, "test", decision=rule)["counts"]
            counted["test"].changes = changes.unflatten(-1, (self.method.classes, -1)).numpy()
        return counted

    def saved(self, decision: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
        """Under a personal method, each weight has a first axis for the `sites`."""
        record = {
            "model": asdict(self.config.model),
            "own_extractor": self._code.extractor is not None,
            "sites": self.sites if self.method.personal else [],
        }
        return record, weights_to_save(self.weights, decision)

    def train(self, sampled: list[int], briefing: Tensors) -> tuple[RoundResults, dict[str, Diagnostic]]:
        """Have these sites train, and combine their work. Also returns why any of them did not finish."""
        if self.transport.simulated and not type(self.method).__module__.startswith("afed_lightning."):
            self.transport.broadcast(requests.ADOPT_METHOD, {"method": self.method})
        names = None if len(sampled) == len(self.sites) else [self.sites[site] for site in sampled]
        arguments = {"round": self.round, "sites": names, "briefing": briefing, "decay": self.decay}
        response = self.request(requests.TRAIN, names, **arguments, factors=self._factors(sampled)) if sampled else {}
        absent = {site: reason for site, reason in unreached(self.transport).items() if names is None or site in names}
        failures = absent | {site: Diagnostic(**why) for site, why in response.get("failure", {}).items()}
        for cause in response.get("unstacked", {}).values():
            self._note_unstacked(cause)
        if "shares" not in response:
            return RoundResults([], {}, {}), failures

        sites, (weight, share) = [site for site in sampled if self.sites[site] not in failures], response["shares"]
        reports = {name: torch.as_tensor(total / share) for name, total in response["reports"].items()}
        width = next(self.nets.parameters()).element_size()
        self.bytes_sent += (
            len(sites) * width * sum(v.size for v in (response["changes"] | response["reports"]).values())
        )
        apart = self._trained_weights() if self.method.reads_weights() else {}
        if self.method.personal:
            for name, stack in apart.items():
                self.weights[name][sites] = stack
        elif weight > 0:
            self.optimizer.step({k: torch.as_tensor(v / weight) for k, v in response["changes"].items()}, self.decay)
        return RoundResults(sites, apart, reports), failures

    def validate(self) -> np.ndarray:
        """All validation rows by group, label and prediction."""
        counts = self.request(requests.VALIDATE)["counts"]
        self.bytes_sent += len(self.sites) * counts.nbytes
        return counts

    def measure(
        self, question: Measurement | RowFunction, split: Split = "train", by_site: bool = False, **arguments: Any
    ) -> Tensors:
        if not isinstance(question, Measurement):
            sums = self._measure_with_code(question, split, by_site)
        elif by_site:
            found = self.measure_by_site(question, split, **arguments)
            nothing = {name: 0 * value for name, value in next(iter(found.values())).items()}
            return {name: torch.stack([found.get(site, nothing)[name] for site in self.sites]) for name in nothing}
        else:
            sums = {k: torch.as_tensor(v) for k, v in self.request(question.summed, split=split, **arguments).items()}
        self.bytes_sent += sum(total.nbytes for total in sums.values()) * (1 if by_site else len(self.sites))
        return sums

    def measure_by_site(self, request: Measurement, split: Split = "train", **arguments: Any) -> dict[str, Tensors]:
        if request.by_site is None:
            raise TypeError(f"{request.summed.name} is declared as a sum, and cannot be asked site by site.")
        fields = {name: own for name, own in self.request(request.by_site, split=split, **arguments).items() if own}
        sites = [site for site in self.sites if fields and all(site in own for own in fields.values())]
        self.bytes_sent += sum(own[site].nbytes for own in fields.values() for site in sites)
        return {site: {name: torch.as_tensor(own[site]) for name, own in fields.items()} for site in sites}

    def site_state(self) -> Tensors:
        """Have the sites save their state. What simulated sites hand over for the checkpoint is [sites, ...]."""
        return self._in_site_order(self.transport.request(requests.SAVE_STATE, {"round": self.round})["state"])

    def _note_unstacked(self, cause: str) -> None:
        cause = cause.partition("\n")[0].rstrip(".")
        if not self.warnings:
            self.warnings.append(
                f"Clients were trained one at a time, which is slower, because as a stack they {cause}."
            )
            logger.warning(self.warnings[-1])

    def _factors(self, sampled: list[int]) -> dict[str, float]:
        """How far the method's weight for each site is from its size."""
        weights, sizes = self.method.weigh(sampled).double().cpu(), self.method.sizes[sampled]
        if weights.equal(sizes):
            return {}
        factors = (weights / weights.sum() * sizes.sum() / sizes).tolist()
        return {self.sites[site]: factor for site, factor in zip(sampled, factors, strict=True)}

    def _trained_weights(self) -> Tensors:
        stacks = self._in_site_order(self.transport.request(requests.TRAINED_WEIGHTS)["weights"])
        return {name: stack.to(self.weights[name].device) for name, stack in stacks.items()}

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
        """Join blocks of `sites` and their `stacks`."""
        order = np.argsort([self._positions.get(site, -1) for block in blocks.values() for site in block["sites"]])
        stacks = [block["stacks"] for block in blocks.values()]
        names = stacks[0] if stacks else []
        return {name: torch.from_numpy(np.concatenate([own[name] for own in stacks])[order]) for name in names}
