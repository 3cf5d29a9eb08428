"""Asking the sites what some decision rules would select. A rule is its gains w(a, y); see `models/decision.py`."""

import numpy as np
import torch
from torch import Tensor

from afed_lightning.data.dataset import Split
from afed_lightning.federation.requests import Field
from afed_lightning.learners.neural.folds import each_member, out_of_fold
from afed_lightning.learners.neural.margins import joint
from afed_lightning.learners.neural.measurements import measurement
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import Scored, Server


@measurement(
    "In the search for the rule",
    by_site="site",
    selected=Field("The rows that each candidate rule selects, by group and label"),
    rows=Field("Rows by group and label"),
)
def selected_by_rules(nets: Networks, rows: Scored, gains: Tensor, members: int = 1) -> Tensors:
    """Each row is scored by the member that did not train on it.

    Given the number of `members`, the counts come that many times over, and include how many more rows their mean
    selects than they do. Both have learnt the row alike, so that difference is not flattered.
    """
    label, group = nets.label_head, nets.attribute_head
    unseen = joint(out_of_fold(label, rows.z, rows.fold), out_of_fold(group, rows.z, rows.fold, rows.site))
    selected = _selected(unseen, gains, rows)
    if members > 1:
        logits, by_label = each_member(label, rows.z), each_member(group, rows.z, rows.site)
        together = _selected(joint(logits.mean(0), by_label.mean(0)), gains, rows)
        apart = sum(_selected(joint(*own), gains, rows).int() for own in zip(logits, by_label, strict=True))
        selected = members * (selected.int() + together) - apart
    return {"selected": selected, "rows": torch.ones_like(rows.y)}


def _selected(q: Tensor, gains: Tensor, rows: Scored) -> Tensor:
    """ŷ = 1 where Σ q(a, y | x)·w(a, y) > 0. `gains` is [rules, sites, groups, label], or has one site for all.

    With more than two classes ŷ is the k with the largest Σ q·w(a, y, k), and every class but the first is counted.
    """
    gains = (gains if rows.classes == 2 else gains.movedim(-1, 1).flatten(0, 1)).to(q).flatten(2)
    if gains.shape[1] == 1 or not len(q):
        expected = q @ gains[:, 0].T
    else:
        sites, sizes = rows.site.unique_consecutive(return_counts=True)
        expected = torch.cat([own @ gains[:, site].T for site, own in zip(sites, q.split(sizes.tolist()), strict=True)])
    if rows.classes == 2:
        return expected > 0
    best = expected.unflatten(1, (-1, rows.classes)).argmax(-1, keepdim=True)
    return best == torch.arange(1, rows.classes, device=q.device)


def count_selected(
    server: Server, gains: np.ndarray, split: Split, by_site: bool = False, members: int = 1
) -> np.ndarray:
    """One exchange, for many rules. Returns [rules, sites or 1, groups + 1, label, prediction]."""
    response = server.measure(selected_by_rules, split, by_site, gains=gains, members=members)
    selected, rows = (
        response[name].numpy() if by_site else response[name].numpy()[None] for name in ("selected", "rows")
    )
    selected = np.moveaxis(((selected + members // 2) // members).reshape(*rows.shape, len(gains), -1), -2, 0)
    selected = selected.clip(0, rows[..., None])
    return np.concatenate([(rows - selected.sum(-1))[..., None], selected], axis=-1)
