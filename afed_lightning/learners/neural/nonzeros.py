"""A first layer that does not multiply one-hot zeros.

Listing a batch's non-zeros costs more than one dense product, so it pays only for a batch that is used again and
again: a whole site. Such a batch stays an ordinary tensor, and carries its list as an attribute.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from afed_lightning.learners.neural.networks import Linear

_FEWEST_ROWS, _MOST_FILLED = 1024, 0.2


class _Sparse(NamedTuple):
    """A matrix in compressed rows."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, dense: Tensor) -> Self:
        rows, columns = dense.nonzero(as_tuple=True)
        return cls(columns.int(), torch.searchsorted(rows, torch.arange(len(dense))).int(), dense[rows, columns])

    def times(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(self.columns, dense, self.starts, mode="sum", per_sample_weights=self.values)


def with_nonzeros(x: Tensor) -> Tensor:
    """Attach the non-zeros of x and of its transpose, if that will be faster."""
    suits = x.is_cpu and x.dtype == torch.float32 and len(x) >= _FEWEST_ROWS
    if suits and x.count_nonzero() <= _MOST_FILLED * x.numel():
        with_bias = torch.cat([x, x.new_ones(len(x), 1)], dim=1)
        vars(x)["nonzeros"] = _Sparse.of(with_bias), _Sparse.of(with_bias.T)
    return x


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, x: _Sparse, transposed: _Sparse) -> Tensor:
        ctx.transposed = transposed
        return x.times(torch.cat([weight.T, bias[None]]).detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        both = ctx.transposed.times(gradient.contiguous())
        return both[:-1].T, both[-1], None, None


class InputLayer(Linear):
    def forward(self, x: Tensor) -> Tensor:
        if nonzeros := getattr(x, "nonzeros", None):
            return _Product.apply(self.weight, self.bias, *nonzeros)
        return super().forward(x)
