"""The server's end of the boundary. Everything that the server learns comes through `Transport.ask`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from afed_lightning.federation.dispatch import Handler
from afed_lightning.federation.requests import Arguments, Request, Response


class Transport(ABC):
    """A way to reach the sites: in this process, in Fabric's processes, or over the network."""

    #: Whether server and sites have one owner, so that code and single rows may cross.
    simulated = False

    def __init__(self) -> None:
        self.exchanges = 0
        #: The sites that the last answer leaves out, each with the reason, such as `did not answer in time`.
        self.absent: dict[str, str] = {}

    def request(
        self, request: Request, arguments: Arguments | None = None, sites: Sequence[str] | None = None
    ) -> Response:
        """The sum of each summed field, and the others by site. `sites` are those whose answer is needed."""
        self.exchanges += 1
        response = self.exchange(request, arguments or {}, sites)
        return {name: {} for name, field in request.fields.items() if field.seen != "sum"} | {
            name: _scaled(value, request.fields[name].unit) for name, value in response.items()
        }

    def noise(self, request: Request, arguments: Arguments | None = None) -> dict[str, float]:
        """The standard deviation of the noise on each value of each field. It is 0 without differential privacy."""
        return dict.fromkeys(request.fields, 0.0)

    @abstractmethod
    def broadcast(self, broadcast: Request, arguments: Arguments) -> None:
        """Have the sites take in a notice before the next question.

        A site that joins late is given the latest notice of each name, in the order in which the names were first
        told. So a notice may rest on earlier notices, but never on a question having been answered.
        """

    @abstractmethod
    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        """The sites' answers, combined, with sums still in whole units."""


class LocalTransport(Transport):
    """To sites that this process holds."""

    simulated = True

    def __init__(self, sites: Handler) -> None:
        super().__init__()
        self.sites = sites

    def broadcast(self, broadcast: Request, arguments: Arguments) -> None:
        self.sites.handle(broadcast.name, arguments)

    def exchange(self, request: Request, arguments: Arguments, sites: Sequence[str] | None) -> Response:
        return self.sites.handle(request.name, arguments)


def combine(request: Request, responses: Iterable[Response]) -> Response:
    """Add up the summed fields of several answers, and merge the others. What an answer lacks counts as nothing."""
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
