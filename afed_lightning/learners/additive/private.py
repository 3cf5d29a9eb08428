"""The server's half of a private run: noisy gradient steps, the rule, and the final counts."""

import logging
import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from afed_lightning.config import Config
from afed_lightning.config.privacy import FIGURES_SHARE, RULE_SHARE, SCHEMA_SHARE
from afed_lightning.data.dataset import DataProfile, Split
from afed_lightning.data.spelling import listing
from afed_lightning.fairness import noisy
from afed_lightning.fairness.constraints import Sample
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.postprocessing import PostProcessing
from afed_lightning.federation.loop import RoundOutcome, State, unreached
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.additive import private_site as site
from afed_lightning.learners.additive.basis import CONSTANT, LABEL, Basis
from afed_lightning.learners.additive.descent import Descent
from afed_lightning.learners.additive.packing import as_network
from afed_lightning.learners.additive.scorecard import Scorecard, costs_of, plain_threshold, share_for_rare
from afed_lightning.learners.base import Server
from afed_lightning.learners.evaluation import HELD_OUT, axes_of
from afed_lightning.metrics.counter import Totals
from afed_lightning.metrics.limits import named
from afed_lightning.privacy.coverage import idle_keys

logger = logging.getLogger(__name__)

_HALVINGS = 12
#: Training rows for each unit of noise. With fewer, parts of Adult and ACS lost two points of accuracy or more.
_ENOUGH = 2500
#: Noise on a rate is worth a warning from this size on, however tight the limit.
_NOTICEABLE = 0.01
#: Of the whole budget, for the count that tells a scorecard whether its outcome is rare, and for the threshold from
#: which its search starts under a share. An outcome that is commoner than `_COMMON` spends neither.
_RARE_SHARE, _START_SHARE, _COMMON = 0.005, 0.03, 0.2
#: The weight of a scorecard's directions against its risk, in each gradient.
_DIRECTIONS_WEIGHT = 0.5


