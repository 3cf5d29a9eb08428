"""The server's half of a private `fedavg` or `budget`: the rounds, the rule and the final counts."""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from afed_lightning.config import Config
from afed_lightning.config.methods import BudgetConfig
from afed_lightning.config.privacy import FIGURES_SHARE, RULE_SHARE, SCHEMA_SHARE
from afed_lightning.data.dataset import SPLITS, DataProfile, LocalDataset, Split
from afed_lightning.errors import InputError
from afed_lightning.fairness import noisy as rule
from afed_lightning.fairness import remarks
from afed_lightning.fairness.constraints import Constraint, constraints
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.loop import RoundOutcome, Runtime, State, unreached
from afed_lightning.federation.requests import Request
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.additive import requests
from afed_lightning.learners.additive.basis import LABEL, Basis
from afed_lightning.learners.additive.cautions import cautions
from afed_lightning.learners.additive.descent import Descent
from afed_lightning.learners.additive.packing import as_network
from afed_lightning.learners.additive.private_site import PrivateSite
from afed_lightning.learners.base import Learner, Server, Worker
from afed_lightning.learners.evaluation import Counted
from afed_lightning.metrics.limits import named
from afed_lightning.metrics.rates import has_collapsed
from afed_lightning.privacy.coverage import check_sizes

logger = logging.getLogger(__name__)

#: A group is held to a limit once it has this many rows for each unit of noise on a count.
_ROWS_TO_NOISE = 20
_HALVINGS = 12


@dataclass(frozen=True)
class PrivateLearner(Learner):
    """`fedavg` and `budget` under differential privacy: an additive model, fitted from bounded sums alone."""

    def __post_init__(self) -> None:
        for name in self.code.given:
            raise InputError(f"privacy.epsilon does not cover `{name}=`: the private model is additive.")

    def configured(self, profile: DataProfile) -> Config:
        most_rows = profile.totals.sum() + 4 * profile.noise * math.sqrt(profile.totals.size)
        check_sizes(self.config, most_rows, len(profile.schema.groups))
        return self.config

    def requests(self) -> list[Request]:
        return list(requests.REQUESTS)

    def server(self, profile: DataProfile, transport: Transport, runtime: Runtime) -> Server:
        return PrivateServer(self.config, profile, transport)

    def worker(
        self, dataset: Callable[[], LocalDataset], name: str, runtime: Runtime, folder: Path | None = None
    ) -> Worker:
        return PrivateSite(dataset, name)


