"""The server's end of differential privacy: it knows how noisy each answer is, and keeps what it was told."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from afed_lightning.config import Config
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import REQUESTS, Arguments, Handler, Request, Response
from afed_lightning.federation.transport import LocalTransport, Transport
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.mechanism import GaussianMechanism
from afed_lightning.privacy.noise import releases_of
from afed_lightning.privacy.release_log import ReleaseLog

#: In the run folder: the noisy responses, which a resume takes from here instead of paying again.
RESPONSES = "answers"


class PrivateTransport(Transport):
    """A link to `guards` guards, whose noise is sized for sums of `parts` of them."""

    def __init__(
        self, transport: Transport, release_log: ReleaseLog, parts: int = 1, mechanisms: int | None = None
    ) -> None:
        super().__init__()
        self.transport, self.release_log = transport, release_log
        self.parts, self.mechanisms = parts, mechanisms or parts

    def noise(self, request: Request, arguments: Arguments | None = None) -> dict[str, float]:
        """When every guard answers. With some absent there is less, but never less than the accountant needs."""
        releases = releases_of(request, arguments or {}, self.release_log.terms, self.parts)
        surplus = math.sqrt(self.mechanisms / self.parts)
        return super().noise(request) | {name: surplus * release.sigma for name, release in releases.items()}

    def broadcast(self, broadcast: Request, arguments: Arguments) -> None:
        self.transport.broadcast(broadcast, arguments)

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        def ask() -> Response:
            # Always every site: which rows a simulated site holds may depend on the other rows.
            response = self.transport.exchange(request, arguments, None)
            self.absent = self.transport.absent
            return response

        releases = releases_of(request, arguments, self.release_log.terms, self.parts)
        return self.release_log.once(request.name, arguments, releases, ask) if releases else ask()

    def report(self) -> dict[str, Any]:
        terms = self.release_log.terms
        releases = [
            {
                "name": f"{request}.{name}",
                "about": REQUESTS[request].fields[name].about,
                "times": times,
                "sensitivity": release.bound,
                "noise": release.sigma,
                "share": round(times * release.share, 10),
            }
            for (request, name, release), times in Counter(self.release_log.releases()).items()
        ]
        message = (
            f"Differentially private for each row, with ε = {terms.epsilon:g} and δ = {terms.delta:g} for the whole "
            "run. Every count and figure here carries noise."
        )
        return {"privacy": {"epsilon": terms.epsilon, "delta": terms.delta, "releases": releases, "message": message}}


class Privacy:
    """Wraps a job's transport if its config asks for differential privacy, and otherwise leaves it as it is."""

    def __init__(self, config: Config) -> None:
        self._budget = PrivacyBudget.of(config.privacy)
        self._log = self._budget and ReleaseLog(self._budget)
        self._site_log = self._budget and ReleaseLog(self._budget)

    def keep_in(self, run: Path) -> None:
        """Take in the noisy responses that this run folder holds, and store new ones there."""
        if self._log:
            self._log.keep_in(run / RESPONSES)

    def resume(self, run: Path) -> None:
        """In a simulation no site has a log of its own, so the run's is the only record of what was spent."""
        if self._log and not any((run / RESPONSES).glob("*.bin")):
            raise InputError(
                f"{run / RESPONSES} is gone, so going on would spend privacy.epsilon twice. Start a new run."
            )
        self.keep_in(run)

    def server(self, transport: Transport, parts: int = 1, sites: int = 1) -> Transport:
        """The server's end, for this many `sites` whose noise is sized for sums of `parts` of them."""
        return PrivateTransport(transport, self._log, parts, sites) if self._log else transport

    def simulated(self, sites: Handler) -> Transport:
        """Both ends in one process. One mechanism stands for all sites, whose parts of the noise add up to the same."""
        return self.server(LocalTransport(GaussianMechanism(sites, self._site_log) if self._site_log else sites))
