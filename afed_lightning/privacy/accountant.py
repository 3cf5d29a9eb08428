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
from typing import Any, Self

from afed_lightning.config.privacy import DELTA, PrivacyConfig
from afed_lightning.errors import InputError


@dataclass(frozen=True)
class PrivacyBudget:
    """The guarantee of one job."""

    epsilon: float
    delta: float = DELTA

    @classmethod
    def of(cls, config: PrivacyConfig) -> Self | None:
        return None if config.epsilon is None else cls(config.epsilon, config.delta or DELTA)

    @cached_property
    def mu(self) -> float:
        pld = library()
        guarantee = pld.common.DifferentialPrivacyParameters(self.epsilon, self.delta)
        # A hair less, so that rounding cannot take a run over.
        return (1 - 1e-7) / float(pld.accountant.get_smallest_gaussian_noise(guarantee))

    def sigma(self, bound: float, share: float) -> float:
        """The noise for a release with this L2 sensitivity."""
        return bound / (self.mu * math.sqrt(share))


def epsilon_of(spent: Iterable[tuple[PrivacyBudget, float]], delta: float) -> float:
    """The ε, at this δ, of some jobs together. Each comes with the share of its budget that it has spent."""
    mu = math.sqrt(math.fsum(share * terms.mu**2 for terms, share in spent))
    if not mu:
        return 0.0
    pld = library()
    loss = pld.privacy_loss_mechanism.GaussianPrivacyLoss(1 / mu)
    search = pld.common.BinarySearchParameters(0, math.inf, initial_guess=1)
    return float(pld.common.inverse_monotone_function(loss.get_delta_for_epsilon, delta, search))


def together(runs: Iterable[PrivacyBudget]) -> PrivacyBudget:
    """The guarantee that is left to a row which took part in all of these runs."""
    spent = [(run, 1.0) for run in runs]
    delta = max(run.delta for run, _ in spent)
    return PrivacyBudget(round(epsilon_of(spent, delta), 4), delta)


def library() -> Any:
    """dp-accounting's privacy loss distributions."""
    try:
        import_module("dp_accounting.pld.accountant")
    except ImportError:
        raise InputError("privacy.epsilon needs dp-accounting: pip install 'afed-lightning[privacy]'.") from None
    return import_module("dp_accounting.pld")
