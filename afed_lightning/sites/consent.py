"""What a site agrees to: the requests that it will handle, and the fields that may leave it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from afed_lightning.data.spelling import counted
from afed_lightning.federation.requests import Request, Response
from afed_lightning.sites.job import Job, Refusal

#: No count from 1 to one below this is shared site by site. It is also the usual floor of `data.min_count`.
SMALL_COUNT = 5
#: The usual floors of a sum's sites, and of a site's rows.
_USUAL_SITES, _USUAL_ROWS = 3, 30


@dataclass
class Consent:
    job: Job
    #: With the broadcasts. Nothing else is handled.
    requests: Collection[Request]
    #: Whether the site lets the coordinator see its own metrics.
    share: bool = False
    #: Whether the site insists that every sum holds every site on the roster.
    same_sites: bool = False

    def request(self, name: str) -> Request:
        """The request of this name, if the site has agreed to it."""
        for request in self.requests:
            if request.name == name:
                return request
        raise Refusal(f"The coordinator asked {name[:80]!r}, which is not part of the job that this site agreed to.")

    def divide(self, request: Request, response: Response, site: str) -> tuple[Response, Response]:
        """The fields for the secure sum, and this site's values of those that may be seen per site."""
        summed, per_site = {}, {}
        for name, value in response.items():
            field = request.fields[name]
            if field.simulated:
                continue
            if field.seen == "sum":
                summed[name] = value
            elif site in value and field.seen == "site":
                per_site[name] = _without_small_counts(value[site]) if field.unit == 1 else value[site]
            elif site in value and self.share and not _has_small_count(value[site]):
                per_site[name] = value[site]
        return summed, per_site

    def describe(self) -> Iterator[str]:
        """What will leave the site, in lines for whoever decides."""
        yield (
            "No row leaves this site. Counts and totals over its rows do, and most go into a secure sum, which shows "
            "the coordinator only the total of all sites. The full list follows, and docs/officer.md explains it."
        )
        noise = ", with noise" if self.job.private else ""
        headings = {
            "sum": f"Leaves only inside a secure sum over at least {self.job.min_sites} sites{noise}:",
            "site": f"Seen by the coordinator under this site's name, with a count under {SMALL_COUNT} rounded:",
            "shared": "Kept here (--share would show it to the coordinator):",
        }
        if self.job.private:
            del headings["shared"]
        elif self.share:
            headings["shared"] = (
                f"Seen under this site's name, unless it holds a count under {SMALL_COUNT} (you gave --share):"
            )
        sent = [field for request in self.requests for field in request.fields.values() if not field.simulated]
        for seen, heading in headings.items():
            if fields := [field for field in sent if field.seen == seen]:
                yield heading
                yield from dict.fromkeys(f"  - {field.about.rstrip('.')}" for field in fields)

    def warnings(self, min_count: int, rows: int | None, sites: int) -> Iterator[str]:
        """What is below the usual floors, given the job's `data.min_count`, this site's rows and the roster's size."""
        job = self.job
        if job.min_sites < _USUAL_SITES:
            yield (
                f"serve.min_sites is {job.min_sites}, below the usual floor of {_USUAL_SITES}. In a sum over two "
                "sites, each can work out the other's part."
            )
        if job.private:
            return
        if min_count < SMALL_COUNT:
            yield (
                f"data.min_count is {min_count}, below the usual floor of {SMALL_COUNT}. A value that so few rows "
                "hold, such as a rare diagnosis, is named to the coordinator and to whoever gets the results."
            )
        if rows is not None and rows < _USUAL_ROWS:
            yield (
                f"This site has {counted(rows, 'row')}, below the usual floor of {_USUAL_ROWS}. Its part of a "
                "sum says much about each person."
            )
        if sites > job.min_sites and not self.same_sites:
            yield (
                "If this site drops out or comes late, the sums with it less those without it give its exact counts, "
                "such as by group and label, also counts of 1. The policy rule same_sites prevents that."
            )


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
