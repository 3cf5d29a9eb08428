"""Running networks on other weights, as `torch.func.functional_call` does.

That call looks up every weight's module anew, which takes a tenth of a small step. This finds them once, and so is
the one place that uses a module's private tables.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from afed_lightning.learners.neural.networks import Tensors


class WeightSlots:
    def __init__(self, nets: nn.Module) -> None:
        self._slots: dict[str, tuple[dict[str, Any], str]] = {
            f"{path}.{name}": (table, name)
            for path, module in nets.named_modules(remove_duplicate=False)
            for table in (module._parameters, module._buffers)
            for name in table
        }

    @contextmanager
    def holding(self, weights: Tensors) -> Iterator[None]:
        slots = [self._slots[name] for name in weights]
        own = [table[name] for table, name in slots]
        try:
            for (table, name), weight in zip(slots, weights.values(), strict=True):
                table[name] = weight
            yield
        finally:
            for (table, name), weight in zip(slots, own, strict=True):
                table[name] = weight