class PrivateServer(Server):
    """It saves no state. A resume repeats the earlier rounds, whose responses are stored and cost nothing."""

    def __init__(self, config: Config, profile: DataProfile, transport: Transport) -> None:
        super().__init__(config, profile, transport)
        self.settings: Any = config.method
        self.schema, self._limited = profile.schema, isinstance(config.method, BudgetConfig)
        self._counted = profile.counts[:, 0].sum(0).astype(float)
        self._limits = self._constraints(transport) if self._limited else []
        self._cautions = list(cautions(config, self._counted.sum(), _noise(transport, 1), self._limits))
        for caution in self._cautions:
            logger.warning(caution)

        # The class weight goes into the rule, so that the score stays a probability.
        threshold, weight, rows = config.decision.threshold, config.train.class_weight, self._counted.sum(0).clip(min=1)
        utility = np.array([-threshold, (1 - threshold) * (rows[0] / rows[1] if weight == "balanced" else weight)])
        self._utility = utility / np.abs(utility).mean()

    @cached_property
    def _descent(self) -> Descent:
        searches = self._limited or self.config.decision.share is not None
        share = 1 - SCHEMA_SHARE - FIGURES_SHARE - RULE_SHARE * searches
        weight = self.settings.attribute_weight if self._limited else 0
        return Descent(self.transport, Basis.under(self.schema), self._counted, self.config.train.rounds, share, weight)

    @property
    def _weights(self) -> np.ndarray:
        return self._descent.weights

    def step(self, sampled: list[int]) -> RoundOutcome:
        self._descent.step()
        return RoundOutcome(failures=unreached(self.transport))

    def restore(self, state: State) -> None:
        for _ in range(self.round):
            self._descent.step()

    def post_process(self) -> Decision:
        if self._limits:
            return self._solve(self.transport)
        if self.config.decision.share is not None:
            return Decision(self._threshold_for(self.config.decision.share, self.transport), notes=self._cautions)
        return Decision(float(-self._utility[0] / np.ptp(self._utility)), notes=self._cautions)

    def evaluate(self, decision: Decision) -> dict[Split, Counted]:
        gains = _gains_at(decision.threshold) if decision.budget is None else np.array(decision.point["gains"])
        arguments = {"weights": self._weights, "gains": gains, "share": FIGURES_SHARE}
        counts = self.transport.request(requests.HELD_OUT_COUNTS, arguments)["rows"]
        noise = self.transport.noise(requests.HELD_OUT_COUNTS, arguments)["rows"]
        # Clipped at 0, noise would pass for rows. So a split, or its rows with no group, must stand clear of it.
        for cells in (*counts[:, -1], *counts):
            cells *= cells.sum() > 4 * noise * math.sqrt(cells.size)
        return {split: Counted(own, noise=noise) for split, own in zip(SPLITS[1:], counts.clip(min=0), strict=True)}

    def saved(self, decision: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
        sizes, basis, weights = replace(self.config.model, projection=None), self._descent.basis, self._weights
        arrays = as_network(sizes, basis.matrix @ weights, basis.offset @ weights, weights[LABEL, 1:], basis.longest)
        precision = np.float64 if self.config.fabric.precision == "64-true" else np.float32
        record = {"model": asdict(sizes), "own_extractor": False, "sites": []}
        return record, {name: array.astype(precision) for name, array in arrays.items()}

    def _count(self, transport: Transport, gains: np.ndarray, step: int, share: float) -> np.ndarray:
        arguments = {"weights": self._weights, "gains": gains, "step": step, "share": share}
        counts: np.ndarray = transport.request(requests.RULE_COUNTS, arguments)["rows"]
        return counts

    def _constraints(self, transport: Transport) -> list[Constraint]:
        noise = _noise(transport, RULE_SHARE * rule.AVERAGED / rule.STEPS)
        settings = replace(self.settings, min_rows=max(self.settings.min_rows, math.ceil(_ROWS_TO_NOISE * noise)))
        return constraints(settings, self.schema.grouping, self._counted[None], noise=noise)

    def _solve(self, transport: Transport) -> Decision:
        def ask(gains: np.ndarray, step: int) -> np.ndarray:
            return self._count(transport, gains, step, RULE_SHARE / rule.STEPS)

        limits, first = self._limits, self._limits[0]
        gains, free, counts = rule.solve(ask, limits, self._utility, _noise(transport, RULE_SHARE / rule.STEPS))
        notes = remarks.small_groups(limits, self.schema.grouping, self.config.data, self.sites)
        if (confidence := self.settings.confidence) is not None:
            notes += remarks.too_few_rows(limits, free[None, None], confidence)
        constant = has_collapsed(counts) and not has_collapsed(free)
        return Decision(
            self.config.decision.threshold,
            first.value,
            first.kind,
            front=[{"budget": first.value, "gains": gains.tolist()}],
            solved_on=["train"],
            limits=[own.limit for own in limits],
            notes=[*self._cautions, *notes],
            constant=[named(own.limit) for own in limits] if constant else [],
        )

    def _threshold_for(self, share: float, transport: Transport) -> float:
        threshold = 0.5
        for step in range(_HALVINGS):
            counts = self._count(transport, _gains_at(threshold), step, RULE_SHARE / _HALVINGS)
            too_many = counts[..., 1].sum() > share * counts.sum()
            threshold += (1 if too_many else -1) / 2 ** (step + 2)
        return threshold


def _noise(transport: Transport, share: float) -> float:
    """On a count that has this share of the budget, or on the mean of several that have it together."""
    step = RULE_SHARE / rule.STEPS
    return transport.noise(requests.RULE_COUNTS, {"share": step})["rows"] * math.sqrt(step / share)


def _gains_at(threshold: float) -> np.ndarray:
    return np.array([[-threshold, 1 - threshold]])
