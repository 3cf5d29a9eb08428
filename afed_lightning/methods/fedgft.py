"""FedGFT: Wang, Payani, Lee and Kompella 2023, "Mitigating Group Bias in Federated Learning"."""

import torch
from torch import Tensor

from afed_lightning.config.methods import FedGFTConfig
from afed_lightning.federation.requests import Field
from afed_lightning.learners.neural.measurements import measurement
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import UNIT, Batch, Scored, Server
from afed_lightning.methods.penalties import or_one, penalised
from afed_lightning.metrics.rates import CONDITIONS


@measurement("Each round", score=Field("The training rows' summed scores, by group and label", unit=UNIT, shape=()))
def summed_scores(nets: Networks, rows: Scored) -> Tensors:
    return {"score": rows.weight * rows.logit.sigmoid()}


def coefficients(scores: Tensor, counts: Tensor, conditions: Tensor) -> Tensor:
    """c[a, y] such that the mean of c·f over a client's rows is Σ F·Fₖ, over each pair of groups and condition.

    F is the pair's signed global gap, and Fₖ the client's share of it, with the global group sizes as
    denominators: F = Σ (nₖ/n)·Fₖ. `scores` and `counts` are sums by [groups + 1, label].
    """
    rows = conditions @ counts[:-1].T
    rates = conditions @ scores[:-1].T / rows
    gaps = (rates.unsqueeze(-1) - rates.unsqueeze(-2)).nan_to_num()
    by_group = (gaps.sum(-1) * counts.sum() / or_one(rows)).T @ conditions
    return torch.cat([by_group, torch.zeros_like(counts[-1:])])


class FedGFT(Method[FedGFTConfig]):
    """CE + λ·F·Fₖ, whose gradients add up over the clients to that of λ·F²/2."""

    Settings = FedGFTConfig
    measures = (summed_scores,)

    def brief(self, server: Server) -> Tensors:
        """The `coefficients` of the global gap, [groups + 1, label]."""
        scores = server.measure(summed_scores)["score"]
        conditions = scores.new_tensor(CONDITIONS[self.settings.fairness])
        return {"coefficients": coefficients(scores, self.weighted_counts.sum(0), conditions)}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        logit = nets.label_head(nets.extractor(batch.x))
        share = batch.mean(briefing["coefficients"][batch.a, batch.y] * logit.sigmoid())
        return penalised(self.label_loss(logit, batch), self.settings.lam, share)
