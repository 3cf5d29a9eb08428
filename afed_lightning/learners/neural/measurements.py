"""Declaring what a method may measure on the sites' rows, and the measurements that any run may make."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import torch
from annotated_types import Interval
from torch import Tensor

from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.arguments import Scope
from afed_lightning.federation.requests import Arguments, Field, Request, declare
from afed_lightning.learners.neural.margins import select
from afed_lightning.learners.neural.networks import Networks
from afed_lightning.learners.neural.protocol import UNIT, Bins, Scored
from afed_lightning.metrics.scores import BINS, score_bin

#: (networks, rows, **arguments) → a value for each row. A site sends only their sums by group and label.
Function = Callable[..., Mapping[str, Tensor | Bins]]


@dataclass(frozen=True)
class Measurement:
    """A function that is installed at the sites, with the requests that call it. `measurement` makes one."""

    function: Function
    summed: Request
    by_site: Request | None
    #: Whether the function gets all of a process's rows at once, and not piece by piece.
    whole: bool

    @property
    def requests(self) -> list[Request]:
        return [self.summed, *filter(None, [self.by_site])]


#: By the name of each of its requests.
MEASUREMENTS: dict[str, Measurement] = {}


def measurement(
    when: str, *, by_site: Literal["site", "shared"] | None = None, whole: bool = False, **fields: Field
) -> Callable[[Function], Measurement]:
    """A decorator that declares a function for `server.measure`, so that only its name and arguments travel.

    The function takes (networks, rows, **arguments), where the rows are `Scored`. It returns a value for each row,
    [rows, ...], under each field's name. The server gets their sums, [groups + 1, label, ...].

    Args:
        when: When it is requested, in words for a site's consent.
        by_site: Lets it also be requested site by site. See `Field.seen`.
        whole: Give the function all of a process's rows at once, and not piece by piece.
        fields: What it returns. A field of floats needs `unit=UNIT`. A field's `shape` is that of one row's value.
    """

    def register(function: Function) -> Measurement:
        shipped = function.__module__.startswith("afed_lightning.")
        # The prefix keeps a user's function from replacing a shipped request of the same name.
        name = function.__name__ if shipped else f"own_{function.__name__}"
        # A user's annotations were not written as a schema, so they are not held to be one.
        request = partial(declare, when=when, via="measure", takes=partial(function, None, None) if shipped else None)
        summed: dict[str, Any] = {
            key: field if field.shape is None else _by_cell(field) for key, field in fields.items()
        }
        by_name: dict[str, Any] = {key: replace(field, seen=by_site) for key, field in summed.items()}
        per_site = request(f"{name}_by_site", **by_name) if by_site else None
        declared = Measurement(function, request(name, **summed), per_site, whole)
        MEASUREMENTS.update({request.name: declared for request in declared.requests})
        return declared

    return register


def _by_cell(field: Field) -> Field:
    def shape(arguments: Arguments, scope: Scope) -> tuple[int | str, ...]:
        return "groups+1", "classes", *(field.shape(arguments, scope) if callable(field.shape) else field.shape or ())

    return replace(field, shape=shape)


@measurement("To set a threshold", histogram=Field("Rows by group, label and band of score", unit=UNIT, shape=(BINS,)))
def scores(nets: Networks, rows: Scored) -> dict[str, Bins]:
    logit = rows.logit if rows.classes == 2 else rows.logit.amax(-1)
    return {"histogram": Bins(score_bin(logit), BINS, rows.weight)}


@measurement("To set a threshold", counts=Field("Rows by group, label and decision", unit=UNIT, shape=("classes",)))
def above(nets: Networks, rows: Scored, threshold: Annotated[float, Interval(gt=0, lt=1)]) -> dict[str, Bins]:
    return {"counts": Bins(select(Decision(threshold), nets, rows.z, rows.logit).long(), rows.classes, rows.weight)}


@measurement(
    "Under `data.weight`",
    rows=Field("Rows by group and label", shape=()),
    weight=Field("Their summed weights", unit=UNIT, shape=()),
)
def row_weights(nets: Networks, rows: Scored) -> dict[str, Tensor]:
    return {"rows": torch.ones_like(rows.y), "weight": rows.weight}
