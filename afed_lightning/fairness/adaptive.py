"""Adaptive λ: a penalty's weight follows the measured gap, so that nobody has to guess it.

Each constraint gets the multiplier max(0, μ + ρ·violation), and μ adds up the violations round by round. This is the
augmented Lagrangian, or a PI controller. The gap is measured on the decisions that clients make on their batches, so it
costs no exchange.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from afed_lightning.fairness.constraints import Constraint, youden_j
from afed_lightning.fairness.multipliers import Multipliers
from afed_lightning.metrics.scores import EDGES

#: ρ, and the sum of μ's steps over all rounds, in units of `Constraint.steps`.
_PROPORTIONAL, _INTEGRAL = 10.0, 60.0
#: A small table's model is quick to follow λ and slow to recover from too much of it. So with fewer rows than this
#: the target falls gradually, over this share of the rounds, and under a ramp ρ is smaller.
_SMALL_TABLE, _RAMP, _RAMPED_PROPORTIONAL = 10_000, 0.5, 3.0
#: Moving the threshold costs much accuracy, so after a ramp it is not done for a miss within this many standard errors.
_SAMPLING_ERROR = 2.0
#: A run with fewer rounds than this takes no longer steps for it.
_FEWEST_ROUNDS = 50
#: The weight of the latest round in the running counts.
_FRESH = 0.5
#: μ shrinks by this factor while the model keeps less than this share of the best Youden's J that it has had.
_BACK_OFF, _LEAST_KEPT = 0.95, 0.2
#: A J under this may be luck.
_CHANCE = 0.1
#: Under a share, clients report what they would select with the threshold's logit moved by each of these.
OFFSETS = (-3.0, -1.0, -0.3, -0.1, -0.03, 0.0, 0.03, 0.1, 0.3, 1.0, 3.0)


class AdaptiveLambda:
    """The server's controller.

    Args:
        constraints: The limits to steer toward.
        rounds: How many rounds the run has.
        state: Where it keeps its memory, which the checkpoint saves.
        ramp: The share of the rounds over which the target falls from the widest gap seen to the limit. None
            chooses by the number of rows.
    """

    def __init__(
        self, constraints: Sequence[Constraint], rounds: int, state: dict[str, torch.Tensor], ramp: float | None = 0
    ) -> None:
        self.constraints, self.rounds, self.state = constraints, rounds, state
        small = any(limit.sample.rows.sum() < _SMALL_TABLE for limit in constraints)
        self.ramp = (_RAMP if small else 0) if ramp is None else ramp

    def costs(self) -> np.ndarray:
        """The penalty for selecting one row, by [group, label]. With more than two classes, for giving it each."""
        return np.sum([limit.costs(self._prices(index))[0, 0] for index, limit in enumerate(self.constraints)], 0)

    def update(self, shares: np.ndarray, round: int) -> dict[str, float]:
        """Step the multipliers, given how a round's batches fell by [groups + 1, label, prediction].

        Returns metrics for the history.
        """
        shares = self._keep("shares", _FRESH * shares + (1 - _FRESH) * self._recall("shares", shares))
        backing_off = self._collapsing(shares.sum(0))
        counts = _scaled(shares, self.constraints[0].sample.totals[0])[None, None]
        remaining = max(1 - round / (self.ramp * self.rounds), 0) if self.ramp else 0
        proportional = _RAMPED_PROPORTIONAL if self.ramp else _PROPORTIONAL
        lam, gap = 0.0, 0.0
        for index, limit in enumerate(self.constraints):
            prices = self._prices(index)
            level = limit.level(counts, prices)
            widest = self._keep(f"widest_{index}", np.maximum(level, self._recall(f"widest_{index}", limit.value)))
            mu = Multipliers(limit, limit.value + remaining * (widest - limit.value))
            mu.values = self._recall(f"mu_{index}", mu.values)
            lam, gap = lam + np.abs(prices).sum() / 2, max(gap, level[0])
            violation = limit.violation(counts, prices, mu.limits)
            integrated = mu.stepped(violation, _INTEGRAL / max(self.rounds, _FEWEST_ROUNDS))
            mu.values = self._keep(f"mu_{index}", _BACK_OFF * mu.values if backing_off else integrated)
            self._keep(f"prices_{index}", mu.prices(mu.stepped(violation, 0 if backing_off else proportional)))
        self._keep("backed_off", backing_off or self.backed_off)
        return {"lam": lam, "steered_gap": gap, "backing_off": float(backing_off)}

    @property
    def shift(self) -> float:
        """How far the logit that selects the share lies above that of the plain threshold."""
        return float(self._recall("shift", 0))

    def follow(self, share: float, selected: np.ndarray) -> None:
        """Move the threshold to the share, given the share that a round's batches selected at each of `OFFSETS`."""
        self._keep("shift", self.shift + np.interp(-share, -selected, OFFSETS))

    @property
    def backed_off(self) -> bool:
        return bool(self._recall("backed_off", 0))

    def threshold(self, histogram: np.ndarray) -> float:
        """Of the thresholds that keep enough of Youden's J, the nearest to ½ that meets the limits or comes closest.

        Near a collapse the gap swings from round to round, and the last round ends anywhere in that swing.
        `histogram` is the training rows by [groups + 1, label, bin].
        """
        below = histogram.cumsum(-1)[..., :-1]
        counts = np.moveaxis(np.stack([below, histogram.sum(-1, keepdims=True) - below], -1), 2, 0)[:, None]
        z = -_SAMPLING_ERROR if self.ramp else 0
        limits = enumerate(replace(limit.on(counts[0].sum(-1)), z=z) for limit in self.constraints)
        excess = np.max([limit.level(counts, self._prices(index)) - limit.value for index, limit in limits], 0)
        confusion = counts.sum((1, 2))
        j, lopsided = youden_j(confusion), (confusion.sum(1) < _LEAST_KEPT * confusion.sum(2)).any(1)
        best = np.lexsort([np.abs(EDGES[1:-1] - 0.5), excess.clip(min=0), lopsided | (j < _LEAST_KEPT * j.max())])[0]
        return float(EDGES[best + 1])

    def _collapsing(self, confusion: np.ndarray) -> bool:
        j = youden_j(confusion)
        # Checkpoints hold the best J under this name.
        best = self._keep("lead", np.maximum(j, self._recall("lead", j)))
        return bool(best > _CHANCE and j < _LEAST_KEPT * best)

    def _prices(self, index: int) -> np.ndarray:
        return self._recall(f"prices_{index}", np.zeros((1, *self.constraints[index].rows.shape)))

    def _recall(self, name: str, otherwise: np.ndarray | float) -> np.ndarray:
        stored = self.state.get(f"steering/{name}")
        return np.asarray(otherwise) if stored is None else stored.cpu().numpy()

    def _keep(self, name: str, value: np.ndarray | float) -> np.ndarray:
        self.state[f"steering/{name}"] = torch.tensor(value, dtype=torch.float64)
        return np.asarray(value)


def _scaled(shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Counts with the batches' selection rates and the table's `rows`. A cell that no batch had gets its label's."""
    shares = np.where(shares.any(-1, keepdims=True), shares, shares.sum(0))
    return rows[..., None] * shares / shares.sum(-1, keepdims=True).clip(min=1e-12)
