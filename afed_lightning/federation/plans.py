"""What a client will do in a round. It is drawn beforehand from (seed, round, site), wherever the client runs."""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from afed_lightning.methods.base.protocol import Phase
from afed_lightning.models.networks import Tensors

PADDING = -1


def stream(seed: int, round: int, name: str) -> np.random.Generator:
    key = blake2b(f"{seed}/{round}/{name}".encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(key)))


class Plan(NamedTuple):
    """One phase for one client."""

    #: Positions among the site's rows, [steps, width]. The short last batch of an epoch ends in `PADDING`.
    batches: np.ndarray
    #: Each [steps, width, ...].
    noise: dict[str, np.ndarray]


class Orders(NamedTuple):
    """What the server sends to every client of a round."""

    #: The state dict to start from. Under a personal method each entry has one row for each site.
    weights: Tensors
    briefing: Tensors
    #: The factor on every learning rate.
    decay: float
    round: int


def extent(phase: Phase, rows: int) -> tuple[int, int]:
    """The steps that a site of this size takes, and the rows in each."""
    width = min(phase.batch_size or rows, rows)
    return phase.steps or (phase.epochs or 1) * -(-rows // max(width, 1)), width


def draw_plan(phase: Phase, rows: int, rng: np.random.Generator) -> Plan:
    steps, width = extent(phase, rows)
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
