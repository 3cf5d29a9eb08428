"""What a site agrees to: the questions that it will answer, and the fields that may leave it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from afed_lightning.federation.requests import Arguments, Field, Request, Response
from afed_lightning.sites.job import Job, Refusal

#: No count from 1 to one below this is shared site by site.
SMALL_COUNT = 5


@dataclass
class Consent:
    job: Job
    #: With the notices. Nothing else is answered.
    requests: Collection[Request]
    #: Whether the site lets the coordinator see its own figures.
    share: bool = False
    #: Raises `Refusal` if a question's arguments go beyond the job.
    check: Callable[[Request, Arguments], None] = lambda request, arguments: None
    #: Notices that only set the site up. A question after them is still the same question.
    setup: Collection[Request] = ()
    #: Fields that only a simulated site sends. They stay here whatever the site shares.
    withheld: Collection[Field] = ()

    def admit(self, name: str, arguments: Arguments) -> Request:
        request = next((request for request in self.requests if request.name == name), None)
        if request is None:
            raise Refusal(
                f"The coordinator asked {name[:80]!r}, which is not part of the job that this site agreed to."
            )
        self.check(request, arguments)
        return request

    def divide(self, request: Request, response: Response, site: str) -> tuple[Response, Response]:
        """The fields for the secure sum, and this site's values of those that may be seen apart."""
        summed, apart = {}, {}
        for name, value in response.items():
            seen = request.fields[name].seen
            if request.fields[name] in self.withheld:
                continue
            if seen == "sum":
                summed[name] = value
            elif site in value and seen == "site":
                apart[name] = _without_small_counts(value[site]) if request.fields[name].unit == 1 else value[site]
            elif site in value and self.share and not _has_small_count(value[site]):
                apart[name] = value[site]
        return summed, apart

    def describe(self) -> Iterator[str]:
        """What will leave the site, in lines for whoever decides."""
        shared = (
            f"Seen under this site's name, unless it holds a count under {SMALL_COUNT} (you gave --share):"
            if self.share
            else "Kept here (--share would show it to the coordinator):"
        )
        headings = {
            "sum": f"Leaves only inside a secure sum over at least {self.job.min_sites} sites:",
            "site": f"Seen by the coordinator under this site's name, with a count under {SMALL_COUNT} rounded:",
            "shared": shared,
        }
        sent = [field for request in self.requests for field in request.fields.values() if field not in self.withheld]
        for seen, heading in headings.items():
            if fields := [field for field in sent if field.seen == seen]:
                yield heading
                yield from dict.fromkeys(f"  - {field.about.rstrip('.')}" for field in fields)


def _without_small_counts(value: Any) -> Any:
    """For what the job cannot do without: each count from 1 to 4 becomes 0 or 5."""
    if not _is_counts(value):
        return value
    counts = np.asarray(value)
    return np.where((counts > 0) & (counts < SMALL_COUNT), (2 * counts > SMALL_COUNT) * SMALL_COUNT, counts)[()]


def _is_counts(value: Any) -> bool:
    return isinstance(value, int | np.integer | np.ndarray) and np.asarray(value).dtype.kind in "iu"


def _has_small_count(value: Any) -> bool:
    """Such a value is withheld whole: a single hidden cell could be worked out from the others."""
    if isinstance(value, dict | list | tuple):
        return any(map(_has_small_count, value.values() if isinstance(value, dict) else value))
    return _is_counts(value) and bool(np.any(_without_small_counts(value) != value))
