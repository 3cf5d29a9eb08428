"""Declaring what a method may ask about the rows, and the measurements that every run makes."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.requests import Field, Request, declare
from afed_lightning.learners.neural.margins import select
from afed_lightning.learners.neural.networks import Networks
from afed_lightning.learners.neural.protocol import Bins, Scored
from afed_lightning.metrics.scores import BINS, likeliest, score_bin

#: (networks, rows, **arguments) → a value for each row. A site sends only their sums by group and label.
Function = Callable[..., Mapping[str, Tensor | Bins]]


@dataclass(frozen=True)
class Measurement:
    function: Function
    summed: Request
    by_site: Request | None
    #: Whether the function gets all of a process's rows at once, and not piece by piece.
    whole: bool

    @property
    def requests(self) -> list[Request]:
        return [self.summed, *filter(None, [self.by_site])]


#: By the name of each of its questions.
MEASUREMENTS: dict[str, Measurement] = {}


def measurement(
    when: str, *, by_site: Literal["site", "shared"] | None = None, whole: bool = False, **fields: Field
) -> Callable[[Function], Measurement]:
    """Declare a function as a question, so that only its name and arguments travel.

    A field of floats needs `unit=UNIT`. With `by_site` it can also be asked site by site; see `Field.seen`.
    """

    def register(function: Function) -> Measurement:
        # The prefix keeps a user's function from replacing a built-in question of the same name.
        name = function.__name__ if function.__module__.startswith("afed_lightning.") else f"own_{function.__name__}"
        apart = None
        if by_site:
            own = {key: replace(field, seen=by_site) for key, field in fields.items()}
            apart = declare(f"{name}_by_site", when, via="measure", **own)
        declared = Measurement(function, declare(name, when, via="measure", **fields), apart, whole)
        MEASUREMENTS.update({request.name: declared for request in declared.requests})
        return declared

    return register


@measurement("At the end", by_site="shared", counts=Field("Rows by group, label and prediction"))
def predictions(nets: Networks, rows: Scored, decision: dict[str, Any]) -> dict[str, Bins]:
    return {"counts": Bins(select(Decision(**decision), nets, rows.z, rows.logit, rows.site).long(), rows.classes)}


@measurement("At the end", histogram=Field("Rows by group, label and band of score"))
def scores(nets: Networks, rows: Scored) -> dict[str, Bins]:
    if rows.classes == 2:
        return {"histogram": Bins(score_bin(rows.logit), BINS)}
    best, odds = (torch.as_tensor(own, device=rows.y.device) for own in likeliest(rows.logit.double().cpu().numpy()))
    return {"histogram": Bins((best == rows.y) * BINS + score_bin(odds), 2 * BINS)}


@measurement("At the end", rows=Field("Rows by group and label"), unit_rows=Field("The summed sizes of their units"))
def units(nets: Networks, rows: Scored) -> dict[str, Tensor]:
    return {"rows": rows.y.new_ones(len(rows.y)), "unit_rows": rows.unit_rows}


@measurement("At the end", counts=Field("Rows by group, label, the rule's prediction and the plain threshold's"))
def changes(nets: Networks, rows: Scored, decision: dict[str, Any]) -> dict[str, Bins]:
    rule = Decision(**decision)
    ruled, plain = (select(own, nets, rows.z, rows.logit, rows.site) for own in (rule, Decision(rule.threshold)))
    return {"counts": Bins(rows.classes * ruled + plain, rows.classes**2)}


def in_force(decision: Decision) -> dict[str, Any]:
    """The argument of `predictions`: the decision without the rest of its front."""
    return asdict(replace(decision, front=[decision.point] if decision.front else [], notes=[]))
