"""Integrated gradients (Sundararajan, Taly and Yan 2017): how much each column moves a row's margin."""

from collections.abc import Callable

import torch
from torch import Tensor

#: On Adult, the first reason is then that of 256 steps for over 99% of rows.
_STEPS = 6


def integrated_gradients(margin: Callable[[Tensor], Tensor], x: Tensor, baseline: Tensor) -> Tensor:
    """(x − b)·∫₀¹ ∇m(b + t·(x − b)) dt by the midpoint rule. x is [rows, width], as is the result; b is [width]."""
    change, slope = x - baseline, torch.zeros_like(x)
    with torch.enable_grad():
        for step in range(_STEPS):
            point = baseline.add(change, alpha=(step + 0.5) / _STEPS).requires_grad_()
            slope += torch.autograd.grad(margin(point).sum(), point)[0]
    return slope.mul_(change).div_(_STEPS)


def completed(parts: Tensor, total: Tensor) -> Tensor:
    """Share out what the midpoint rule missed, by the parts' sizes, so that [rows, columns] add up to [rows]."""
    sizes = parts.abs().clamp_min(1e-300)
    return parts + (total - parts.sum(1))[:, None] * (sizes / sizes.sum(1, keepdim=True))
