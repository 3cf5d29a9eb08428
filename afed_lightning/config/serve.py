"""The keys of a job whose rows are at real sites."""

from dataclasses import dataclass
from typing import ClassVar

from afed_lightning.config.section import Section, setting


@dataclass(kw_only=True)
class ServeConfig(Section):
    prefix: ClassVar[str] = "serve."

    keys: str | None = setting(None, "The coordinator's folder from `afed keys`. The rows are at its roster's sites.")
    address: str | None = setting(None, "The HOST:PORT to listen at.")
    min_sites: int = setting(3, "The fewest sites in any sum.", at_least=2)
    timeout: float = setting(60.0, "Seconds to wait for a response.", above=0, at_most=1_000_000)
    wait: float | None = setting(
        None, "Seconds to wait for enough sites, at the start and in a pause; null is 10 timeouts.", above=0
    )

    @property
    def patience(self) -> float:
        return self.wait or 10 * self.timeout
