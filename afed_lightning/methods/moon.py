"""MOON: Li, He and Song 2021, "Model-Contrastive Federated Learning". It treats skew, not fairness."""

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cosine_similarity, softplus

from afed_lightning.config import Config
from afed_lightning.config.baselines import MoonConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, Server
from afed_lightning.methods.penalties import penalised


def contrastive_loss(local: Tensor, shared: Tensor, previous: Tensor, temperature: float) -> Tensor:
    """CE([cos(z, z_global), cos(z, z_previous)] / τ, first), [rows]."""
    return softplus((cosine_similarity(local, previous, -1) - cosine_similarity(local, shared, -1)) / temperature)


class Moon(Method[MoonConfig]):
    """CE + μ·contrastive loss. The projection head is in the label head, so no network is added."""

    Settings = MoonConfig

    @classmethod
    def needs_latent(cls, config: Config) -> bool:
        return True

    def brief(self, server: Server) -> Tensors:
        return dict(server.weights)

    def remember(self, weights: Tensors) -> Tensors:
        return weights

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        previous = {name: state[name] for name in briefing}
        anchors = [_anchor(nets, weights, batch.x) for weights in (briefing, previous)]
        local = _project(nets, batch.x)
        contrast = contrastive_loss(local, anchors[0], anchors[1], self.settings.temperature)
        label_loss = self.label_loss(nets.label_head.from_projection(local), batch)
        return penalised(label_loss, self.settings.mu, batch.mean(contrast))


def _project(nets: Networks, x: Tensor) -> Tensor:
    return nets.label_head.project(nets.label_head.hidden(nets.extractor(x)))


@torch.no_grad()
def _anchor(nets: Networks, weights: Tensors, x: Tensor) -> Tensor:
    """The projection under other weights, in evaluation mode so that their BatchNorm statistics stay as they are."""
    nets.eval()
    try:
        return functional_call(nets, weights, (_project, x))
    finally:
        nets.train()
