"""The base class of every method. On its own it is FedAvg."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from afed_lightning.config import Config, MethodConfig
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.errors import InputError
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.requests import Request
from afed_lightning.learners.neural import measurements
from afed_lightning.learners.neural.extractors import build_extractor
from afed_lightning.learners.neural.folds import members
from afed_lightning.learners.neural.networks import LabelHead, Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, Objective, Phase, RoundResults, Server
from afed_lightning.metrics.scores import threshold_for

S = TypeVar("S", bound=MethodConfig)


def lasso_for(rows: Tensor, sparsity: float | None) -> Tensor:
    """The weight of the L1 penalty. With no `sparsity`, it follows what did well at 3,000, 10,000 and 30,000 rows."""
    rows = rows.clamp(min=1)
    return ((0.012 * (30_000 / rows) ** 0.75).clamp(0.012, 0.07) if sparsity is None else sparsity) / rows.sqrt()


class Method(Generic[S]):
    """Override what differs from FedAvg. A round calls `brief`, `loss` at each step, `weigh`, then `update`.

    The client half may run under `torch.func.vmap`, for many clients at once. So a loss keeps its shapes fixed:
    no boolean indexing, no branch on the data, no `.item()`, and no random draw but those in `batch.noise`.
    """

    Settings: ClassVar[type[MethodConfig]] = MethodConfig
    #: Train on all sites' rows in one place.
    pooled: ClassVar[bool] = False
    #: Keep one model a site, and never average them.
    personal: ClassVar[bool] = False
    #: The networks that `update` finds site by site in `answers.weights`. All others travel only as sums.
    #: A user's method that overrides `update` and does not say gets every network that it trains.
    seen_by_site: ClassVar[tuple[str, ...] | None] = None
    #: The declared measurements that the method asks for, beyond those of every run.
    measures: ClassVar[tuple[measurements.Measurement, ...]] = ()
    #: Into how many folds each site's training rows are dealt. With more than one, `batch.noise` has `fold`.
    folds = 1
    #: Whether the model has a part for each site, so that no site can join late.
    sited = False

    #: The settled columns and the sites' names. They are set right after `__init__`.
    schema: Schema
    sites: list[str]

    def __init__(self, config: Config, counts: Tensor) -> None:
        """`counts` is the training rows by [site, group, label]; the last group is the rows that have none."""
        self.config = config
        self.settings: S = config.method  # type: ignore[assignment]
        self.counts = counts.double()
        self.groups, self.classes = counts.shape[1] - 1, counts.shape[2]
        self.sizes = self.counts.sum((1, 2))
        rows, weight = self.counts.sum((0, 1)).clamp(min=1).tolist(), config.train.class_weight
        # Of two classes the negative one weighs 1. Of more, the average row does.
        usual = rows[0] if self.classes == 2 else sum(rows) / self.classes
        #: What a row of each class weighs in the loss.
        self.class_weights = (
            [usual / own for own in rows] if weight == "balanced" else [1.0] + [float(weight)] * len(rows[1:])
        )
        self._lasso = lasso_for(self.sizes.sum(), config.train.sparsity).item()
        #: What the server half remembers. It is saved in checkpoints.
        self.state: Tensors = {}

    @classmethod
    def on(cls, config: Config, schema: Schema, sites: list[str], counts: np.ndarray) -> Self:
        """The method of a run. The server and each site make their own from the same config."""
        method = cls(config, torch.as_tensor(counts))
        method.schema, method.sites = schema, sites
        return method

    @property
    def positive_weight(self) -> float:
        return self.class_weights[1]

    @positive_weight.setter
    def positive_weight(self, weight: float) -> None:
        self.class_weights[1] = weight

    @classmethod
    def asks(cls, config: Config) -> list[Request]:
        """The questions that its server half may put. A real site consents to these."""
        measures = (*cls.measures, measurements.predictions, measurements.scores, measurements.units)
        return [request for measure in measures for request in measure.requests]

    @classmethod
    def reads_weights(cls) -> bool:
        """Whether the server sees any network site by site."""
        if cls.seen_by_site is not None:
            return bool(cls.seen_by_site)
        return cls.personal or not cls.update.__module__.startswith("afed_lightning.")

    @classmethod
    def reweights(cls) -> bool:
        """Whether a site's weight in the average may be other than its share of the rows."""
        return cls.weigh is not Method.weigh

    # The client half.

    def build(self, extractor: Callable[[], nn.Module]) -> Networks:
        """Every network, newly initialised."""
        model = self.config.model
        nets = Networks(
            extractor=extractor(),
            label_head=LabelHead(model.latent, model.head, self.classes, model.projection),
            **self.networks(),
        )
        trained = {name for phase in self.phases() for objective in phase.objectives for name in objective.rates}
        # A method that has an `update` may train a network on the server.
        for name, network in list(nets.named_children())[2:] if type(self).update is Method.update else []:
            if name not in trained and any(weight.requires_grad for weight in network.parameters()):
                raise InputError(
                    f"Nothing trains the network {name!r} of {self.config.method.name}. Give it a learning rate in "
                    "`rates`, or freeze it with `requires_grad_(False)`."
                )
        return nets

    def networks(self) -> dict[str, nn.Module]:
        """Networks beyond the extractor and the label head, by name."""
        return {}

    def rates(self) -> dict[str, float]:
        """The networks that `loss` trains, with their learning rates."""
        return dict.fromkeys(("extractor", "label_head"), self.config.train.lr)

    def phases(self) -> list[Phase]:
        train = self.config.train
        objective = Objective(self.loss if train.sparsity == 0 else self._sparse_loss, train.optimizer, self.rates())
        return [Phase([objective], train.local_steps, train.local_epochs, train.batch_size, self.noise)]

    def noise(self, rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, np.ndarray]:
        """Random draws for `loss`, each of shape [*shape, ...]: steps by rows."""
        return {}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        """`loss` is minimised. Other entries reach `update` as means, and the history if they are scalars.

        `state` holds the site's own `counts` by [group, label], its index `site`, and whatever `remember` returned.
        """
        loss = self.label_loss(nets.label_head(nets.extractor(batch.x)), batch)
        return {"loss": loss, "label_loss": loss}

    def _sparse_loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        """`loss` plus a lasso on the first layer. Over binned numbers it favours a few steps, as a tree does."""
        terms = self.loss(nets, batch, briefing, state)
        size = sum(next(extractor.parameters()).abs().sum() for extractor in members(nets.extractor))
        sparsity = self.config.train.sparsity
        lasso = lasso_for(state["counts"].sum(), sparsity) if self.personal and sparsity is None else self._lasso
        return terms | {"loss": terms["loss"] + lasso * size}

    def label_loss(self, logit: Tensor, batch: Batch, weight: Tensor | None = None) -> Tensor:
        """Cross-entropy with the run's class weight, and a further weight for each row if given."""
        if self.classes == 2:
            losses = binary_cross_entropy_with_logits(logit, batch.y.to(logit.dtype), reduction="none")
        else:
            # On so short a last axis, log_softmax is several times slower than on the one before.
            losses = -logit.mT.log_softmax(-2).gather(-2, batch.y.unsqueeze(-2)).squeeze(-2)
        if set(self.class_weights) != {1}:
            losses = losses * torch.tensor(self.class_weights, dtype=losses.dtype, device=losses.device)[batch.y]
        return batch.mean(losses if weight is None else weight * losses)

    def probability(self, logit: Tensor) -> Tensor:
        """Of the positive class, or of each of more than two."""
        return logit.sigmoid() if self.classes == 2 else logit.softmax(-1)

    def predicted(self, logit: Tensor) -> Tensor:
        """Each row's class while training: by the run's threshold, or the likeliest of more than two."""
        return logit.sigmoid() > self.config.decision.threshold if self.classes == 2 else logit.argmax(-1)

    def remember(self, weights: Tensors) -> Tensors:
        """What a client keeps of its own trained weights for its next round."""
        return {}

    def score(self, nets: Networks, x: Tensor, fold: Tensor) -> tuple[Tensor, Tensor]:
        """The latents and the logits that a measurement sees."""
        z = nets.extractor(x)
        return z, nets.label_head(z)

    # The server half.

    def brief(self, server: Server) -> Tensors:
        """What the clients are told, beside the weights, before they train."""
        return {}

    def weigh(self, sites: list[int]) -> Tensor:
        """How much each of these sites counts in the average. The loop normalises."""
        return self.sizes[sites]

    def update(self, server: Server, responses: RoundResults) -> dict[str, float]:
        """Work on the server once the weights are combined. Returns figures for the history."""
        return {}

    def sample_fakes(self, nets: Networks, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        """For the plot of the latent space: about this many generated latents, `fake`, with `fake_group` and so on."""
        return {}

    def decide(self, server: Server) -> Decision:
        """The closing step: settle how scores become predictions."""
        decision = self.config.decision
        if decision.share is None:
            return Decision(decision.threshold)
        histogram = server.measure(measurements.scores, "validation")["histogram"]
        if not histogram.any():
            histogram = server.measure(measurements.scores, "train")["histogram"]
        return Decision(threshold_for(decision.share, histogram.sum((0, 1)).numpy()))


def first_networks(method: Method[Any], extractor: Any, device: torch.device) -> Networks:
    """The networks before the first round, which are the same wherever they are made."""
    config = method.config
    if (backbone := method.schema.backbone) and not backbone.frozen:
        if extractor is not None:
            raise InputError("A backbone that is fine-tuned is the extractor, so leave out your own, or freeze it.")
        extractor = Backbone.find(config.model.backbone, backbone.digest).network
    torch.default_generator.manual_seed(config.seed)
    nets = method.build(lambda: build_extractor(config.model, method.schema.shape, extractor))
    return nets.to(device, torch.float64 if config.fabric.precision == "64-true" else torch.float32)
