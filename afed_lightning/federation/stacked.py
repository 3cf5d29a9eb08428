"""Many clients in one step: the client's own networks and the method's own losses, under `torch.func.vmap`."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from afed_lightning.federation.client import Client, named_reports
from afed_lightning.federation.plans import PADDING, Orders, Plan, extent
from afed_lightning.federation.rows import Rows
from afed_lightning.methods.base.protocol import Batch, Objective, Phase
from afed_lightning.models.networks import Tensors, part
from afed_lightning.models.optimizers import step

#: Weights and activations of one cohort. On the CPU they should fit in its cache.
_COHORT_VALUES = {"cpu": 2**22, "cuda": 2**27}
_FEWEST = 8
#: Rows of padding that cost less than the overhead of one more stack.
_CHEAP_PADDING = 1024


def cohorts(client: Client, sizes: dict[int, int]) -> Iterator[list[int]]:
    """Split sites into stacks, largest sites first. Small sites are not padded up to a much larger one."""
    parameters = sum(weight.numel() for weight in client.trainable.values())
    per_row = 3 * sum(weight.numel() for name, weight in client.trainable.items() if name.endswith("bias"))
    cohort: list[int] = []
    for done, site in enumerate(sorted(sizes, key=lambda site: -sizes[site])):
        if cohort:
            widest, own = (extent(client.phases[0], sizes[member])[1] for member in (cohort[0], site))
            values = len(cohort) * (parameters + widest * per_row)
            full = len(cohort) >= _FEWEST and values > _COHORT_VALUES[client.device.type]
            wasteful = 2 * own < widest and (widest - own) * (len(sizes) - done) > _CHEAP_PADDING
            if full or wasteful:
                yield cohort
                cohort = []
        cohort.append(site)
    if cohort:
        yield cohort


def working_copy(stack: Tensor) -> Tensor:
    """A copy of [sites, ...] to train in. Matrices are stored transposed, which is how their gradients arrive."""
    if stack.dim() == 3 and stack.shape[1] > 1:
        return stack.mT.clone(memory_format=torch.contiguous_format).mT
    return stack.clone(memory_format=torch.contiguous_format)


def train_cohort(
    client: Client, rows: Rows, plans: dict[int, list[Plan]], orders: Orders, weights: Tensors, state: Tensors
) -> Tensors:
    """One round for the sites in `plans`. Changes `weights` and `state`, both [sites, ...], in place.

    The sites come largest first, so those that still have a step to take are always a prefix of the stack.
    """
    starts = np.array([rows.spans[site].start for site in plans])
    reports: Tensors = {}
    for phase, own in zip(client.phases, zip(*plans.values(), strict=True), strict=True):
        reports |= _train_phase(client, phase, _batches(client, rows, starts, own), orders, weights, state)
    return reports


def _train_phase(
    client: Client, phase: Phase, batches: Iterator[Batch], orders: Orders, weights: Tensors, state: Tensors
) -> Tensors:
    sums: Tensors = {}
    steps = client.as_tensor(np.zeros(len(state["counts"])))
    for batch in batches:
        active = len(batch.y)
        if active < len(state["counts"]):
            weights, state = ({name: value[:active] for name, value in stack.items()} for stack in (weights, state))
        steps[:active] += 1
        for objective in phase.objectives:
            for name, value in _step(client, objective, batch, orders, weights, state).items():
                sums.setdefault(name, torch.zeros_like(value))[:active] += value
    return {name: total / steps.view(-1, *[1] * (total.dim() - 1)) for name, total in sums.items()}


def _step(
    client: Client, objective: Objective, batch: Batch, orders: Orders, weights: Tensors, state: Tensors
) -> Tensors:
    trained = part(client.trainable, *objective.rates)
    leaves = {name: weights[name].detach().requires_grad_() for name in trained}
    own = {name: value for name, value in state.items() if "/" not in name}
    groups = (weights | leaves, batch.noise, own)

    # The arguments go in flat, because vmap's overhead grows with their nesting.
    def loss(x: Tensor, y: Tensor, a: Tensor, mask: Tensor, *flat: Tensor) -> Tensors:
        values = iter(flat)
        weights, noise, state = ({name: next(values) for name in group} for group in groups)
        arguments = (objective.loss, Batch(x, y, a, mask, noise), orders.briefing, state)
        return functional_call(client.nets, weights, arguments, tie_weights=False)

    with client.autocast():
        terms = vmap(loss)(*batch[:4], *(value for group in groups for value in group.values()))
    # No client's loss depends on another's weights, so the sum's gradient is each client's own.
    found = torch.autograd.grad(terms["loss"].sum(), list(leaves.values()), allow_unused=True)
    gradients = {name: gradient for name, gradient in zip(leaves, found, strict=True) if gradient is not None}
    for network, lr in objective.rates.items():
        step(objective.optimizer, weights, part(gradients, network), state, lr * orders.decay)
    return named_reports(objective, terms)


def _batches(client: Client, rows: Rows, starts: np.ndarray, plans: tuple[Plan, ...]) -> Iterator[Batch]:
    positions = _padded([plan.batches for plan in plans], PADDING)
    # Padding points at the site's own first row, so that nothing of one site can reach another.
    index = client.as_tensor(positions.clip(min=0) + starts[:, None])
    mask = client.as_tensor((positions != PADDING).astype(np.float32))
    noise = {name: client.as_tensor(_padded([plan.noise[name] for plan in plans], 0)) for name in plans[0].noise}
    y, a = rows.y[index], rows.a[index]
    for number, sizes in enumerate((positions != PADDING).sum(2)):
        now = (number, slice(np.count_nonzero(sizes)), slice(sizes.max()))
        yield Batch(rows.x(index[now]), y[now], a[now], mask[now], {name: draws[now] for name, draws in noise.items()})


def _padded(arrays: list[np.ndarray], fill: int) -> np.ndarray:
    """Each [steps, width, ...], the first being the largest → [steps, sites, width, ...]."""
    steps, *rest = arrays[0].shape
    stack = np.full((steps, len(arrays), *rest), fill, arrays[0].dtype)
    for site, array in enumerate(arrays):
        stack[: array.shape[0], site, : array.shape[1]] = array
    return stack
