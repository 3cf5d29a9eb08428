"""How a stack of several sites' tensors lies in memory. Work that crosses the layout takes twice as long."""

import torch
from torch import Tensor


def working_copy(stack: Tensor) -> Tensor:
    """Matrices are stored transposed, which is how their gradients arrive."""
    if stack.dim() == 3 and stack.shape[1] > 1:
        return stack.mT.clone(memory_format=torch.contiguous_format).mT
    return stack.clone(memory_format=torch.contiguous_format)


def is_transposed(stack: Tensor) -> bool:
    return stack.dim() == 3 and not stack.is_contiguous()


def select(stack: Tensor, slots: Tensor) -> Tensor:
    """A copy of these sites, laid out as the stack is."""
    return stack.mT.index_select(0, slots).mT if is_transposed(stack) else stack.index_select(0, slots)


def laid_out(moment: Tensor, weight: Tensor | None) -> Tensor:
    """Fused Adam reads a weight and its moments in memory order, so they need the same layout."""
    if weight is None or weight.shape != moment.shape or weight.stride() == moment.stride():
        return moment
    return torch.empty_like(weight).copy_(moment)
