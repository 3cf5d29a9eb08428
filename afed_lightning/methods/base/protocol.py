"""What a method is handed, and what it hands back. `method.py` shows where each piece is used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from afed_lightning.data.dataset import Split
from afed_lightning.models.networks import Networks, Tensors


class Batch(NamedTuple):
    """One client's rows in one step. Padding has mask 0; a row with no group has `a` equal to the group count."""

    x: Tensor
    y: Tensor
    a: Tensor
    mask: Tensor
    noise: Tensors

    def mean(self, values: Tensor) -> Tensor:
        """The mean of a value over the real rows."""
        return (values * self.mask).sum() / self.mask.sum()


#: (networks, batch, the server's briefing, the client's own state) → named tensors. `loss` is minimised.
Loss = Callable[[Networks, Batch, Tensors, Tensors], Tensors]


class Objective(NamedTuple):
    """One optimizer step on one loss."""

    loss: Loss
    optimizer: Literal["adam", "sgd", "rmsprop"]
    #: The networks that it trains, with their learning rates.
    rates: dict[str, float]
    #: The loss's name in the history.
    name: str = "loss"


class Phase(NamedTuple):
    """A stretch of local training: each batch takes one step on each objective."""

    objectives: list[Objective]
    steps: int | None
    epochs: int | None
    batch_size: int | None
    #: (generator, (steps, rows)) → random draws for each row, which arrive as `Batch.noise`.
    noise: Callable[[np.random.Generator, tuple[int, int]], dict[str, np.ndarray]]


class Scored(NamedTuple):
    """Rows as the combined model sees them."""

    z: Tensor
    logit: Tensor
    y: Tensor


class Bins(NamedTuple):
    """A bin for each row, to be counted: the compact form of a one-hot."""

    bin: Tensor
    size: int


#: (networks, rows) → a value for each row. A site sends only their sums by group and label.
Question = Callable[[Networks, Scored], Mapping[str, Tensor | Bins]]


@dataclass
class Answers:
    """What the clients that finished a round sent back."""

    #: Their positions among all sites, in order.
    sites: list[int]
    #: Client by client: the state dict of what they trained, [clients, ...].
    weights: Tensors
    #: Summed: what the losses returned, averaged over steps and then over clients by size.
    reports: Tensors


class Server(Protocol):
    """The server, as a method sees it."""

    #: The combined model.
    nets: Networks
    #: Rounds finished so far.
    round: int

    @property
    def decay(self) -> float:
        """This round's factor on learning rates."""

    def rng(self) -> np.random.Generator:
        """Draws that depend on the seed and the round alone."""

    def measure(self, question: Question, split: Split = "train", by_site: bool = False) -> Tensors:
        """Ask all sites. Each answer is [groups + 1, label, ...], or [sites, groups + 1, label, ...], on the CPU."""
