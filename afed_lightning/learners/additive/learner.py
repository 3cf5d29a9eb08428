"""The additive learner and its two solvers: Newton's method on exact sums, and noisy gradient steps under privacy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from afed_lightning.config import Config
from afed_lightning.data import limits
from afed_lightning.data.dataset import DataProfile, LocalDataset
from afed_lightning.errors import InputError
from afed_lightning.federation.loop import Runtime
from afed_lightning.federation.requests import Request
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.additive import private_site, site
from afed_lightning.learners.additive.layout import Layout
from afed_lightning.learners.additive.private import PrivateScorecardServer, PrivateServer
from afed_lightning.learners.additive.server import ScorecardServer
from afed_lightning.learners.base import Learner, Server, Worker
from afed_lightning.learners.user_metrics import check_metrics
from afed_lightning.privacy.coverage import check_sizes

#: Past these, even two bins for each column leave the server too many unknowns to solve for.
MOST_COLUMNS, MOST_FEATURES = 300, 2048


class _Solver(NamedTuple):
    server: Callable[[Config, DataProfile, Transport], Server]
    worker: Callable[[Config, Callable[[], LocalDataset], str], Worker]
    requests: tuple[Request, ...]


@dataclass(frozen=True)
class AdditiveLearner(Learner):
    """`scorecard`, and under differential privacy `fedavg` and `budget` too."""

    def __post_init__(self) -> None:
        method = "scorecard" if self._is_scorecard else "Under privacy.epsilon the model"
        for name in sorted(set(self.code.given) - {"metrics"}):
            raise InputError(f"{method} is additive and trains no network, so it takes no `{name}=`.")
        if self.code.metrics:
            check_metrics(self.code.metrics)
            if self.config.privacy.epsilon is not None:
                raise InputError("privacy.epsilon does not cover `metrics=`: nothing bounds what a row adds to them.")

    def configured(self, profile: DataProfile) -> Config:
        check_sizes(self.config, profile)
        if self._is_scorecard:
            fix = "Leave some out with data.drop, or use method.name budget."
            limits.check(len(profile.schema.inputs), MOST_COLUMNS, "input columns", "This scorecard", fix)
            features = Layout.of(profile.schema, self.config).features
            limits.check(features, MOST_FEATURES, "features", "This scorecard", "Use method.name budget.")
        return self.config

    def requests(self) -> list[Request]:
        return list(self._solver.requests)

    def server(self, profile: DataProfile, transport: Transport, runtime: Runtime) -> Server:
        return self._solver.server(self.config, profile, transport)

    def worker(
        self, dataset: Callable[[], LocalDataset], name: str, runtime: Runtime, folder: Path | None = None
    ) -> Worker:
        return self._solver.worker(self.config, dataset, name)

    @property
    def _is_scorecard(self) -> bool:
        return self.config.method.learner == "additive"

    @property
    def _solver(self) -> _Solver:
        """One row can change XᵀWX and the choice of pairs by a lot, so Newton's method has no private form."""
        if self.config.privacy.epsilon is None:
            server = partial(ScorecardServer, metrics=self.code.metrics)
            worker = partial(site.ScorecardSite, metrics=self.code.metrics)
            return _Solver(server, worker, site.REQUESTS)
        noisy = PrivateScorecardServer if self._is_scorecard else PrivateServer
        return _Solver(noisy, private_site.PrivateSite, private_site.REQUESTS)
