"""What a method's hooks are given, and what they return. `method.py` shows where each piece is used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
    """One client's rows in one step.

    Attributes:
        x: Encoded rows [rows, width], or uint8 images [rows, size, size, 3].
        y: Class indices, [rows].
        a: Group indices, [rows]. A row with no group has the number of groups.
        mask: 0 for padding. For a real row it is 1, or its weight under `data.weight`. [rows].
        noise: The draws of `Method.noise`, each [rows, ...].
    """

    x: Tensor
    y: Tensor
    a: Tensor
    mask: Tensor
    noise: Tensors

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `values` [rows] over the real rows, weighted if the run has row weights."""
        return (values * self.mask).sum() / self.mask.sum()


#: (networks, batch, the server's briefing, the client's state) → named tensors. `loss` is minimised.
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
    """A part of a client's local training, in which each batch takes one step on each objective."""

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


@dataclass
class LocalRound:
    """One client's round, once its local steps are done.

    Attributes:
        start: The global weights that it began with, by their names in the state dict. Personal parts are left out.
        change: Its trained weights less `start`, with the same names and shapes.
        parameters: Those of these names that are trainable parameters. The rest are buffers, or frozen.
        state: Its state before this round, as `Method.loss` saw it.
        briefing: What `Method.brief` broadcast.
        steps: The steps that it took on `Method.loss`.
        lr: This round's learning rate, which is `train.lr` times the schedule's factor.
        evaluate: Gives the means of `Method.loss`'s terms over all the client's training rows, without gradients.
            `evaluate()` uses the weights that it began with, and `evaluate(trained=True)` those that it ended with.
    """

    start: Tensors
    change: Tensors
    parameters: list[str]
    state: Tensors
    briefing: Tensors
    steps: int
    lr: float
    evaluate: Callable[..., Tensors]


@dataclass
class ClientUpdate:
    """What a client sends and keeps after a round. All clients must give the same names and shapes.

    Each of the three is a dict of tensors, and is empty if it is left out: `ClientUpdate(local.change, state=kept)`.

    Attributes:
        change: Sent, and averaged over the clients by `Method.weigh`. It arrives as `RoundResults.change`.
        sums: Sent, and added up over the clients with no weights. They arrive as `RoundResults.sums`.
        state: Kept at the client. It replaces these entries of the state that `Method.initial_state` began.
    """

    change: Tensors = field(default_factory=dict)
    sums: Tensors = field(default_factory=dict)
    state: Tensors = field(default_factory=dict)


@dataclass
class RoundResults:
    """What the clients that finished a round sent back. All but `weights` are float64, on the CPU.

    Attributes:
        sites: Their positions among all sites, in order.
        weights: The trained weights of the networks in `Method.seen_by_site`, each [clients, ...].
        reports: The terms that the losses returned, averaged over steps and then over clients by size.
        change: The weighted mean of `ClientUpdate.change`.
        sums: The sum of `ClientUpdate.sums`.
    """

    sites: list[int]
    weights: Tensors
    reports: Tensors
    change: Tensors = field(default_factory=dict)
    sums: Tensors = field(default_factory=dict)


class Scored(NamedTuple):
    """Rows as the global model sees them.

    Attributes:
        z: The latents, [rows, latent].
        logit: [rows], or [rows, classes] with more than two classes.
        y: Class indices, [rows].
        a: Group indices, [rows]. A row with no group has the number of groups.
        site: The index of each row's site, [rows].
        fold: Each row's fold, [rows]. It is -1 unless the method has folds and the row trains.
        unit_rows: How many rows each row's unit has at that site and in that split, [rows].
        weight: Each row's weight, [rows]. It is 1 without `data.weight`.
    """

    z: Tensor
    logit: Tensor
    y: Tensor
    a: Tensor
    site: Tensor
    fold: Tensor
    unit_rows: Tensor
    weight: Tensor

    @property
    def classes(self) -> int:
        return 2 if self.logit.dim() == 1 else self.logit.shape[1]


class Bins(NamedTuple):
    """A bin for each row, to be counted: the compact form of a one-hot. With a `weight`, its field needs `UNIT`."""

    bin: Tensor
    size: int
    weight: Tensor | None = None


#: (networks, rows) → a value for each row. A site sends only their sums by group and label.
RowFunction = Callable[[Networks, Scored], Mapping[str, Tensor | Bins]]


class Server(Protocol):
    """The server, as a method sees it.

    Attributes:
        nets: The global model. Its personal parts, if it has any, stay as they were initialised.
        weights: The state dict of `nets` without the personal parts. A change in place changes the model.
        round: Rounds finished so far.
        transport: The way to the sites.
    """

    nets: Networks
    weights: Tensors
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
        """Have all sites score their rows with the global model, and sum a function of them by group and label.

        Args:
            question: A function declared with `@measurement`. In a simulation, any function of (networks, rows).
            split: The rows to use.
            by_site: Whether to keep each site's sums separate.
            arguments: JSON values and tensors for the declared function.

        Returns:
            Each sum as [groups + 1, label, ...], or by site [sites, groups + 1, label, ...], on the CPU.
        """

    def measure_by_site(self, request: "Measurement", split: Split = "train", **arguments: Any) -> dict[str, Tensors]:
        """As `measure`, for each site that responds, by its name."""
