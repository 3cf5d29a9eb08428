"""The keys of differential privacy."""

from dataclasses import dataclass
from typing import ClassVar

from afed_lightning.config.section import Section, setting


@dataclass(kw_only=True)
class PrivacyConfig(Section):
    prefix: ClassVar[str] = "privacy."

    epsilon: float | None = setting(None, "Differential privacy for each row: the ε of the whole run.", above=0)
    delta: float | None = setting(None, "Its δ, which must be below 1 / rows.", above=0, below=1)
