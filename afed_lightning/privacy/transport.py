"""The server's end of differential privacy: it knows how noisy each answer is, and keeps what it was told."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from afed_lightning.federation.requests import REQUESTS, Arguments, Request, Response
from afed_lightning.federation.transport import Transport
from afed_lightning.privacy.noise import releases_of
from afed_lightning.privacy.release_log import ReleaseLog


class PrivateTransport(Transport):
    """A link to `guards` guards, whose noise is sized for sums of `parts` of them."""

    def __init__(
        self, transport: Transport, release_log: ReleaseLog, parts: int = 1, mechanisms: int | None = None
    ) -> None:
        super().__init__()
        self.transport, self.release_log, self.parts, self.mechanisms = (
            transport,
            release_log,
            parts,
            mechanisms or parts,
        )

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

    def account(self) -> dict[str, Any]:
        """`privacy` in `summary.json`."""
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
        return {"epsilon": terms.epsilon, "delta": terms.delta, "releases": releases, "message": message}
