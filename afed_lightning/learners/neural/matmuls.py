"""Two ways to a faster matmul on the CPU: oneDNN where it beats MKL, and a first layer that skips one-hot zeros."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from afed_lightning.learners.neural.networks import Linear

#: A call to oneDNN costs about 20 µs, which a matmul over fewer rows does not win back.
_ONEDNN_ROWS = 512
_SPARSE_ROWS, _MOST_FILLED = 1024, 0.2


def fast_matmuls(rows: int) -> AbstractContextManager[None]:
    """Use oneDNN for matmuls over this many rows, where that is faster than MKL, torch's default."""
    return _onednn() if rows >= _ONEDNN_ROWS and _onednn_suits() else nullcontext()


@contextmanager
def _onednn() -> Iterator[None]:
    """torch hands float32 matmuls to oneDNN only once they are allowed to be rounded to bfloat16."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _onednn_suits() -> bool:
    """It is twice as fast on AMD's processors, and slower on Intel's. A probe checks that it rounds nothing."""
    if not torch.cpu.get_capabilities().get("cpu_name", "").startswith("AMD"):
        return False
    fine = torch.full((256, 256), 1 + 2**-16, device="cpu", dtype=torch.float32)
    with _onednn(), torch.autocast("cpu", enabled=False):
        return torch.equal(fine @ torch.eye(256).to(fine), fine)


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
    """Attach the non-zeros of x and of its transpose, if that will be faster. x stays an ordinary tensor.

    Listing them costs more than one dense matmul, so it pays only for a batch that is used again and again.
    """
    suits = x.is_cpu and x.dtype == torch.float32 and len(x) >= _SPARSE_ROWS
    if suits and x.count_nonzero() <= _MOST_FILLED * x.numel():
        with_bias = torch.cat([x, x.new_ones(len(x), 1)], dim=1)
        vars(x)["nonzeros"] = _Sparse.of(with_bias), _Sparse.of(with_bias.T)
    return x


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, x: _Sparse, transposed: _Sparse) -> Tensor:
        ctx.transposed = transposed
        return x.times(torch.cat([weight.T, bias[None]]).detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        both = ctx.transposed.times(gradient.contiguous())
        return both[:-1].T, both[-1], None, None


class InputLayer(Linear):
    """A linear layer that uses the non-zeros which `with_nonzeros` attached to its input."""

    def forward(self, x: Tensor) -> Tensor:
        if nonzeros := getattr(x, "nonzeros", None):
            return _SparseMatmul.apply(self.weight, self.bias, *nonzeros)
        return super().forward(x)
