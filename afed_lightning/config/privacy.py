"""The keys of differential privacy, and how a private run divides its budget."""

from dataclasses import dataclass
from typing import ClassVar

from afed_lightning.config.section import Section, setting
from afed_lightning.errors import InputError

DELTA = 1e-5

# Shares of the budget, in μ² of Gaussian differential privacy. Training gets what the others leave.
SCHEMA_SHARE = 0.22
RULE_SHARE = 0.08
FIGURES_SHARE = 0.08


@dataclass(kw_only=True)
class PrivacyConfig(Section):
    prefix: ClassVar[str] = "privacy."

    epsilon: float | None = setting(
        None,
        "The whole run's ε of differential privacy for each row; smaller is more private.",
        at_least=0.01,
        at_most=100,
    )
    delta: float | None = setting(
        None, f"Its δ, which must be below 1 / rows; null is {DELTA:g}.", at_least=1e-12, at_most=0.01
    )
    unit_rows: int | None = setting(
        None, "With `data.unit`, the most rows of one person that a site uses. ε is then for a person.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("delta", "unit_rows"):
            if getattr(self, key) is not None and self.epsilon is None:
                raise InputError(f"privacy.{key} is set but privacy.epsilon is not, so the run would not be private.")
