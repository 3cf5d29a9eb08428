"""Moving the combined model by the sites' mean change."""

import torch

from afed_lightning.config import ServerConfig
from afed_lightning.learners.neural.networks import Networks, Tensors, part
from afed_lightning.learners.neural.optimizers import attach, fresh_moments


def weight_decay_for(rows: int) -> float:
    """A small table is soon learnt by heart. The curve follows what did well at 300, 3,700 and 26,000 rows."""
    return round(min(0.1 * max(25_000 / rows, 1) ** 0.75, 3.0), 2)


class ServerOptimizer:
    """Adds the change, which is FedAvg, or takes an AdamW step along it (Reddi et al. 2021).

    AdamW moves the parameters of `networks`. Buffers and the GAN are always averaged.
    """

    def __init__(self, nets: Networks, networks: list[str], settings: ServerConfig, rows: int) -> None:
        self._weights, self._lr = nets.state_dict(), settings.lr
        parameters = {name: self._weights[name] for name, weight in nets.named_parameters() if weight.requires_grad}
        self._optimized = part(parameters, *networks) if settings.optimizer == "adam" else {}
        self.moments = fresh_moments("adam", self._optimized)
        if self._optimized:
            decay = weight_decay_for(rows) if settings.weight_decay is None else settings.weight_decay
            self._adam = torch.optim.AdamW(self._optimized.values(), weight_decay=decay, fused=True)
            attach(self._adam, self._optimized, self.moments)

    def step(self, changes: Tensors, decay: float) -> None:
        for name, change in changes.items():
            weight = self._weights[name]
            if name in self._optimized:
                weight.grad = torch.empty_like(weight).copy_(change).neg_()
            else:
                weight.add_((change if weight.is_floating_point() else change.round()).to(weight))
        if self._optimized:
            self._adam.param_groups[0]["lr"] = self._lr * decay
            self._adam.step()
