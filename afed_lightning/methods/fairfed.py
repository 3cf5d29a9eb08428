"""FairFed: Ezzeldin et al. 2023, "FairFed: Enabling Group Fairness in Federated Learning"."""

import torch
from torch import Tensor

from afed_lightning.config.methods import FairFedConfig
from afed_lightning.federation.requests import Field
from afed_lightning.learners.neural.measurements import measurement
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import UNIT, Batch, Bins, Scored, Server
from afed_lightning.methods.central import FairMixup
from afed_lightning.methods.penalties import Threshold
from afed_lightning.metrics.rates import CONDITIONS


@measurement(
    "Each round", by_site="site", counts=Field("Training rows by group, label and prediction", unit=UNIT, shape=(2,))
)
def local_counts(nets: Networks, rows: Scored, threshold: Threshold) -> dict[str, Bins]:
    return {"counts": Bins((rows.logit.sigmoid() > threshold).long(), 2, rows.weight)}


def distances(counts: Tensor, labels: Tensor) -> Tensor:
    """Δₖ = |F − Fₖ| for the signed gap F, or the difference in accuracy where Fₖ is undefined.

    `counts` is [sites, groups + 1, label, prediction], and `labels` [label] marks those that the gap is over.
    """

    def signed_gap(counts: Tensor) -> Tensor:
        rates = (counts[..., 1] @ labels) / (counts.sum(-1) @ labels)
        return rates[..., 0] - rates[..., 1]

    def accuracy(counts: Tensor) -> Tensor:
        return counts.diagonal(dim1=-2, dim2=-1).sum((-2, -1)) / counts.sum((-3, -2, -1))

    by_gap = (signed_gap(counts) - signed_gap(counts.sum(0))).abs()
    return by_gap.where(by_gap.isfinite(), (accuracy(counts) - accuracy(counts.sum(0))).abs())


def next_weights(weights: Tensor, distances: Tensor, beta: float) -> Tensor:
    """ω̄ₖ ← max(0, ω̄ₖ − β·(Δₖ − mean Δ)). A site with no rows has no Δ, and stays as it is."""
    return (weights - beta * (distances - distances.nanmean()).nan_to_num()).clamp(min=0)


def reweighting(counts: Tensor) -> Tensor:
    """Kamiran and Calders: P(a)·P(y) / P(a, y), [groups + 1, label]. Rows with no group weigh 1."""
    known = counts[:-1]
    weights = known.sum(1, keepdim=True) * known.sum(0, keepdim=True) / (known.sum() * known).clamp(min=1)
    return torch.cat([weights, torch.ones_like(counts[-1:])])


class FairFed(FairMixup[FairFedConfig]):
    """Clients debias on their own rows; the server favours those whose gap is close to the global one.

    A weight may fall to 0. At real sites it counts as a tenth of the site's size, or the sum could be one site's own.
    """

    Settings = FairFedConfig
    measures = (local_counts,)

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        if self.settings.debias == "mixup":
            return super().loss(nets, batch, briefing, state)
        weight = reweighting(state["counts"])[batch.a, batch.y] if self.settings.debias == "reweight" else None
        loss = self.label_loss(nets.label_head(nets.extractor(batch.x)), batch, weight)
        return {"loss": loss, "label_loss": loss}

    def brief(self, server: Server) -> Tensors:
        """Step the aggregation weights ω̄, which start at nₖ/n. The clients are told nothing."""
        counts = server.measure(local_counts, by_site=True, threshold=self.config.decision.threshold)["counts"].double()
        labels = counts.new_tensor(CONDITIONS[self.settings.fairness][0])
        weights = self.state.get("weights", self.sizes / self.sizes.sum())
        self.state["weights"] = next_weights(weights, distances(counts, labels), self.settings.beta)
        return {}

    def weigh(self, sites: list[int]) -> Tensor:
        """ω̄, or the sites' sizes if all of the round's are 0."""
        weights = self.state["weights"][sites]
        return weights if weights.any() else self.sizes[sites]
