"""The server's half of a private `fedavg` or `budget`: the rounds, the rule and the final counts."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from afed_lightning.config import Config
from afed_lightning.config.methods import BudgetConfig
from afed_lightning.config.privacy import FIGURES_SHARE, RULE_SHARE, SCHEMA_SHARE
from afed_lightning.fairness import noisy as rule
from afed_lightning.fairness import remarks
from afed_lightning.fairness.constraints import Constraint, constraints
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.requests import Request
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.additive import requests
from afed_lightning.learners.additive.basis import LABEL, Basis
from afed_lightning.learners.additive.cautions import cautions
from afed_lightning.learners.additive.descent import Descent
from afed_lightning.learners.additive.packing import write_additive
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import AttributeHead
from afed_lightning.learners.neural.protocol import Server
from afed_lightning.metrics.limits import named
from afed_lightning.metrics.rates import has_collapsed

logger = logging.getLogger(__name__)

#: A group is held to a limit once it has this many rows for each unit of noise on a count.
_ROWS_TO_NOISE = 20
_HALVINGS = 12


class Private(Method[Any]):
    """No client trains. The server fits an additive model from noisy sums, and writes it into the usual networks."""

    _descent: Descent | None = None

    @classmethod
    def asks(cls, config: Config) -> list[Request]:
        return list(requests.REQUESTS)

    @property
    def _limited(self) -> bool:
        return isinstance(self.settings, BudgetConfig)

    def networks(self) -> dict[str, nn.Module]:
        model = self.config.model
        head = AttributeHead(model.latent, model.head, self.groups, 2).requires_grad_(False)
        return {"attribute_head": head} if self._limited else {}

    def own_round(self, server: Server) -> dict[str, float]:
        self._trained(server, server.round + 1)
        return {}

    def decide(self, server: Server) -> Decision:
        self._trained(server, server.round)
        if self._limits:
            return self._solve(server.transport)
        if self.config.decision.share is not None:
            return Decision(self._threshold_for(self.config.decision.share, server.transport), notes=self._cautions)
        return Decision(float(-self._utility[0] / np.ptp(self._utility)), notes=self._cautions)

    def noisy_counts(self, server: Server, decision: Decision) -> tuple[np.ndarray, float]:
        gains = _gains_at(decision.threshold) if decision.budget is None else np.array(decision.point["gains"])
        arguments = {"weights": self._weights, "gains": gains, "share": FIGURES_SHARE}
        counts = server.transport.request(requests.HELD_OUT_COUNTS, arguments)["rows"]
        noise = server.transport.noise(requests.HELD_OUT_COUNTS, arguments)["rows"]
        # Clipped at 0, noise would pass for rows. So a split, or its rows with no group, must stand clear of it.
        for cells in (*counts[:, -1], *counts):
            cells *= cells.sum() > 4 * noise * math.sqrt(cells.size)
        return counts.clip(min=0), noise

    def _trained(self, server: Server, rounds: int) -> None:
        """After a resume this goes through the earlier rounds again, whose answers are stored and cost nothing."""
        self._descent = descent = self._descent or self._begin(server.transport)
        while descent.round < rounds:
            descent.step()
        self._weights = weights = descent.weights
        basis = descent.basis
        write_additive(server.nets, basis.matrix @ weights, basis.offset @ weights, weights[LABEL, 1:], basis.longest)

    def _begin(self, transport: Transport) -> Descent:
        config, own = self.config, self.settings
        self._counted = self.counts.sum(0).numpy()
        self._limits = self._constraints(transport) if self._limited else []
        self._cautions = list(cautions(config, self._counted.sum(), _noise(transport, 1), self._limits))
        for caution in self._cautions:
            logger.warning(caution)

        # The class weight goes into the rule, so that the score stays a probability.
        threshold = config.decision.threshold
        utility = np.array([-threshold, (1 - threshold) * self.positive_weight])
        self._utility = utility / np.abs(utility).mean()

        searches = self._limited or config.decision.share is not None
        share = 1 - SCHEMA_SHARE - FIGURES_SHARE - RULE_SHARE * searches
        weight = own.attribute_weight if self._limited else 0
        return Descent(transport, Basis.under(self.schema), self._counted, config.train.rounds, share, weight)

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
