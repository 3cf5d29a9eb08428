"""Optimizer steps on plain tensors, for one model or a stack of them. They match `torch.optim`'s defaults."""

import torch
from torch import Tensor

from afed_lightning.models.networks import Tensors

#: What each optimizer keeps for a weight, under `torch.optim`'s names.
MOMENTS = {"sgd": (), "adam": ("step", "exp_avg", "exp_avg_sq"), "rmsprop": ("step", "square_avg")}

_BETAS, _SMOOTHING, _EPS = (0.9, 0.999), 0.99, 1e-8


def fresh_moments(optimizer: str, weights: Tensors) -> Tensors:
    """Zeros under `weight/moment`."""
    return {
        f"{name}/{moment}": weight.new_zeros((), dtype=torch.float32) if moment == "step" else torch.zeros_like(weight)
        for name, weight in weights.items()
        for moment in MOMENTS[optimizer]
    }


@torch.no_grad()
def step(optimizer: str, weights: Tensors, gradients: Tensors, moments: Tensors, lr: float) -> None:
    """Update, in place, the weights that have a gradient and their moments."""
    for name, gradient in gradients.items():
        state = [moments[f"{name}/{moment}"] for moment in MOMENTS[optimizer]]
        if optimizer == "sgd":
            weights[name].add_(gradient, alpha=-lr)
        elif optimizer == "adam":
            _adam(weights[name], gradient, lr, *state)
        else:
            _rmsprop(weights[name], gradient, lr, *state)


def _adam(weight: Tensor, gradient: Tensor, lr: float, steps: Tensor, mean: Tensor, square: Tensor) -> None:
    mean.lerp_(gradient, 1 - _BETAS[0])
    square.mul_(_BETAS[1]).addcmul_(gradient, gradient, value=1 - _BETAS[1])
    # Stacked clients have taken different numbers of steps, so the bias corrections are tensors.
    taken = steps.add_(1).double().view(*steps.shape, *[1] * (weight.dim() - steps.dim()))
    first, second = 1 - _BETAS[0] ** taken, 1 - _BETAS[1] ** taken
    scale = square.sqrt().mul_((first / second.sqrt()).to(weight.dtype)).add_((first * _EPS).to(weight.dtype))
    weight.addcdiv_(mean, scale, value=-lr)


def _rmsprop(weight: Tensor, gradient: Tensor, lr: float, steps: Tensor, square: Tensor) -> None:
    steps.add_(1)
    square.mul_(_SMOOTHING).addcmul_(gradient, gradient, value=1 - _SMOOTHING)
    weight.addcdiv_(gradient, square.sqrt().add_(_EPS), value=-lr)
