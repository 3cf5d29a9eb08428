"""Which rows and which noise a site uses at each step of a round, and the batches that follow for a cohort."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from afed_lightning.learners.neural.protocol import Batch, Phase
from afed_lightning.learners.neural.rows import SplitRows

PADDING = -1


class Plan(NamedTuple):
    """One phase at one site."""

    #: Positions among the site's rows, [steps, width]. The short last batch of an epoch ends in `PADDING`.
    batches: np.ndarray
    #: Each [steps, width, ...].
    noise: dict[str, np.ndarray]


def draw_plan(phase: Phase, rows: int, rng: np.random.Generator) -> Plan:
    steps, width = phase.extent(rows)
    if width == rows:
        batches = np.broadcast_to(np.arange(rows), (steps, rows))
    elif phase.epochs:
        batches = np.full((phase.epochs, steps // phase.epochs * width), PADDING)
        for epoch in batches:
            epoch[:rows] = rng.permutation(rows)
    elif steps * width <= rows:
        batches = rng.choice(rows, steps * width, replace=False)
    else:
        batches = np.stack([rng.permutation(rows)[:width] for _ in range(steps)])
    return Plan(batches.reshape(steps, width), phase.noise(rng, (steps, width)))


def batches(rows: SplitRows, sites: Sequence[str], plans: Sequence[Plan]) -> Iterator[Batch]:
    """A batch for each step, [sites, width, ...], or [width, ...] for a lone site.

    The sites come largest first, so those that still have a step to take are always the first ones.
    """
    positions = _padded([plan.batches for plan in plans], PADDING)
    starts = np.array([rows.spans[site].start for site in sites])
    # Padding points at the site's own first row, so that nothing of one site can reach another.
    index = rows.as_tensor(positions.clip(min=0) + starts[:, None])
    mask = rows.as_tensor((positions != PADDING).astype(np.float32))
    noise = {name: rows.as_tensor(_padded([plan.noise[name] for plan in plans], 0)) for name in plans[0].noise}
    noise |= {"fold": rows.fold.take(index)} if rows.folds > 1 else {}
    y, a = rows.y.take(index), rows.a.take(index)
    alone = len(sites) == 1
    whole = rows.whole(sites[0]) if alone and positions.shape[2] == rows.sizes[sites[0]] else None
    for step, sizes in enumerate((positions != PADDING).sum(2)):
        now = (step, 0 if alone else slice(np.count_nonzero(sizes)), slice(sizes.max()))
        x = rows.x(index[now]) if whole is None else whole
        yield Batch(x, y[now], a[now], mask[now], {name: draws[now] for name, draws in noise.items()})


def _padded(arrays: list[np.ndarray], fill: int) -> np.ndarray:
    """Each [steps, width, ...], the first being the largest → [steps, sites, width, ...]."""
    if len(arrays) == 1:
        return arrays[0][:, None]
    steps, *rest = arrays[0].shape
    stack = np.full((steps, len(arrays), *rest), fill, arrays[0].dtype)
    for site, array in enumerate(arrays):
        stack[: array.shape[0], site, : array.shape[1]] = array
    return stack
