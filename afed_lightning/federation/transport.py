"""How the server reaches the sites. Everything that it learns of their rows comes through `Transport.request`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from afed_lightning.federation.requests import Arguments, Handler, Request, Response


class Transport(ABC):
    """A way to reach the sites: in this process, in Fabric's processes, or over the network."""

    #: Whether server and sites have one owner, so that code and single rows may cross.
    simulated = False
    #: How many of one owner's processes hold the sites.
    processes = 1

    def __init__(self) -> None:
        self.exchanges = 0
        #: The sites that the last response leaves out, each with the reason, such as `did not answer in time`.
        self.absent: dict[str, str] = {}

    def request(
        self, request: Request, arguments: Arguments | None = None, sites: Sequence[str] | None = None
    ) -> Response:
        """The sum of each summed field, and the others by site. `sites` are those whose response is needed."""
        self.exchanges += 1
        response = self.exchange(request, arguments or {}, sites)
        return {name: {} for name, field in request.fields.items() if field.seen != "sum"} | {
            name: _scaled(value, request.fields[name].unit) for name, value in response.items()
        }

    def noise(self, request: Request, arguments: Arguments | None = None) -> dict[str, float]:
        """The standard deviation of the noise on each value of each field. It is 0 without differential privacy."""
        return dict.fromkeys(request.fields, 0.0)

    def report(self) -> dict[str, Any]:
        """What this transport adds to `summary.json`, such as the privacy that was spent."""
        return {}

    @abstractmethod
    def broadcast(self, request: Request, arguments: Arguments) -> None:
        """Have the sites take this in before the next request.

        A site that joins late is given the latest broadcast of each name, in the order in which the names were first
        sent. So a broadcast may rest on earlier broadcasts, but never on a request having been handled.
        """

    @abstractmethod
    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        """The sites' responses, combined, with sums still in whole units."""


class LocalTransport(Transport):
    """To sites that this process holds."""

    simulated = True

    def __init__(self, sites: Handler) -> None:
        super().__init__()
        self.sites = sites

    def broadcast(self, request: Request, arguments: Arguments) -> None:
        self.sites.handle(request.name, arguments)

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        return self.sites.handle(request.name, arguments)


def combine(request: Request, responses: Iterable[Response]) -> Response:
    """Add up the summed fields of several responses, and merge the others. What one lacks counts as nothing."""
    combined: Response = {}
    for response in responses:
        for name, value in response.items():
            summed = request.fields[name].seen == "sum"
            combined[name] = add(combined.get(name), value) if summed else combined.get(name, {}) | value
    return combined


def add(total: Any, value: Any) -> Any:
    """The sum of two arrays, or of two dicts of arrays. `total` may be None."""
    if total is None:
        return value
    if isinstance(value, dict):
        return total | {name: add(total.get(name), inner) for name, inner in value.items()}
    return total + value


def _scaled(value: Any, unit: float) -> Any:
    if unit == 1:
        return value
    return {name: inner * unit for name, inner in value.items()} if isinstance(value, dict) else value * unit
