"""Declaring what the server may request, and handling a request at the sites.

A request travels as its name and plain arguments: JSON values and arrays. Its code is installed at the site.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from afed_lightning.errors import TrainingError
from afed_lightning.federation.arguments import BadRequest, Scope, parse

Arguments = Mapping[str, Any]
#: By field. A summed field is an int64 array, or a dict of them, whose shapes follow from the arguments alone.
#: Any other field is a dict by site, of JSON values and arrays.
Response = dict[str, Any]
#: Each axis is a length, or a name in the request's `Scope`. A field that is a dict of arrays has a dict of shapes.
Shape = tuple[int | str, ...] | Mapping[str, tuple[int | str, ...]]

#: A masked value takes 8 bytes, and a message holds 512 MB.
MOST_VALUES = 2**26 - 2**13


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
        shape: A summed field's shape, or a function that gives it from the arguments and their `Scope`. Shapes travel
            unmasked, so a real site sends no other.
        simulated: Whether only a simulated site sends it. A real site keeps it, whatever it shares.
    """

    about: str
    seen: Literal["sum", "site", "shared"] = "sum"
    unit: float = 1
    bound: Callable[[Arguments], float] | None = None
    shape: Shape | Callable[[Arguments, Scope], Shape] | None = None
    simulated: bool = False


@dataclass(frozen=True, eq=False)
class Request:
    """What the server may ask. One with no fields is a broadcast: the sites take it in, and send nothing back."""

    name: str
    when: str
    fields: Mapping[str, Field]
    via: str | None = None
    takes: Callable[..., Any] | None = None
    setup: bool = False


REQUESTS: dict[str, Request] = {}


def declare(
    name: str,
    when: str,
    *,
    via: str | None = None,
    takes: Callable[..., Any] | None = None,
    setup: bool = False,
    **fields: Field,
) -> Request:
    """Register a request. A site handles no other. The handler's annotations are the schema of its arguments.

    Args:
        name: The request's name, and by default that of the method which handles it.
        when: When it is made, in words for the manual.
        via: Another method that handles it, and is given the request's name first, as a positional-only argument.
        takes: A function whose parameters are the schema of the handler's `**arguments`.
        setup: Marks a broadcast that only sets a site up, and that differs when a job is resumed. A request that
            follows it is still the same request, and is summed over the same sites.
        fields: The parts of the response.
    """
    REQUESTS[name] = Request(name, when, fields, via, takes, setup)
    return REQUESTS[name]


class Handler(Protocol):
    """A `Dispatcher`, or something that wraps one to change its responses on their way out."""

    def handle(self, name: str, arguments: Arguments) -> Response: ...


class Admitted(NamedTuple):
    """A request that fits its schema and the job."""

    #: As they were parsed, with their defaults.
    arguments: dict[str, Any]
    #: Those of the response's fields that declare one, in numbers.
    shapes: dict[str, Any]

    def check(self, response: Response) -> None:
        """Raise `TrainingError` unless each field has its declared shape. A site that failed may lack a field."""
        for name in self.shapes.keys() & response.keys():
            value = response[name]
            shape = {key: np.shape(value[key]) for key in value} if isinstance(value, dict) else np.shape(value)
            if shape != self.shapes[name]:
                raise TrainingError(f"The field {name!r} has the shape {shape}, but declares {self.shapes[name]}.")


class Dispatcher:
    """Handles requests for the sites that one process holds, summing over them where a field is summed.

    Each of `parts` has a method for each request of one stage, such as schema inference or training. For a real site's
    checks it may also have `dimensions()`, which gives the lengths of the axes that its shapes name, and for any
    request `admit_NAME(**arguments)`, which raises `BadRequest` for arguments that the agreed job would never send.
    Neither may depend on a row.
    """

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def handle(self, name: str, arguments: Arguments) -> Response:
        request, _, method = self._find(name)
        response = method(*([name] if request.via else []), **arguments) or {}
        if undeclared := response.keys() - request.fields.keys():
            raise TrainingError(f"The response to {name!r} holds {min(undeclared)!r}, which is not declared.")
        return response

    def admit(self, name: str, arguments: Arguments, uses_column: Callable[[str], bool] = bool) -> Admitted:
        """Check a request before it touches a row, as a real site does. Raises `BadRequest`."""
        request, part, method = self._find(name)
        scope = Scope(getattr(part, "dimensions", dict), uses_column)
        parsed = parse(arguments, scope, method, *filter(None, [request.takes]))
        if admit := getattr(part, f"admit_{request.via or name}", None):
            admit(*([name] if request.via else []), **parsed)
        shapes = {
            key: _in_numbers(field.shape(parsed, scope) if callable(field.shape) else field.shape, scope)
            for key, field in request.fields.items()
            if field.shape is not None and field.seen == "sum"
        }
        if (values := _size(shapes)) > MOST_VALUES:
            raise BadRequest(f"Its response would hold {values:,} values, and a message holds {MOST_VALUES:,}.")
        return Admitted(parsed, shapes)

    def _find(self, name: str) -> tuple[Request, object, Callable[..., Response | None]]:
        request = REQUESTS.get(name)
        method = (request.via or name) if request else ""
        part = next((part for part in self.parts if hasattr(part, method)), None)
        if request is None or part is None:
            raise TrainingError(f"The request {name!r} is not known at this site.")
        return request, part, getattr(part, method)


def _in_numbers(shape: Shape, scope: Scope) -> Any:
    if isinstance(shape, Mapping):
        return {key: _in_numbers(inner, scope) for key, inner in shape.items()}
    return tuple(scope[axis] if isinstance(axis, str) else int(axis) for axis in shape)


def _size(shape: Any) -> int:
    return sum(map(_size, shape.values())) if isinstance(shape, dict) else math.prod(shape)
