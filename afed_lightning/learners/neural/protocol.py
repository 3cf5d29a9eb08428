"""What a method is handed, and what it hands back. `method.py` shows where each piece is used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from afed_lightning.data.dataset import Split
from afed_lightning.federation.transport import Transport
from afed_lightning.learners.neural.networks import Networks, Tensors

if TYPE_CHECKING:
    from afed_lightning.learners.neural.measurements import Measurement

#: A measurement's fractions travel as integers in this unit, so their sums are exact in any order.
UNIT = 2.0**-30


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
    optimizer: Literal["adam", "sgd", "momentum", "rmsprop"]
    #: The networks that it trains, with their learning rates.
    rates: dict[str, float]
    #: The loss's name in the history.
    name: str = "loss"
    #: Entries of the loss's result that are not reported, but reach the step's later objectives in `Batch.noise`.
    hands_on: tuple[str, ...] = ()


class Phase(NamedTuple):
    """A stretch of local training: each batch takes one step on each objective."""

    objectives: list[Objective]
    steps: int | None
    epochs: int | None
    batch_size: int | None
    #: (generator, (steps, rows)) → random draws for each row, which arrive as `Batch.noise`.
    noise: Callable[[np.random.Generator, tuple[int, int]], dict[str, np.ndarray]]

    def extent(self, rows: int) -> tuple[int, int]:
        """The steps that a site of this size takes, and the rows in each."""
        width = min(self.batch_size or rows, rows)
        return self.steps or (self.epochs or 1) * -(-rows // max(width, 1)), width


class Scored(NamedTuple):
    """Rows as the combined model sees them."""

    z: Tensor
    #: [rows], or [rows, classes] with more than two classes.
    logit: Tensor
    y: Tensor
    a: Tensor
    #: The index of each row's site, and its fold, which is -1 unless the method has folds and the row trains.
    site: Tensor
    fold: Tensor
    #: How many rows its unit has at that site and in that split.
    unit_rows: Tensor

    @property
    def classes(self) -> int:
        return 2 if self.logit.dim() == 1 else self.logit.shape[1]


class Bins(NamedTuple):
    """A bin for each row, to be counted: the compact form of a one-hot."""

    bin: Tensor
    size: int


#: (networks, rows) → a value for each row. A site sends only their sums by group and label.
RowFunction = Callable[[Networks, Scored], Mapping[str, Tensor | Bins]]


@dataclass
class RoundResults:
    """What the clients that finished a round sent back."""

    #: Their positions among all sites, in order.
    sites: list[int]
    #: Client by client, [clients, ...]: the state dict of the networks that the method sees site by site.
    weights: Tensors
    #: Summed: what the losses returned, averaged over steps and then over clients by size.
    reports: Tensors


class Server(Protocol):
    """The server, as a method sees it."""

    #: The combined model.
    nets: Networks
    #: Rounds finished so far.
    round: int
    transport: Transport

    @property
    def decay(self) -> float:
        """This round's factor on learning rates."""

    def rng(self) -> np.random.Generator:
        """Draws that depend on the seed and the round alone."""

    def measure(
        self, question: "Measurement | RowFunction", split: Split = "train", by_site: bool = False, **arguments: Any
    ) -> Tensors:
        """Ask all sites. Each answer is [groups + 1, label, ...], or [sites, groups + 1, label, ...], on the CPU.

        A plain function can be asked only in a simulation.
        """

    def measure_by_site(self, request: "Measurement", split: Split = "train", **arguments: Any) -> dict[str, Tensors]:
        """The same for each site that answers, by its name."""
