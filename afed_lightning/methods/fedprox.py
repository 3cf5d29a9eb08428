"""FedProx: Li et al. 2020, "Federated Optimization in Heterogeneous Networks"."""

import torch

from afed_lightning.config.baselines import FedProxConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, Server
from afed_lightning.methods.penalties import penalised


class FedProx(Method[FedProxConfig]):
    """CE + μ/2·‖w − w_global‖²."""

    Settings = FedProxConfig

    def brief(self, server: Server) -> Tensors:
        return dict(server.nets.named_parameters())

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        distances = [(weight - briefing[name]).square().sum() for name, weight in nets.named_parameters()]
        label_loss = self.label_loss(nets.label_head(nets.extractor(batch.x)), batch)
        return penalised(label_loss, self.settings.mu, torch.stack(distances).sum() / 2)
