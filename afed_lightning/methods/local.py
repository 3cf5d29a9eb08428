"""No federation: what joining one has to beat."""

from typing import Any

import numpy as np

from afed_lightning.config import Config
from afed_lightning.config.methods import LocalConfig
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.multipliers import Ask, Search, opening, solve
from afed_lightning.learners.neural.method import Method
from afed_lightning.methods.budget import PostProcessed
from afed_lightning.metrics.limits import Limit


class Local(Method[LocalConfig]):
    """Each site trains a model of its own, which is scored on that site's rows."""

    Settings = LocalConfig
    personal = True

    def __new__(cls, config: Config | None = None, *_: Any) -> "Local":
        limited = cls is Local and config and isinstance(config.method, LocalConfig) and config.method.limits()
        return super().__new__(LimitedLocal if limited else cls)


class LimitedLocal(PostProcessed[LocalConfig], Local):
    """Under a limit, each site does alone what `budget` does for all, and meets the limit on its own rows."""

    def solve(self, ask: Ask, unit_size: float) -> Decision:
        opened = ask(opening(self.utility, len(self.sites), self.groups))
        searches = [
            Search(self.constraints(own, unit_size), self.utility, own, whole_front=False)
            for own in np.split(opened, len(self.sites), axis=1)
        ]
        solve(searches, ask, self.settings.exchanges)
        limits: list[Limit] = [own.limit for own in self.constraints(opened, unit_size)]
        for limit in limits:
            limit["kind"] = "site" if limit["kind"] == "gap" else limit["kind"]
        front = [{"budget": limits[0]["limit"], "gains": [search.best[0, 0].tolist() for search in searches]}]
        threshold = self.config.decision.threshold
        return Decision(threshold, limits[0]["limit"], limits[0]["kind"], front, limits=limits, sites=list(self.sites))
