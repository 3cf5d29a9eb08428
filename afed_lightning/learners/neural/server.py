"""The server: it holds the combined model, and reaches the sites through a link and in no other way."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from afed_lightning.config import Config
from afed_lightning.data.dataset import Split, Survey
from afed_lightning.errors import InputError
from afed_lightning.federation.placement import place
from afed_lightning.federation.randomness import stream
from afed_lightning.federation.requests import Answer, Question
from afed_lightning.federation.transport import Link
from afed_lightning.learners.neural import requests as questions
from afed_lightning.learners.neural.building import first_networks, make_method
from afed_lightning.learners.neural.measurements import Measurement
from afed_lightning.learners.neural.networks import Tensors
from afed_lightning.learners.neural.protocol import UNIT, Answers, RowFunction
from afed_lightning.learners.neural.server_optimizer import ServerOptimizer
from afed_lightning.methods import registry


class Server:
    def __init__(
        self, config: Config, survey: Survey, link: Link, device: torch.device, extractor: nn.Module | None = None
    ) -> None:
        self.config, self.link, self.sites = config, link, survey.sites
        self._positions = {site: position for position, site in enumerate(self.sites)}
        counts = survey.counts[:, 0]
        if registry.method_for(config).pooled:
            counts = np.concatenate([counts.sum(0, keepdims=True), 0 * counts[1:]])
        self.method = make_method(config, survey.schema, self.sites, counts)
        self.nets = first_networks(self.method, extractor, device).eval()
        self.weights: Tensors = self.nets.state_dict()
        if self.method.personal:
            self.weights = {k: v.expand(len(self.sites), *v.shape).clone() for k, v in self.weights.items()}
        self.optimizer = ServerOptimizer(self.nets, list(self.method.rates()), config.server, int(survey.sizes.sum()))
        self.round = 0
        #: What all sites have sent so far, counting each value at the width in which it was computed.
        self.bytes_sent = 0
        #: Why sites that should have been stacked were trained one at a time, if they ever were.
        self.unstacked: str | None = None
        self._told = torch.empty(0)

    @property
    def decay(self) -> float:
        train = self.config.train
        return (1 + math.cos(math.pi * self.round / train.rounds)) / 2 if train.schedule == "cosine" else 1.0

    def rng(self, purpose: str = "method") -> np.random.Generator:
        return stream(self.config.seed, self.round, f"server/{purpose}")

    def start(self, processes: int) -> None:
        """Have the sites set up their clients. Real sites learn only the totals of each other's counts."""
        counts, train = self.method.counts.numpy(), self.config.train
        counts = counts if self.link.simulated else counts.sum(0, keepdims=True)
        arguments = {"sites": self.sites, "counts": counts, "stack": bool(train.stack), "threads": train.threads or 1}
        if processes > 1:
            phases, sizes = self.method.phases(), zip(self.sites, self.method.sizes.int().tolist(), strict=True)
            costs = {site: 1 + sum(math.prod(phase.extent(size)) for phase in phases) for site, size in sizes}
            arguments["owners"] = place(costs, self.link.ask(questions.HELD_SITES)["sites"])
        self.link.tell(questions.START, arguments)

    def ask(self, question: Question, sites: list[str] | None = None, /, **arguments: Any) -> Answer:
        """Ask about the model as it now stands. It is sent only if it has changed."""
        weights = torch.cat([value.flatten() for value in self.weights.values()])
        if not torch.equal(weights, self._told.to(weights.device)):
            self.link.tell(questions.MODEL, {"weights": self.weights})
            self._told = weights
        return self.link.ask(question, arguments, sites)

    def sample(self) -> tuple[list[int], list[int]]:
        """The sites that train this round, and those that were sampled too but drop out."""
        train, rng = self.config.train, self.rng("sample")
        able = self.method.sizes.nonzero()[:, 0].numpy()
        sampled = np.sort(rng.choice(able, max(1, round(train.participation * len(able))), replace=False))
        stays = rng.random(len(sampled)) >= train.dropout
        return sampled[stays].tolist(), sampled[~stays].tolist()

    def train(self, sampled: list[int], briefing: Tensors) -> tuple[Answers, dict[str, str]]:
        """Have these sites train, and combine their work. Also returns why any of them did not finish."""
        if self.link.simulated and self.config.method.name not in registry.built_in():
            self.link.tell(questions.ADOPT_METHOD, {"method": self.method})
        names = None if len(sampled) == len(self.sites) else [self.sites[site] for site in sampled]
        arguments = {"round": self.round, "sites": names, "briefing": briefing, "decay": self.decay}
        answer = self.ask(questions.TRAIN, names, **arguments, factors=self._factors(sampled)) if sampled else {}
        absent = {site: reason for site, reason in self.link.absent.items() if names is None or site in names}
        failures = absent | answer.get("failure", {})
        self.unstacked = self.unstacked or next(iter(answer.get("unstacked", {}).values()), None)
        if "shares" not in answer:
            return Answers([], {}, {}), failures

        sites, (weight, share) = [site for site in sampled if self.sites[site] not in failures], answer["shares"]
        reports = {name: torch.as_tensor(total / share) for name, total in answer["reports"].items()}
        width = next(self.nets.parameters()).element_size()
        self.bytes_sent += len(sites) * width * sum(v.size for v in (answer["changes"] | answer["reports"]).values())
        apart = self._trained_weights() if self.method.reads_weights() else {}
        if self.method.personal:
            for name, stack in apart.items():
                self.weights[name][sites] = stack
        elif weight > 0:
            self.optimizer.step({k: torch.as_tensor(v / weight) for k, v in answer["changes"].items()}, self.decay)
        return Answers(sites, apart, reports), failures

    def validate(self) -> np.ndarray:
        """All validation rows by group, label and prediction."""
        counts = self.ask(questions.VALIDATE)["counts"]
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
            sums = {k: torch.as_tensor(v) for k, v in self.ask(question.summed, split=split, **arguments).items()}
        self.bytes_sent += sum(total.nbytes for total in sums.values()) * (1 if by_site else len(self.sites))
        return sums

    def measure_by_site(self, question: Measurement, split: Split = "train", **arguments: Any) -> dict[str, Tensors]:
        if question.by_site is None:
            raise TypeError(f"{question.summed.name} is declared as a sum, and cannot be asked site by site.")
        fields = {name: own for name, own in self.ask(question.by_site, split=split, **arguments).items() if own}
        sites = [site for site in self.sites if fields and all(site in own for own in fields.values())]
        self.bytes_sent += sum(own[site].nbytes for own in fields.values() for site in sites)
        return {site: {name: torch.as_tensor(own[site]) for name, own in fields.items()} for site in sites}

    def site_state(self) -> Tensors:
        """Have the sites save their state. What simulated sites hand over for the checkpoint is [sites, ...]."""
        return self._in_site_order(self.link.ask(questions.SAVE_STATE, {"round": self.round})["state"])

    def _factors(self, sampled: list[int]) -> dict[str, float]:
        """How far the method's weight for each site is from its size."""
        weights, sizes = self.method.weigh(sampled).double().cpu(), self.method.sizes[sampled]
        if weights.equal(sizes):
            return {}
        factors = (weights / weights.sum() * sizes.sum() / sizes).tolist()
        return {self.sites[site]: factor for site, factor in zip(sampled, factors, strict=True)}

    def _trained_weights(self) -> Tensors:
        stacks = self._in_site_order(self.link.ask(questions.TRAINED_WEIGHTS)["weights"])
        return {name: stack.to(self.weights[name].device) for name, stack in stacks.items()}

    def _measure_with_code(self, function: RowFunction, split: Split, by_site: bool) -> Tensors:
        if not self.link.simulated:
            raise InputError(
                f"{self.config.method.name} passes a function to `measure`, and no code travels to real sites. "
                "Declare it with @measurement."
            )
        blocks = self.ask(questions.MEASURE_WITH_CODE, function=function, split=split)["sums"]
        fractions = set().union(*(block["fractions"] for block in blocks.values()))
        sums = {name: stack if by_site else stack.sum(0) for name, stack in self._in_site_order(blocks).items()}
        return {name: total.double() * UNIT if name in fractions else total for name, total in sums.items()}

    def _in_site_order(self, blocks: dict[str, Any]) -> Tensors:
        """Join blocks of `sites` and their `stacks`."""
        order = np.argsort([self._positions.get(site, -1) for block in blocks.values() for site in block["sites"]])
        stacks = [block["stacks"] for block in blocks.values()]
        names = stacks[0] if stacks else []
        return {name: torch.from_numpy(np.concatenate([own[name] for own in stacks])[order]) for name in names}
