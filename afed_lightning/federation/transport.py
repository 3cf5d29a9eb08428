"""Everything that crosses between processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from lightning.fabric import Fabric

from afed_lightning.errors import TrainingError
from afed_lightning.models.networks import Tensors

T = TypeVar("T")


class Transport:
    """Collectives over Fabric's process group. With one process they cost nothing."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.rank, self.alone = fabric.global_rank, fabric.world_size == 1

    def total(self, tensors: Tensors) -> Tensors:
        """Sum over the processes, in one flat collective for each dtype.

        The sum is exact, and so does not depend on placement, because each entry is either an integer or is
        filled by one process while the rest hold zero.
        """
        if self.alone:
            return tensors
        summed = {}
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors.values()):
            names = [name for name, tensor in tensors.items() if tensor.dtype == dtype]
            flat = torch.cat([tensors[name].flatten().to(self.fabric.device) for name in names])
            with _contact():
                distributed.all_reduce(flat)
            for name, piece in zip(names, flat.split([tensors[name].numel() for name in names]), strict=True):
                summed[name] = piece.view(tensors[name].shape).to(tensors[name].device, copy=True)
        return {name: summed[name] for name in tensors}

    def gather(self, message: Any) -> list[Any]:
        """Every process's message, in rank order."""
        messages = [message] * self.fabric.world_size
        if not self.alone:
            with _contact():
                distributed.all_gather_object(messages, message)
        return messages

    def share(self, message: T) -> T:
        """Rank 0's message."""
        with _contact():
            return self.fabric.broadcast(message)


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise TrainingError(f"Another process ended, or was silent for longer than fabric.timeout: {cause}") from error
