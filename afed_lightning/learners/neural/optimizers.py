"""The clients' and the server's optimizers, with their moments held as named tensors, which a checkpoint can save."""

from collections.abc import Callable
from functools import partial

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from afed_lightning.config import ServerConfig
from afed_lightning.learners.neural.networks import Networks, Tensors, part

OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "adam": partial(Adam, fused=True),
    "sgd": SGD,
    "momentum": partial(SGD, momentum=0.9, fused=True),
    "rmsprop": RMSprop,
}
#: What each kind of optimizer keeps for a weight, under `torch.optim`'s names.
MOMENTS = {
    "adam": ("step", "exp_avg", "exp_avg_sq"),
    "sgd": (),
    "momentum": ("step", "momentum_buffer"),
    "rmsprop": ("step", "square_avg"),
}


def kind_of(optimizer: Optimizer) -> str:
    """Its key in `MOMENTS`. An optimizer with other moments counts as `sgd`, and so begins each round anew."""
    uses = optimizer.defaults.get
    if isinstance(optimizer, Adam) and not uses("amsgrad"):
        return "adam"
    if isinstance(optimizer, RMSprop) and not (uses("momentum") or uses("centered")):
        return "rmsprop"
    return "momentum" if isinstance(optimizer, SGD) and uses("momentum") else "sgd"


def fresh_moments(optimizer: str, weights: Tensors) -> Tensors:
    """Zeros under `weight/moment`."""
    return {
        f"{name}/{moment}": weight.new_zeros((), dtype=torch.float32) if moment == "step" else torch.zeros_like(weight)
        for name, weight in weights.items()
        for moment in MOMENTS[optimizer]
    }


def lift_squares(moments: Tensors) -> None:
    """Keep RMSprop's mean squares above 0, whose root takes MKL ten times as long. The step's ε hides the change."""
    for name, moment in moments.items():
        if name.endswith("/square_avg"):
            moment.clamp_(min=1e-34)


def attach(optimizer: Optimizer, weights: Tensors, moments: Tensors) -> None:
    """Have the optimizer keep its state for these weights in `moments`."""
    for key, value in moments.items():
        name, _, moment = key.partition("/")
        if name in weights:
            optimizer.state[weights[name]][moment] = value


def weight_decay_for(rows: int) -> float:
    """A small table is soon learnt by heart. The curve follows what did well at 300, 3,700 and 26,000 rows."""
    return round(min(0.1 * max(25_000 / rows, 1) ** 0.75, 3.0), 2)


class ServerOptimizer:
    """Adds the clients' mean change, which is FedAvg, or takes an AdamW step along it (Reddi et al. 2021).

    AdamW moves the parameters of `networks`. Buffers and the GAN are always averaged.
    """

    def __init__(self, nets: Networks, networks: list[str], settings: ServerConfig, rows: int) -> None:
        self._weights, self._lr = nets.state_dict(), settings.lr
        parameters = {name: self._weights[name] for name, weight in nets.named_parameters() if weight.requires_grad}
        self._optimized = part(parameters, *networks) if settings.optimizer == "adam" else {}
        # A weight that layers share has several names, and must move only once.
        tied = dict(nets.named_parameters(remove_duplicate=False))
        self._repeats = tied.keys() - dict(nets.named_parameters()).keys()
        self.moments = fresh_moments("adam", self._optimized)
        if self._optimized:
            decay = weight_decay_for(rows) if settings.weight_decay is None else settings.weight_decay
            self._adam = AdamW(self._optimized.values(), weight_decay=decay, fused=True)
            attach(self._adam, self._optimized, self.moments)

    def step(self, changes: Tensors, decay: float) -> None:
        for name, change in changes.items():
            weight = self._weights[name]
            if name in self._optimized:
                weight.grad = torch.empty_like(weight).copy_(change).neg_()
            elif name not in self._repeats:
                weight.add_((change if weight.is_floating_point() else change.round()).to(weight))
        if self._optimized:
            self._adam.param_groups[0]["lr"] = self._lr * decay
            self._adam.step()
            self._adam.zero_grad()
