"""An ensemble that looks like one model. Each member is trained without one fold of the rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from afed_lightning.learners.neural.networks import Networks


class Extractors(nn.ModuleList):
    """x → the members' latents side by side, [rows, members × latent]."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([extractor(x) for extractor in self], dim=-1)


class Heads(nn.ModuleList):
    """Those latents → the mean of the members' logits."""

    def forward(self, z: Tensor, *site: Tensor | None) -> Tensor:
        return each_member(self, z, *site).mean(0)


def ensemble(members: Sequence[Networks]) -> Networks:
    """A lone member stays as it is."""
    if len(members) == 1:
        return members[0]
    by_name = {name: [getattr(member, name) for member in members] for name, _ in members[0].named_children()}
    return Networks(**{name: (Extractors if name == "extractor" else Heads)(nets) for name, nets in by_name.items()})


def members(network: nn.Module) -> list[nn.Module]:
    """The networks that an ensemble's extractor or head is made of, or a plain one alone."""
    return list(network) if isinstance(network, Extractors | Heads) else [network]


def each_member(head: nn.Module, z: Tensor, *site: Tensor | None) -> Tensor:
    """The logits of every member, [members, rows, ...]."""
    heads = members(head)
    return torch.stack([net(latent, *site) for net, latent in zip(heads, z.chunk(len(heads), -1), strict=True)])


def out_of_fold(head: nn.Module, z: Tensor, fold: Tensor, *site: Tensor) -> Tensor:
    """Each row's logits from the member that did not train on it. Rows that are in no fold get the mean."""
    heads = members(head)
    if len(heads) == 1 or not (fold >= 0).any():
        return head(z, *site)
    order = fold.argsort(stable=True)
    latents = z.unflatten(-1, (len(heads), -1))
    logits = [
        net(latents[rows, number], *(column[rows] for column in site))
        for number, (net, rows) in enumerate(zip(heads, order.split(fold.bincount().tolist()), strict=False))
    ]
    return torch.cat(logits)[order.argsort()]
