"""Steering a penalty's weight by the measured gap, so that nobody has to guess λ.

Each of the constraints that `budget` solves gets the multiplier max(0, μ + ρ·violation), and μ adds up the violations
round by round: the augmented Lagrangian, or a PI controller. The gap is measured on the decisions that clients make
on their batches, so it costs no exchange.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from afed_lightning.fairness.constraints import Constraint
from afed_lightning.metrics.scores import EDGES

#: ρ, and the sum of μ's steps over all rounds, in units of `Constraint.steps`.
_PROPORTIONAL, _INTEGRAL = 10.0, 60.0
#: A run with fewer rounds than this takes no longer steps for it.
_FEWEST_ROUNDS = 50
#: The weight of the latest round in the running counts.
_FRESH = 0.5
#: μ shrinks by this factor while the model keeps less than this share of its best lead over chance.
_BACK_OFF, _LEAST_LEAD = 0.95, 0.2
#: A lead under this may be luck.
_CHANCE = 0.1


class AdaptiveLambda:
    """Keeps its memory in `state`, which the checkpoint saves."""

    def __init__(self, constraints: Sequence[Constraint], rounds: int, state: dict[str, torch.Tensor]) -> None:
        self.constraints, self.rounds, self.state = constraints, rounds, state

    def costs(self) -> np.ndarray:
        """The penalty for selecting one row, by [group, label]. With more than two classes, for giving it each."""
        return np.sum([own.costs(self._prices(index))[0, 0] for index, own in enumerate(self.constraints)], 0)

    def update(self, shares: np.ndarray) -> dict[str, float]:
        """`shares` is how this round's batches fell, by [groups + 1, label, prediction]. Returns history's figures."""
        shares = self._keep("shares", _FRESH * shares + (1 - _FRESH) * self._recall("shares", shares))
        backing_off = self._collapsing(shares.sum(0))
        counts = _scaled(shares, self.constraints[0].counted[0])[None, None]
        lam, gap = 0.0, 0.0
        for index, own in enumerate(self.constraints):
            prices, value = self._prices(index), np.array([own.value])
            lam, gap = lam + np.abs(prices).sum() / 2, max(gap, own.level(counts, prices)[0])
            step = own.steps * own.violation(counts, prices, value)
            mu = self._recall(f"mu_{index}", own.zeros(1))
            mu = _BACK_OFF * mu if backing_off else mu + _INTEGRAL / max(self.rounds, _FEWEST_ROUNDS) * step
            multipliers = self._keep(f"mu_{index}", mu.clip(min=0)) + (0 if backing_off else _PROPORTIONAL * step)
            self._keep(f"prices_{index}", own.prices(multipliers.clip(min=0), value))
        self._keep("backed_off", backing_off or self.backed_off)
        return {"lam": lam, "steered_gap": gap, "backing_off": float(backing_off)}

    @property
    def backed_off(self) -> bool:
        return bool(self._recall("backed_off", 0))

    def threshold(self, histogram: np.ndarray) -> float:
        """Of the thresholds that keep enough lead, the nearest to ½ that meets the limits, or else comes closest.

        Near a collapse the gap swings from round to round, and the last round ends anywhere in that swing.
        `histogram` is the training rows by [groups + 1, label, bin].
        """
        below = histogram.cumsum(-1)[..., :-1]
        counts = np.moveaxis(np.stack([below, histogram.sum(-1, keepdims=True) - below], -1), 2, 0)[:, None]
        limits = [replace(own, counted=counts[0].sum(-1)) for own in self.constraints]
        excess = np.max([own.level(counts, self._prices(index)) - own.value for index, own in enumerate(limits)], 0)
        confusion = counts.sum((1, 2))
        lead, lopsided = _lead(confusion), (confusion.sum(1) < _LEAST_LEAD * confusion.sum(2)).any(1)
        best = np.lexsort(
            [np.abs(EDGES[1:-1] - 0.5), excess.clip(min=0), lopsided | (lead < _LEAST_LEAD * lead.max())]
        )[0]
        return float(EDGES[best + 1])

    def _collapsing(self, confusion: np.ndarray) -> bool:
        lead = _lead(confusion)
        best = self._keep("lead", np.maximum(lead, self._recall("lead", lead)))
        return bool(best > _CHANCE and lead < _LEAST_LEAD * best)

    def _prices(self, index: int) -> np.ndarray:
        return self._recall(f"prices_{index}", np.zeros((1, *self.constraints[index].rows.shape)))

    def _recall(self, name: str, otherwise: np.ndarray | float) -> np.ndarray:
        stored = self.state.get(f"steering/{name}")
        return np.asarray(otherwise) if stored is None else stored.cpu().numpy()

    def _keep(self, name: str, value: np.ndarray | float) -> np.ndarray:
        self.state[f"steering/{name}"] = torch.tensor(value, dtype=torch.float64)
        return np.asarray(value)


def _lead(confusion: np.ndarray) -> np.ndarray:
    """Youden's index of counts [..., label, prediction]: 0 for any constant prediction, and 1 for a perfect one."""
    recalls = confusion.diagonal(axis1=-2, axis2=-1) / confusion.sum(-1).clip(min=1e-12)
    return np.asarray((recalls.sum(-1) - 1) / (confusion.shape[-1] - 1))


def _scaled(shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Counts with the batches' selection rates and the table's `rows`. A cell that no batch had gets its label's."""
    shares = np.where(shares.any(-1, keepdims=True), shares, shares.sum(0))
    return rows[..., None] * shares / shares.sum(-1, keepdims=True).clip(min=1e-12)
