"""Declaring what the server may request, and handling a request at the sites.

A request travels as its name and plain arguments: JSON values and arrays. Its code is installed at the site.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from afed_lightning.errors import TrainingError

Arguments = Mapping[str, Any]
#: By field. A summed field is an int64 array, or a dict of them, whose shapes follow from the arguments alone.
#: Any other field is a dict by site, of JSON values and arrays.
Response = dict[str, Any]


@dataclass(frozen=True)
class Field:
    """One part of a response.

    Args:
        about: What it holds, in words for the manual and for a site's consent.
        seen: With `sum` the server gets only the total over sites. With `site` it gets each site's own value. With
            `shared` it does too, but a site may withhold the value, and the job goes on without it.
        unit: Fractions travel as integers in this unit, so their sums are exact in any order.
        bound: Given the request's arguments, the most that adding one row can change the field, as an L2 norm over
            all its values. Under differential privacy, a field without a bound cannot be sent.
    """

    about: str
    seen: Literal["sum", "site", "shared"] = "sum"
    unit: float = 1
    bound: Callable[[Arguments], float] | None = None


@dataclass(frozen=True, eq=False)
class Request:
    """A request with no fields is a broadcast: the sites take it in, and send nothing back."""

    name: str
    #: When it is made, in words for the manual.
    when: str
    fields: Mapping[str, Field]
    #: The site's method that handles it, and is given the request's name first. By default, the method of that name.
    via: str | None = None


REQUESTS: dict[str, Request] = {}


def declare(name: str, when: str, *, via: str | None = None, **fields: Field) -> Request:
    """Register a request. A site handles no other."""
    REQUESTS[name] = Request(name, when, fields, via)
    return REQUESTS[name]


class Handler(Protocol):
    """A `Dispatcher`, or something that wraps one to change its responses on their way out."""

    def handle(self, name: str, arguments: Arguments) -> Response: ...


class Dispatcher:
    """Handles requests for the sites that one process holds, summing over them where a field is summed.

    Each of `parts` has a method for each request of one stage, such as schema inference or training.
    """

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def handle(self, name: str, arguments: Arguments) -> Response:
        request = REQUESTS.get(name)
        method = (request.via or name) if request else ""
        part = next((part for part in self.parts if hasattr(part, method)), None)
        if request is None or part is None:
            raise TrainingError(f"The request {name!r} is not known at this site.")
        response = getattr(part, method)(*([name] if request.via else []), **arguments) or {}
        if undeclared := response.keys() - request.fields.keys():
            raise TrainingError(f"The response to {name!r} holds {min(undeclared)!r}, which is not declared.")
        return response
