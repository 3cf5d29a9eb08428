"""FedFB: Zeng, Chen and Lee 2021, "Improving Fairness via Federated Learning". The AFed paper's FairFB."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

from afed_lightning.config.methods import FedFBConfig
from afed_lightning.federation.requests import Field
from afed_lightning.learners.neural.measurements import measurement
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import UNIT, Batch, RoundResults, Scored, Server
from afed_lightning.methods.penalties import Threshold


@measurement("Each round", loss=Field("The training rows' summed losses, by group and label", unit=UNIT, shape=()))
def cell_losses(
    nets: Networks, rows: Scored, kind: Literal["zero_one", "cross_entropy"], threshold: Threshold
) -> Tensors:
    if kind == "zero_one":
        return {"loss": rows.weight * ((rows.logit.sigmoid() > threshold) != rows.y)}
    return {"loss": rows.weight * softplus(rows.logit * (1 - 2 * rows.y))}


def disparities(losses: Tensor, counts: Tensor) -> Tensor:
    """F_a = L₀ₐ − L₁ₐ − n₀ₐ/nₐ, minus the same for group 0. Both inputs are sums by [group, label].

    Under 0/1 loss this is P(ŷ = 1 | a) − P(ŷ = 1 | 0).
    """
    level = (losses[:, 0] - losses[:, 1] - counts[:, 0]) / counts.sum(1)
    return (level - level[0]).nan_to_num()


def next_weights(negative: Tensor, disparities: Tensor, shares: Tensor, step: float) -> Tensor:
    """λ₀ₐ ← clip(λ₀ₐ + step·μₐ, 0, 2nₐ/n), with μₐ = F_a and μ₀ = −ΣF_a."""
    direction = torch.cat([-disparities.sum(0, keepdim=True), disparities[1:]])
    return (negative + step * direction).clamp(min=0).minimum(2 * shares)


class FedFB(Method[FedFBConfig]):
    """A row weighs λ_ya / nₐ, and the server moves λ towards the cells that close the gap."""

    Settings = FedFBConfig
    measures = (cell_losses,)

    @property
    def shares(self) -> Tensor:
        """nₐ/n, [groups]."""
        rows = self.weighted_counts.sum((0, 2))[:-1]
        return rows / rows.sum()

    def brief(self, server: Server) -> Tensors:
        """Each row's weight n·λ_ya / nₐ, by [groups + 1, label]. It starts at 1, where rows with no group stay."""
        negative = (self.state.setdefault("negative", self.shares) / self.shares).nan_to_num(1.0)
        negative = torch.cat([negative, negative.new_ones(1)])
        return {"weights": torch.stack([negative, 2 - negative], dim=1)}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        logit = nets.label_head(nets.extractor(batch.x))
        loss = self.label_loss(logit, batch, briefing["weights"][batch.a, batch.y])
        return {"loss": loss, "label_loss": loss}

    def update(self, server: Server, results: RoundResults) -> dict[str, float]:
        """Step λ₀ₐ by α/√round. λ₁ₐ is 2nₐ/n − λ₀ₐ."""
        losses = server.measure(cell_losses, kind=self.settings.cell_loss, threshold=self.config.decision.threshold)
        gaps = disparities(losses["loss"][:-1], self.weighted_counts.sum(0)[:-1])
        step = self.settings.step / math.sqrt(server.round + 1)
        self.state["negative"] = next_weights(self.state["negative"], gaps, self.shares, step)
        return {}
