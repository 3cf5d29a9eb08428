"""From ε and δ to noise, and back.

Every release is a Gaussian mechanism. One with sensitivity Δ and noise σ has μ = Δ/σ, and any number of them
compose to exactly one with μ² = Σ μᵢ² (Dong, Roth and Su 2022), also when each μᵢ is chosen after seeing the
earlier responses (Smith and Thakurta 2022). So a run has a budget of μ², and each release takes a share of it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any, Self

from afed_lightning.config import Config
from afed_lightning.config.privacy import DELTA, PrivacyConfig
from afed_lightning.errors import InputError


@dataclass(frozen=True)
class PrivacyBudget:
    """The guarantee of one job.

    Args:
        epsilon: The ε of everything that the job releases.
        delta: Its δ.
        unit: The column that identifies a person, if the guarantee is for a person and not for a row.
        unit_rows: The most rows of one person that a site uses. Every sensitivity is this many times a row's.
    """

    epsilon: float
    delta: float = DELTA
    unit: str | None = None
    unit_rows: int = 1

    @classmethod
    def of(cls, config: PrivacyConfig, unit: str | None = None) -> Self | None:
        """The budget that these keys ask for, if any. `unit` is `data.unit`."""
        if config.epsilon is None:
            return None
        return cls(config.epsilon, config.delta or DELTA, unit, config.unit_rows or 1)

    @classmethod
    def of_job(cls, config: Config) -> Self | None:
        """The same, once it is checked that `data.unit` and `privacy.unit_rows` come together."""
        privacy, unit = config.privacy, config.data.unit
        if privacy.unit_rows and not unit:
            raise InputError("privacy.unit_rows needs data.unit, the column that says whose each row is.")
        if privacy.epsilon is not None and unit and not privacy.unit_rows:
            raise InputError(
                "With data.unit, privacy.epsilon needs privacy.unit_rows: the most rows of one person that a site uses."
            )
        return cls.of(privacy, unit)

    @cached_property
    def mu(self) -> float:
        pld = library()
        guarantee = pld.common.DifferentialPrivacyParameters(self.epsilon, self.delta)
        # A hair less, so that rounding cannot take a run over.
        return (1 - 1e-7) / float(pld.accountant.get_smallest_gaussian_noise(guarantee))

    def sigma(self, bound: float, share: float) -> float:
        """The noise for a release with this L2 sensitivity."""
        return bound / (self.mu * math.sqrt(share))

    def against_site(self, parts: int) -> float:
        """The ε against a site, which knows its own part of a sum's noise when that comes in so many `parts`."""
        return round(epsilon_of([(self, parts / (parts - 1))], self.delta), 4)

    def in_words(self, parts: int = 1) -> str:
        """The guarantee, for a consent or a summary. At real sites the noise comes in several `parts`."""
        whom = f"each person ({self.unit}) at one site" if self.unit else "each row"
        sentences = [f"Differential privacy for {whom}, with ε = {self.epsilon:g} and δ = {self.delta:g}."]
        if parts > 1:
            sentences.append(f"Against another site, which knows its own noise, ε is {self.against_site(parts):.3g}.")
        # A group of k has k times the sensitivity, and so k² times the μ².
        two, five = (epsilon_of([(self, k**2)], self.delta) for k in (2, 5))
        if self.unit:
            sentences.append(
                f"A site uses at most {self.unit_rows} of a person's rows. For a person with rows at two sites, ε is "
                f"{two:.3g}."
            )
        else:
            sentences.append(f"For a person with 2 rows ε is {two:.3g}, and with 5 rows {five:.3g}.")
        return " ".join(sentences)


def epsilon_of(spent: Iterable[tuple[PrivacyBudget, float]], delta: float) -> float:
    """The ε, at this δ, of some jobs together. Each comes with the share of its budget that it has spent."""
    mu = math.sqrt(math.fsum(share * budget.mu**2 for budget, share in spent))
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
    return replace(spent[0][0], epsilon=round(epsilon_of(spent, delta), 4), delta=delta)


def library() -> Any:
    """dp-accounting's privacy loss distributions."""
    try:
        import_module("dp_accounting.pld.accountant")
    except ImportError:
        raise InputError("privacy.epsilon needs dp-accounting: pip install 'afed-lightning[privacy]'.") from None
    return import_module("dp_accounting.pld")