class PrivateServer(Server):
    """Private `fedavg` and `budget`, whose model is piecewise-linear and has a model of the group.

    It saves no state. A resume repeats the earlier rounds, whose responses are stored and cost nothing.
    """

    def __init__(self, config: Config, profile: DataProfile, transport: Transport) -> None:
        super().__init__(config, profile, transport)
        self.schema, self.basis = profile.schema, Basis.under(profile.schema, config)
        self._counted, self._limited = profile.counts[:, 0].sum(0).astype(float), config.method.needs_groups()
        self._threshold = plain_threshold(config, self._counted.sum(0))
        self._step_noise = transport.noise(site.RULE_COUNTS, {"share": RULE_SHARE / noisy.STEPS})["rows"]
        self.warnings += self._cautions()
        for caution in self.warnings:
            logger.warning(caution)

    def step(self, sampled: list[int]) -> RoundOutcome:
        self._descent.step()
        return RoundOutcome(failures=unreached(self.transport))

    def restore(self, state: State) -> None:
        for _ in range(self.round):
            self._descent.step()

    def post_process(self) -> Decision:
        weights, share = self._descent.weights, self.config.decision.share
        if not self._limited:
            return Decision(self._threshold) if share is None else self._at_share(weights, share)
        return self._post_processing().solve_noisy(
            lambda gains, step: self._count(weights, gains, step, RULE_SHARE / noisy.STEPS), self._step_noise
        )

    def evaluate(self, decision: Decision) -> dict[Split, Totals]:
        arguments = self._rule(decision) | {"share": FIGURES_SHARE}
        counts = self.transport.request(site.HELD_OUT_COUNTS, arguments)["rows"]
        noise, axes = self.transport.noise(site.HELD_OUT_COUNTS, arguments)["rows"], axes_of(self.schema)
        return {split: Totals.noisy(axes, rows, noise) for split, rows in zip(HELD_OUT, counts, strict=True)}

    def saved(self, decision: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
        sizes, basis, weights = replace(self.config.model, projection=None), self.basis, self._descent.weights
        arrays = as_network(sizes, basis.matrix @ weights, basis.offset @ weights, weights[LABEL, 1:], basis.longest)
        precision = np.float64 if self.config.fabric.precision == "64-true" else np.float32
        record = {"model": asdict(sizes), "own_extractor": False, "sites": []}
        return record, {name: array.astype(precision) for name, array in arrays.items()}

    @cached_property
    def _descent(self) -> Descent:
        searches = self._limited or self.config.decision.share is not None
        share = 1 - SCHEMA_SHARE - FIGURES_SHARE - RULE_SHARE * searches
        weight = getattr(self.config.method, "attribute_weight", 0)
        return Descent(self.transport, self.basis, self._counted, self.config.train.rounds, share, weight)

    def _rule(self, decision: Decision) -> dict[str, np.ndarray]:
        """The `weights` and `gains` with which the sites count this decision."""
        gains = _gains_at(decision.threshold) if decision.budget is None else np.array(decision.point["gains"])
        return {"weights": self._descent.weights, "gains": gains}

    def _post_processing(self, threshold: float | None = None, share: float | None = None) -> PostProcessing:
        sample = Sample(self._counted[None])
        return PostProcessing(self.config, self.schema.grouping, self.sites, sample, threshold, share=share)

    def _count(self, weights: np.ndarray, gains: np.ndarray, step: int, share: float) -> np.ndarray:
        arguments = {"weights": weights, "gains": gains, "step": step, "share": share}
        counts: np.ndarray = self.transport.request(site.RULE_COUNTS, arguments)["rows"]
        return counts

    def _at_share(self, weights: np.ndarray, share: float, spent: float = RULE_SHARE) -> Decision:
        threshold = 0.5
        for step in range(_HALVINGS):
            counts = self._count(weights, _gains_at(threshold), step, spent / _HALVINGS)
            too_many = counts[..., 1].sum() > share * counts.sum()
            threshold += (1 if too_many else -1) / 2 ** (step + 2)
        return Decision(threshold, share=share)

    def _cautions(self) -> Iterator[str]:
        """What can be told before training about a run with this much noise."""
        rows, needed = self._counted.sum(), _ENOUGH * self._step_noise * math.sqrt(RULE_SHARE / noisy.STEPS)
        if rows < needed:
            yield (
                f"privacy.epsilon {self.config.privacy.epsilon:g} is small for about {_rounded(rows)} training rows, "
                f"and may cost several points of accuracy. Raise it, or bring about {_rounded(needed)} rows."
            )
        for limit in self._post_processing().noisy_constraints(self._step_noise) if self._limited else []:
            error = limit.noise / limit.rows[limit.held].min(initial=math.inf)
            room = 1 - limit.value if limit.kind == "ratio" else limit.value
            if error > max(room / 2, _NOTICEABLE):
                yield (
                    f"At this ε, noise alone moves the smallest group's rate by about {error:.3f}, which is much for "
                    f"the {named(limit.limit)}. Raise privacy.epsilon, or merge small groups with data.groups."
                )
        if idle := idle_keys(self.config):
            yield f"Under privacy.epsilon no client trains a network, so these have no effect: {listing(idle, 10)}."


class PrivateScorecardServer(PrivateServer):
    """The same steps fit a scorecard's risk, and in place of a model of the group, its directions."""

    def post_process(self) -> Decision:
        self.scorecard = scorecard = self._scorecard()
        risk = self.basis.weights_of(scorecard.risk[:, None])
        share, notes = self.config.decision.share, list[str]()
        if share is None and self._may_need_share:
            counts = self._count(risk, _gains_at(self._threshold), noisy.STEPS, _RARE_SHARE)
            rate = self._counted[:, 1].sum() / self._counted.sum()
            share, notes = share_for_rare(self.config, max(counts[..., 1].sum(), 0) / self._counted.sum(), float(rate))
        if not self._limited:
            decision = Decision(self._threshold) if share is None else self._at_share(risk, share)
            return replace(decision, notes=notes)
        start = None if share is None else self._at_share(risk, share, _START_SHARE).threshold
        search = self._post_processing(start, share)

        def count(gains: np.ndarray, step: int) -> np.ndarray:
            mix = scorecard.mix(search.threshold, costs_of(search, gains[None, None]))
            weights = self.basis.weights_of(scorecard.layout.monotone(scorecard.basis @ mix))
            return self._count(weights, _gains_at(0.5), step, RULE_SHARE / noisy.STEPS)

        decision = search.solve_noisy(count, self._step_noise, lambda gains: scorecard.stored(search, gains))
        return replace(decision, notes=[*notes, *decision.notes])

    def saved(self, decision: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.scorecard.saved()

    @property
    def _may_need_share(self) -> bool:
        return self.config.decision.share is not None or self._counted[:, 1].sum() < _COMMON * self._counted.sum()

    @cached_property
    def _descent(self) -> Descent:
        share, weight = 1 - SCHEMA_SHARE - FIGURES_SHARE, 0.0
        if self._limited:
            share, weight = share - RULE_SHARE, _DIRECTIONS_WEIGHT
        if self._may_need_share:
            share -= _RARE_SHARE + (_START_SHARE if self._limited else RULE_SHARE)
        return Descent(self.transport, self.basis, self._counted, self.config.train.rounds, share, weight)

    def _rule(self, decision: Decision) -> dict[str, np.ndarray]:
        return {"weights": self.basis.weights_of(self.scorecard.decision_points([decision])), "gains": _gains_at(0.5)}

    def _scorecard(self) -> Scorecard:
        """Near the threshold t, the direction for group a and label y is P(y)·P(a | x, y), with P(y = 1) = t."""
        layout, weights = self.basis.layout, self._descent.weights
        assert layout is not None
        points = layout.centred(np.vstack([weights[CONSTANT], self.basis.matrix @ weights]))
        groups = weights.shape[1] - 1
        directions = np.zeros((len(points), groups + 1, 2))
        if groups:
            chances = np.stack([points[:, 1:]] * 2, axis=-1) / site.LINEAR_SCALE
            chances[0, :, 1] += weights[LABEL, 1:] / site.LINEAR_SCALE
            # A row's chances add up to 1, so what the noise made of their sum is taken out.
            chances -= chances.mean(1, keepdims=True)
            chances[0] += 1 / groups
            directions[:, :-1] = chances * [1 - self._threshold, self._threshold]
        return Scorecard(layout, layout.monotone(points[:, :1])[:, 0], directions.reshape(len(points), -1))


def _gains_at(threshold: float) -> np.ndarray:
    return np.array([[-threshold, 1 - threshold]])


def _rounded(rows: float) -> str:
    return f"{float(f'{rows:.2g}'):,.0f}"
