"""`torch.optim`'s optimizers, with their moments held as plain named tensors, which a checkpoint can save."""

from collections.abc import Callable
from functools import partial

import torch
from torch.optim import SGD, Adam, Optimizer, RMSprop

from afed_lightning.learners.neural.networks import Tensors

OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "adam": partial(Adam, fused=True),
    "sgd": SGD,
    "momentum": partial(SGD, momentum=0.9, fused=True),
    "rmsprop": RMSprop,
}
#: What each optimizer keeps for a weight, under `torch.optim`'s names.
MOMENTS = {
    "adam": ("step", "exp_avg", "exp_avg_sq"),
    "sgd": (),
    "momentum": ("step", "momentum_buffer"),
    "rmsprop": ("step", "square_avg"),
}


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
