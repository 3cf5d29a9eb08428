"""The server's end of differential privacy: it knows how noisy each response is, and keeps those that it got."""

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
from afed_lightning.privacy.mechanism import GaussianMechanism, releases_of
from afed_lightning.privacy.release_log import ReleaseLog

#: In the run folder: the noisy responses, which a resume takes from here instead of paying again.
RESPONSES = "answers"


class PrivateTransport(Transport):
    """A transport to sites that add noise.

    Args:
        transport: The way to the sites, each of which is behind a `GaussianMechanism`.
        release_log: The server's copy of the noisy sums.
        parts: The fewest mechanisms in any sum, for which their noise is sized.
        mechanisms: How many there are; by default `parts`.
    """

    def __init__(
        self, transport: Transport, release_log: ReleaseLog, parts: int = 1, mechanisms: int | None = None
    ) -> None:
        super().__init__()
        self.transport, self.release_log = transport, release_log
        self.parts, self.mechanisms = parts, mechanisms or parts

    def noise(self, request: Request, arguments: Arguments | None = None) -> dict[str, float]:
        """When every site responds. With some absent there is less, but never less than the accountant needs."""
        releases = releases_of(request, arguments or {}, self.release_log.budget, self.parts)
        surplus = math.sqrt(self.mechanisms / self.parts)
        return super().noise(request) | {name: surplus * release.sigma for name, release in releases.items()}

    def broadcast(self, request: Request, arguments: Arguments) -> None:
        self.transport.broadcast(request, arguments)

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        def respond() -> Response:
            # Always every site: which rows a simulated site holds may depend on the other rows.
            response = self.transport.exchange(request, arguments, None)
            self.absent = self.transport.absent
            return response

        releases = releases_of(request, arguments, self.release_log.budget, self.parts)
        return self.release_log.once(request.name, arguments, releases, respond) if releases else respond()

    def report(self) -> dict[str, Any]:
        budget = self.release_log.budget
        privacy: dict[str, Any] = {"epsilon": budget.epsilon, "delta": budget.delta}
        if self.parts > 1:
            privacy["epsilon_against_site"] = budget.against_site(self.parts)
        if budget.unit:
            privacy |= {"unit": budget.unit, "unit_rows": budget.unit_rows}
        privacy["releases"] = [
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
        privacy["message"] = f"{budget.in_words(self.parts)} Every count and metric here carries noise."
        return self.transport.report() | {"privacy": privacy}


class Privacy:
    """Wraps a job's transport if its config asks for differential privacy, and otherwise leaves it as it is."""

    def __init__(self, config: Config) -> None:
        budget, self._min_sites = PrivacyBudget.of_job(config), config.serve.min_sites
        self._log = budget and ReleaseLog(budget)
        self._site_log = budget and ReleaseLog(budget)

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

    def server(self, transport: Any) -> Transport:
        """The server's end of a transport to real `sites`, each of which adds its own part of the noise."""
        if not self._log:
            return transport
        return PrivateTransport(transport, self._log, self._min_sites, len(transport.sites))

    def simulated(self, sites: Handler) -> Transport:
        """Both ends in one process. One mechanism stands for all sites, whose parts of the noise add up to the same."""
        if not (self._log and self._site_log):
            return LocalTransport(sites)
        return PrivateTransport(LocalTransport(GaussianMechanism(sites, self._site_log)), self._log)
