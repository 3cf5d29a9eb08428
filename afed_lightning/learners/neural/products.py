"""Faster matrix products on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

#: A call to oneDNN costs about 20 µs, which products over fewer rows do not win back.
_FEWEST_ROWS = 512


@contextmanager
def quick_products(rows: int) -> Iterator[None]:
    """Use oneDNN for products over this many rows, where that is faster than MKL, torch's default."""
    with _onednn(rows >= _FEWEST_ROWS and _onednn_suits()):
        yield


@contextmanager
def _onednn(wanted: bool) -> Iterator[None]:
    """torch hands float32 products to oneDNN only once they are allowed to be rounded to bfloat16."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    matmul.fp32_precision = "bf16" if wanted else before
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
    with _onednn(True), torch.autocast("cpu", enabled=False):
        return torch.equal(fine @ torch.eye(256).to(fine), fine)
