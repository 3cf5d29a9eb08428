"""The server's half of private training: gradient descent on all rows, with a step for each term."""

import math
from dataclasses import dataclass

import numpy as np

from afed_lightning.federation.transport import Transport
from afed_lightning.learners.additive import private_site as site
from afed_lightning.learners.additive.basis import CONSTANT, FEATURES_SQUARED, LABEL, STEPS, Basis, whitening

#: Of the whole budget.
COUNTS_SHARE = 0.02
_RATE, _MOMENTUM, _DAMPING = 8.0, 0.8, 5.0


@dataclass
class Descent:
    """Weights are [terms, outputs], for centred terms. All of it follows from the noisy responses, so none is saved."""

    transport: Transport
    basis: Basis
    #: Training rows by [group, label]; the last group is the rows that have none.
    counted: np.ndarray
    rounds: int
    share: float
    #: The weight of the groups' model against the label's. At 0 there is none.
    attribute_weight: float

    def __post_init__(self) -> None:
        self._total = max(self.counted.sum(), 1)
        if self.basis.longest is None:
            arguments = {"most": self.basis.most, "share": COUNTS_SHARE}
            self._rows = self.transport.request(site.TERM_COUNTS, arguments)["rows"].clip(min=0)
            self._frequencies = self._squares = (self._rows / self._total).clip(0, 1)
        else:
            # Standardised features need no count: every row has each of them, with a mean of 0.
            width, last = len(self.basis) - 2, [self.counted[:, 1].sum() / self._total, 1]
            self._rows = np.full(len(self.basis), self._total)
            self._frequencies = np.append(np.zeros(width), last)
            self._squares = np.append(np.full(width, FEATURES_SQUARED / width), last)
        self._centre, self._scale = whitening(self._frequencies)

        by_label, by_group = self.counted.sum(0) + 1, self.counted[:-1].sum(1) + 1
        shares = by_group / by_group.sum()
        groups = np.log(shares) if self.basis.layout is None else site.LINEAR_SCALE * shares
        first = [math.log(by_label[1] / by_label[0]), *(groups if self.attribute_weight else [])]
        self._weights, self._velocity, self._mean = np.zeros((3, len(self.basis), len(first)))
        self._weights[CONSTANT] = first
        self.round = 0

    @property
    def weights(self) -> np.ndarray:
        """The mean over the last half of the rounds so far, which averages out much of the noise."""
        return self._uncentred(self._mean)

    def step(self) -> None:
        arguments = {
            "weights": self._uncentred(self._weights),
            "frequencies": self._frequencies,
            "attribute_weight": self.attribute_weight,
            "round": self.round,
            "share": (self.share - COUNTS_SHARE) / self.rounds,
        }
        gradient = self.transport.request(site.GRADIENT, arguments)["sum"]
        noise = self.transport.noise(site.GRADIENT, arguments)["sum"]

        # Undo the site's scaling, roughly, to get the sum of residuals over each term's rows.
        centre, frequencies = self._centre / STEPS, self._frequencies
        length = math.sqrt(self._scale**2 @ (self._squares - 2 * centre * frequencies + centre**2))
        outputs = np.array([1, *[self.attribute_weight] * (gradient.shape[1] - 1)])
        undo = length / np.outer(self._scale, outputs) * math.hypot(1, self.attribute_weight) / 2
        # All columns pull on the same residuals, so they divide the step. A term that noise could drown is damped.
        rates = _RATE / self.basis.most / (self._rows[:, None] + _DAMPING * noise * undo + 1)
        rates[CONSTANT] = 1 / (self._total + _DAMPING * noise * undo[CONSTANT])
        rates[LABEL, 0] = 0

        self._velocity = _MOMENTUM * self._velocity + rates * undo * gradient
        self._weights -= self._velocity
        self.round += 1
        self._mean += (self._weights - self._mean) / max(self.round - self.rounds // 2, 1)

    def _uncentred(self, weights: np.ndarray) -> np.ndarray:
        plain = weights.copy()
        plain[CONSTANT] -= (self._centre[:, None] / STEPS * weights).sum(0)
        return plain
