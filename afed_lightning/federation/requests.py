"""Declaring what the server may ask, and what an answer may hold.

A question travels as its name and plain arguments: JSON values and arrays. Its code is installed at the site.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Arguments = Mapping[str, Any]
#: By field. A summed field is an int64 array, or a dict of them, whose shapes follow from the arguments alone.
#: Any other field is a dict by site, of JSON values and arrays.
Response = dict[str, Any]


@dataclass(frozen=True)
class Field:
    #: What it holds, in words for the manual and for a site's consent.
    about: str
    #: `sum`: the server gets only the total over sites. `site`: it gets each site's own. `shared`: the same, but a
    #: site may withhold it, and the job goes on without.
    seen: Literal["sum", "site", "shared"] = "sum"
    #: Fractions travel as integers in this unit, so their sums are exact in any order.
    unit: float = 1
    #: The most that adding one row can change the field, as an L2 norm over all its values, given the arguments.
    #: Under differential privacy, a field without a bound cannot be sent.
    bound: Callable[[Arguments], float] | None = None


@dataclass(frozen=True, eq=False)
class Request:
    """One with no fields is a notice: the sites take it in, and send nothing back."""

    name: str
    #: When it is asked, in words for the manual.
    when: str
    fields: Mapping[str, Field]
    #: The site's method that answers, and is given the question's name first. By default it is the method of that name.
    via: str | None = None


REQUESTS: dict[str, Request] = {}


def declare(name: str, when: str, *, via: str | None = None, **fields: Field) -> Request:
    """Register a question. A site answers no other."""
    REQUESTS[name] = Request(name, when, fields, via)
    return REQUESTS[name]
