"""FedProx: Li et al. 2020, "Federated Optimization in Heterogeneous Networks"."""

import torch

from afed_lightning.config.baselines import FedProxConfig
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, Server
from afed_lightning.methods.penalties import penalised


class FedProx(Method[FedProxConfig]):
    """CE + μ/2·‖w − w_global‖², over the weights that the sites share."""

    Settings = FedProxConfig

    def brief(self, server: Server) -> Tensors:
        return {name: weight for name, weight in server.nets.named_parameters() if name in server.weights}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        distances = [(w - briefing[name]).square().sum() for name, w in nets.named_parameters() if name in briefing]
        label_loss = self.label_loss(nets.label_head(nets.extractor(batch.x)), batch)
        return penalised(label_loss, self.settings.mu, torch.stack(distances or [0 * label_loss]).sum() / 2)
