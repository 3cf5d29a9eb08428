"""Counting at the sites what candidate rules would select. `fairness/multipliers.py` explains a rule's gains."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor

from afed_lightning.data.dataset import Split
from afed_lightning.fairness.constraints import Sample
from afed_lightning.federation.arguments import Array, BadRequest, Scope
from afed_lightning.federation.requests import Arguments, Field
from afed_lightning.learners.neural.folds import each_member, out_of_fold
from afed_lightning.learners.neural.margins import joint
from afed_lightning.learners.neural.measurements import measurement
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import UNIT, Scored, Server

_WHEN = "In post-processing"
#: More than the longest front has with the most `method.candidates`.
_MOST_RULES = 2048


class _Gains(Array):
    """[rules, sites or 1, groups, label], and with more than two classes the prediction."""

    def validate(self, value: Any, scope: Scope) -> None:
        classes = ["classes"] * (1 if scope["classes"] == 2 else 2)
        Array(float, None, None, "groups", *classes).validate(value, scope)
        if not value.size or len(value) > _MOST_RULES:
            raise ValueError(f"it must hold between 1 and {_MOST_RULES:,} rules")


Gains = Annotated[Tensor, _Gains(float)]
Members = Annotated[int, Interval(ge=1, le=10)]


def _each_rule(arguments: Arguments, scope: Scope) -> tuple[int, ...]:
    rules, sites = arguments["gains"].shape[:2]
    if sites > 1:
        # Gains that select at one site alone would make the sum that site's own count.
        raise BadRequest("Its rules differ by site, and their counts are summed over sites.")
    return (rules,) if scope["classes"] == 2 else (rules, scope["classes"] - 1)


@measurement(
    _WHEN,
    by_site="site",
    rows=Field("Rows by group and label", shape=()),
    unit_rows=Field("The summed sizes of their units", shape=()),
    weights=Field("Their summed weights", unit=UNIT, shape=()),
    squares=Field("Their summed squared weights", unit=UNIT, shape=()),
)
def sample_sizes(nets: Networks, rows: Scored) -> Tensors:
    weight = rows.weight.double()
    return {"rows": torch.ones_like(rows.y), "unit_rows": rows.unit_rows, "weights": weight, "squares": weight.square()}


@measurement(
    _WHEN,
    by_site="site",
    selected=Field("The rows that each candidate rule selects, by group and label", shape=_each_rule),
    rows=Field("Rows by group and label", shape=()),
)
def selected_by_rules(nets: Networks, rows: Scored, gains: Gains, members: Members = 1) -> Tensors:
    """Each row is scored by the member of the ensemble that did not train on it.

    Given the number of `members`, the counts come that many times over, and include how many more rows their mean
    selects than they do. Both have learnt the row alike, so that difference is not optimistic.
    """
    label, group = nets.label_head, nets.attribute_head
    unseen = joint(out_of_fold(label, rows.z, rows.fold), out_of_fold(group, rows.z, rows.fold, rows.site))
    selected = _selected(unseen, gains, rows)
    if members > 1:
        logits, by_label = each_member(label, rows.z), each_member(group, rows.z, rows.site)
        by_mean = _selected(joint(logits.mean(0), by_label.mean(0)), gains, rows)
        by_each = sum(_selected(joint(*member), gains, rows).int() for member in zip(logits, by_label, strict=True))
        selected = members * (selected.int() + by_mean) - by_each
    return {"selected": selected, "rows": torch.ones_like(rows.y)}


@measurement(
    _WHEN,
    by_site="site",
    selected=Field("The weight that each candidate rule selects, by group and label", unit=UNIT, shape=_each_rule),
    rows=Field("The rows' summed weights, by group and label", unit=UNIT, shape=()),
)
def weight_selected_by_rules(nets: Networks, rows: Scored, gains: Gains, members: Members = 1) -> Tensors:
    """The same under `data.weight`."""
    weight, counts = rows.weight.double(), selected_by_rules.function(nets, rows, gains, members)
    return {name: torch.einsum("r,r...->r...", weight, value.double()) for name, value in counts.items()}  # type: ignore[union-attr]


def _selected(q: Tensor, gains: Tensor, rows: Scored) -> Tensor:
    """ŷ = 1 where Σ q(a, y | x)·w(a, y) > 0, [rows, rules].

    With more than two classes ŷ is the k with the largest Σ q·w(a, y, k), and every class but the first is counted.
    """
    gains = (gains if rows.classes == 2 else gains.movedim(-1, 1).flatten(0, 1)).to(q).flatten(2)
    if gains.shape[1] == 1 or not len(q):
        expected = q @ gains[:, 0].T
    else:
        sites, sizes = rows.site.unique_consecutive(return_counts=True)
        by_site = zip(sites, q.split(sizes.tolist()), strict=True)
        expected = torch.cat([site_q @ gains[:, site].T for site, site_q in by_site])
    if rows.classes == 2:
        return expected > 0
    best = expected.unflatten(1, (-1, rows.classes)).argmax(-1, keepdim=True)
    return best == torch.arange(1, rows.classes, device=q.device)


def measure_sample(server: Server, splits: Sequence[Split], by_site: bool, weighted: bool) -> Sample:
    """The rows of these splits together, with a block for each site or one for all."""
    responses = [_with_blocks(server.measure(sample_sizes, split, by_site), by_site) for split in splits]
    rows, weights, squares = (np.sum([sums[name] for sums in responses], 0) for name in ("rows", "weights", "squares"))
    unit_size = max(responses[0]["unit_rows"].sum() / max(responses[0]["rows"].sum(), 1), 1)
    return Sample(rows, weights, squares, unit_size) if weighted else Sample(rows, unit_size=unit_size)


def count_selected(
    server: Server, gains: np.ndarray, split: Split, by_site: bool = False, members: int = 1, weighted: bool = False
) -> np.ndarray:
    """One exchange, for many rules. Returns [rules, sites or 1, groups + 1, label, prediction]."""
    request = weight_selected_by_rules if weighted else selected_by_rules
    response = _with_blocks(server.measure(request, split, by_site, gains=gains, members=members), by_site)
    selected, rows = response["selected"], response["rows"]
    selected = selected / members if weighted else (selected + members // 2) // members
    selected = np.moveaxis(selected.reshape(*rows.shape, len(gains), -1), -2, 0).clip(0, rows[..., None])
    return np.concatenate([(rows - selected.sum(-1))[..., None], selected], axis=-1)


def _with_blocks(response: Tensors, by_site: bool) -> dict[str, np.ndarray]:
    return {name: sums.numpy() if by_site else sums.numpy()[None] for name, sums in response.items()}
