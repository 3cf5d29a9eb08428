"""From ε and δ to noise, and back.

Every release is a Gaussian mechanism. One with sensitivity Δ and noise σ has μ = Δ/σ, and any number of them
compose to exactly one with μ² = Σ μᵢ² (Dong, Roth and Su 2022), also when each μᵢ is chosen after seeing the
earlier answers (Smith and Thakurta 2022). So a run has a budget of μ², and each release takes a share of it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from statistics import NormalDist
from typing import Any, NamedTuple, Self

from afed_lightning.config.privacy import DELTA, PrivacyConfig
from afed_lightning.errors import InputError

#: The part of δ that pays for the chance that a name which one row alone has passes its threshold.
_NAMES = 0.01


class Cost(NamedTuple):
    """What some releases spent. Costs add up, field by field."""

    mu_squared: float
    #: The chance that a lone name got out.
    slip: float


@dataclass(frozen=True)
class Terms:
    """The guarantee of one job."""

    epsilon: float
    delta: float = DELTA

    @classmethod
    def of(cls, config: PrivacyConfig) -> Self | None:
        return None if config.epsilon is None else cls(config.epsilon, config.delta or DELTA)

    @cached_property
    def mu(self) -> float:
        slip, pld = _NAMES * self.delta, library()
        gaussian = pld.common.DifferentialPrivacyParameters(self.epsilon + math.log1p(-slip), self.delta - slip)
        return 1 / float(pld.accountant.get_smallest_gaussian_noise(gaussian))

    def cost(self, share: float = 1.0) -> Cost:
        return Cost(share * self.mu**2, share * _NAMES * self.delta)

    def sigma(self, bound: float, share: float) -> float:
        """The noise for a release with this L2 sensitivity."""
        return bound / (self.mu * math.sqrt(share))

    def threshold(self, bound: float, share: float, sigma: float) -> float:
        """The noisy count that a name must exceed. A row brings at most bound² names, each with a count of 1."""
        return 1.5 - sigma * NormalDist().inv_cdf(self.cost(share).slip / max(bound**2, 1))


def epsilon_of(costs: Iterable[Cost], delta: float) -> float:
    """The ε that these costs come to together, at this δ."""
    mu_squared, slip = map(math.fsum, zip(Cost(0, 0), *costs, strict=True))
    if not mu_squared:
        return 0.0
    if slip >= delta:
        return math.inf
    pld = library()
    loss = pld.privacy_loss_mechanism.GaussianPrivacyLoss(mu_squared**-0.5)
    search = pld.common.BinarySearchParameters(0, math.inf, initial_guess=1)
    return float(pld.common.inverse_monotone_function(loss.get_delta_for_epsilon, delta - slip, search)) - math.log1p(
        -slip
    )


def together(runs: Iterable[Terms]) -> Terms:
    """The guarantee that is left to a row which took part in all of these runs."""
    runs = list(runs)
    costs = [run.cost() for run in runs]
    delta = (1 - _NAMES) * max(run.delta for run in runs) + sum(cost.slip for cost in costs)
    return Terms(round(epsilon_of(costs, delta), 4), float(f"{delta:.4g}"))


def library() -> Any:
    """dp-accounting's privacy loss distributions."""
    try:
        import_module("dp_accounting.pld.accountant")
    except ImportError:
        raise InputError("privacy.epsilon needs dp-accounting: pip install 'afed-lightning[privacy]'.") from None
    return import_module("dp_accounting.pld")
