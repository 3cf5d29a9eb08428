"""The base class of every neural method, which on its own is FedAvg, and the networks that a run begins with."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar, Generic, Self, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from afed_lightning.config import Config, MethodConfig
from afed_lightning.config.data import Kind
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.dataset import Split
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.errors import InputError
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.postprocessing import at_share
from afed_lightning.federation.requests import Request
from afed_lightning.learners.base import UserCode
from afed_lightning.learners.neural import measurements
from afed_lightning.learners.neural.extractors import build_extractor, whole_model
from afed_lightning.learners.neural.folds import members
from afed_lightning.learners.neural.networks import LabelHead, Logits, Networks, Tensors, part
from afed_lightning.learners.neural.protocol import (
    Batch,
    ClientUpdate,
    LocalRound,
    Objective,
    Phase,
    RoundResults,
    Server,
)

S = TypeVar("S", bound=MethodConfig)


def lasso_for(rows: Tensor, sparsity: float | None) -> Tensor:
    """The weight of the L1 penalty. With no `sparsity`, it follows what did well at 3,000, 10,000 and 30,000 rows."""
    rows = rows.clamp(min=1)
    return ((0.012 * (30_000 / rows) ** 0.75).clamp(0.012, 0.07) if sparsity is None else sparsity) / rows.sqrt()


class Method(Generic[S]):
    """A federated method for neural networks. Override what differs from FedAvg.

    A round calls these hooks, in order:

        server    select_clients, brief, weigh
        client    loss and transform_gradients at each step, then client_update
        server    aggregate_updates, update

    The server and each process of sites have an instance of their own. Tensors are named as in `nets.state_dict()`,
    such as `label_head.output.bias`, and every shape below is that of one client.

    Clients train with Adam by default, and keep its moments from round to round. If a method's equations assume plain
    SGD, give its `Settings` the `defaults` `{"table": {"train.optimizer": "sgd"}}`.

    `loss` and `transform_gradients` may run under `torch.func.vmap`, for many clients at once. So they keep their
    shapes fixed: no boolean indexing, no branch on the data, no `.item()`, and no draw but those in `batch.noise`.
    `nets.named_parameters()` works there.

    Args:
        config: The run's settings. `self.settings` is its `method` section.
        counts: Training rows by [site, group, label]. The last group is the rows that have none. A real site is told
            only the totals, so its first axis has length 1.
    """

    Settings: ClassVar[type[MethodConfig]] = MethodConfig
    #: Train on all sites' rows in one place.
    pooled: ClassVar[bool] = False
    #: Keep one model a site, and never average them.
    personal: ClassVar[bool] = False
    #: The networks that the server finds site by site in `results.weights`. All others travel only as sums.
    #: A user's method that overrides `update` and does not say gets every network that it trains.
    seen_by_site: ClassVar[tuple[str, ...] | None] = None
    #: The declared measurements that the method asks for, beyond those of every run.
    measures: ClassVar[tuple[measurements.Measurement, ...]] = ()
    #: Into how many folds each site's training rows are dealt. With more than one, `batch.noise` has `fold`.
    folds = 1
    #: Whether the model has a part for each site, so that no site can join late.
    sited = False

    #: The inferred schema and the sites' names. They are set right after `__init__`.
    schema: Schema
    sites: list[str]

    def __init__(self, config: Config, counts: Tensor) -> None:
        self.config = config
        #: The run's `method` section, an instance of `Settings`.
        self.settings: S = config.method  # type: ignore[assignment]
        #: Training rows by [site, group, label], as float64.
        self.counts = counts.double()
        #: On the server, the rows' summed `data.weight` by [site, group, label]. Without weights it is `counts`.
        self.weighted_counts = self.counts
        #: The number of groups, which is also the index of the rows that have none.
        self.groups = counts.shape[1] - 1
        #: The number of classes.
        self.classes = counts.shape[2]
        #: Each site's training rows, [sites].
        self.sizes = self.counts.sum((1, 2))
        rows, weight = self.counts.sum((0, 1)).clamp(min=1).tolist(), config.train.class_weight
        # Of two classes the negative one weighs 1. Of more, the average row does.
        usual = rows[0] if self.classes == 2 else sum(rows) / self.classes
        #: What a row of each class weighs in the loss.
        self.class_weights = (
            [usual / count for count in rows] if weight == "balanced" else [1.0] + [float(weight)] * len(rows[1:])
        )
        self._lasso = lasso_for(self.sizes.sum(), config.train.sparsity).item()
        #: What the server keeps between rounds: a flat dict of tensors, which is saved in checkpoints. The `state` that
        #: a client's hooks are given is another, which `initial_state` begins.
        self.state: Tensors = {}

    @classmethod
    def on(cls, config: Config, schema: Schema, sites: list[str], counts: np.ndarray) -> Self:
        """The method of a run. The server and each site make their own from the same config."""
        method = cls(config, torch.as_tensor(counts))
        method.schema, method.sites = schema, sites
        return method

    @property
    def positive_weight(self) -> float:
        """What a positive row weighs in the loss."""
        return self.class_weights[1]

    @positive_weight.setter
    def positive_weight(self, weight: float) -> None:
        self.class_weights[1] = weight

    @classmethod
    def asks(cls, config: Config) -> list[Request]:
        """The measurements that the server may request. A real site consents to these."""
        measures = [*cls.measures, measurements.scores]
        measures += [measurements.above] if config.decision.share else []
        measures += [measurements.row_weights] if config.data.weight else []
        return [request for measure in measures for request in measure.requests]

    @classmethod
    def reads_weights(cls) -> bool:
        """Whether the server sees any network site by site."""
        if cls.seen_by_site is not None:
            return bool(cls.seen_by_site)
        return not cls.update.__module__.startswith("afed_lightning.")

    @classmethod
    def reweights(cls) -> bool:
        """Whether a site's weight in the average may be other than its share of the rows."""
        return overrides(cls, "weigh")

    @classmethod
    def needs_latent(cls, config: Config) -> bool:
        """Whether it uses the extractor's output or the label head's layers, so that it cannot train a whole model."""
        return overrides(cls, "networks")

    # The client's hooks.

    def build(self, extractor: Callable[[], nn.Module]) -> Networks:
        """Every network, newly initialised. Each call of `extractor` makes a new one."""
        model = self.config.model
        nets = Networks(
            extractor=extractor(),
            label_head=LabelHead(model.latent, model.head, self.classes, model.projection),
            **self.networks(),
        )
        trained = {name for phase in self.phases() for objective in phase.objectives for name in objective.rates}
        added = dict(list(nets.named_children())[2:])
        idle = [name for name in added.keys() - trained if any(w.requires_grad for w in added[name].parameters())]
        # A method that has an `update` may train a network on the server.
        if idle and not overrides(type(self), "update"):
            raise InputError(
                f"Nothing trains the network {min(idle)!r} of {self.config.method.name}. Give it a learning rate in "
                "`rates`, or freeze it with `requires_grad_(False)`."
            )
        return nets

    def networks(self) -> dict[str, nn.Module]:
        """Networks beyond the extractor and the label head, by name. The latent z is [rows, config.model.latent]."""
        return {}

    def rates(self) -> dict[str, float]:
        """The networks that `loss` trains, with their learning rates."""
        return dict.fromkeys(("extractor", "label_head"), self.config.train.lr)

    def phases(self) -> list[Phase]:
        """A client's local training, as phases that run in order, each with its own losses, optimizers and steps.

        By default there is one, which minimises `loss`. Add another to train a further network after the classifier,
        which the first must train.
        """
        train = self.config.train
        objective = Objective(self.loss if train.sparsity == 0 else self._sparse_loss, train.optimizer, self.rates())
        return [Phase([objective], train.local_steps, train.local_epochs, train.batch_size, self.noise)]

    def noise(self, rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, np.ndarray]:
        """Random draws for `loss`, each [steps, rows, ...] for a `shape` of (steps, rows)."""
        return {}

    def initial_state(self, parameters: Tensors) -> Tensors:
        """A client's state before its first round. It is checkpointed, and never leaves a real site.

        Args:
            parameters: The first values of the parameters that clients train and share.

        Returns:
            Tensors of any names and shapes. `client_update` may change their values.
        """
        return {}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        """The terms of one local step.

        Args:
            nets: The client's networks. `extractor` maps x to z [rows, latent], and `label_head` maps z to the logit,
                which is [rows], or [rows, classes] with more than two classes.
            batch: The step's rows.
            briefing: What `brief` returned. `nets` moves with each step, so a proximal term gets the round's global
                weights by having `brief` return them, as `FedProx` does. They are then broadcast twice.
            state: The client's training `counts` [groups + 1, label], its scalar index `site`, and the entries of
                `initial_state` and `remember`.

        Returns:
            The scalar `loss` to minimise. Other entries reach `update` as means, and the history if they are scalars.
        """
        loss = self.label_loss(nets.label_head(nets.extractor(batch.x)), batch)
        return {"loss": loss, "label_loss": loss}

    def transform_gradients(self, gradients: Tensors, briefing: Tensors, state: Tensors) -> Tensors:
        """Change a step's gradients, after any clipping and before the optimizer sees them.

        Args:
            gradients: By name, each in its parameter's shape, for the networks that this step trains.
            briefing: What `brief` returned.
            state: The client's state, as in `loss`.

        Returns:
            New gradients in the same shapes. Those that are left out stay as they are.
        """
        return gradients

    def client_update(self, local: LocalRound) -> ClientUpdate:
        """What a client sends and keeps once its steps are done. It is called for one client at a time.

        Args:
            local: The weights before and their change, the old state, the briefing and the number of steps.

        Returns:
            The tensors to average and those to add up, of any shapes, and new state in the shapes of `initial_state`.
        """
        return ClientUpdate(change=local.change)

    def _sparse_loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        """`loss` plus a lasso on the first layer. Over binned numbers it favours a few steps, as a tree does."""
        terms = self.loss(nets, batch, briefing, state)
        size = sum(next(extractor.parameters()).abs().sum() for extractor in members(nets.extractor))
        sparsity = self.config.train.sparsity
        lasso = lasso_for(state["counts"].sum(), sparsity) if self.personal and sparsity is None else self._lasso
        return terms | {"loss": terms["loss"] + lasso * size}

    def label_loss(self, logit: Tensor, batch: Batch, weight: Tensor | None = None) -> Tensor:
        """The mean cross-entropy of `logit` under the run's class weight, and a further `weight` [rows] if given."""
        if self.classes == 2:
            losses = binary_cross_entropy_with_logits(logit, batch.y.to(logit.dtype), reduction="none")
        else:
            # On so short a last axis, log_softmax is several times slower than on the one before.
            losses = -logit.mT.log_softmax(-2).gather(-2, batch.y.unsqueeze(-2)).squeeze(-2)
        if set(self.class_weights) != {1}:
            losses = losses * torch.tensor(self.class_weights, dtype=losses.dtype, device=losses.device)[batch.y]
        return batch.mean(losses if weight is None else weight * losses)

    def probability(self, logit: Tensor) -> Tensor:
        """The probability of the positive class, [rows], or with more than two of each class, [rows, classes]."""
        return logit.sigmoid() if self.classes == 2 else logit.softmax(-1)

    def predicted(self, logit: Tensor) -> Tensor:
        """Each row's class while training, [rows]: by the run's threshold, or the likeliest of more than two."""
        return logit.sigmoid() > self.config.decision.threshold if self.classes == 2 else logit.argmax(-1)

    def remember(self, weights: Tensors) -> Tensors:
        """Keep some of a client's trained weights for its next round, as MOON keeps its previous model.

        Args:
            weights: Its weights at the end of the round. Under `train.stack` each has a leading axis of clients, so
                choose among them and rename them, but do not reduce them.

        Returns:
            Entries for the `state` that `loss` is given. In the first round they come from the initial weights.
        """
        return {}

    def score(self, nets: Networks, x: Tensor, fold: Tensor) -> tuple[Tensor, Tensor]:
        """The latents [rows, latent] and the logits that a measurement sees, given the inputs and each row's fold."""
        z = nets.extractor(x)
        return z, nets.label_head(z)

    # The server's hooks.

    def select_clients(self, server: Server, rng: np.random.Generator) -> list[int]:
        """Choose this round's clients. By default it is a share `train.participation`, drawn uniformly.

        Args:
            server: The server, whose `measure` can inform the choice.
            rng: Draws that depend on the seed and the round alone.

        Returns:
            Positions in `self.sites`. `self.sizes` [sites] has each one's training rows. A round at real sites needs
            at least `serve.min_sites`.
        """
        able = self.sizes.nonzero()[:, 0].numpy()
        return rng.choice(able, max(1, round(self.config.train.participation * len(able))), replace=False).tolist()

    def brief(self, server: Server) -> Tensors:
        """Tensors of any shapes to broadcast beside the weights. They reach the client's hooks as `briefing`."""
        return {}

    def weigh(self, sites: list[int]) -> Tensor:
        """How much each of the sites at these positions counts in the average, [len(sites)], in any scale."""
        return self.sizes[sites]

    def aggregate_updates(self, server: Server, results: RoundResults) -> Tensors:
        """Turn the clients' updates into a step for the global model.

        Args:
            server: The server, whose weights are still those that the round began with.
            results: The mean `change`, the `sums`, and the `weights` [clients, ...] of the networks in `seen_by_site`.

        Returns:
            The change in each weight, in that weight's shape. `server.optimizer` applies it. Those that are left out
            stay as they are.
        """
        return results.change

    def update(self, server: Server, results: RoundResults, /) -> dict[str, float] | None:
        """Further work on the server, once the global model has taken its step.

        Args:
            server: The server, whose networks may be changed in place.
            results: As in `aggregate_updates`, with the mean of each of the losses' terms in `reports`.

        Returns:
            Numbers for the history, or nothing.
        """
        return None

    def stopping_loss(self, validation: Mapping[str, float]) -> float:
        """What `train.patience` minimises, given a round's validation `loss`, `accuracy`, gaps and other metrics.

        A method that closes a gap while it trains adds that gap, or its best round would be an early and unfair one.
        """
        trains_fairly = self.settings.closes and not self.settings.whole_front
        return validation["loss"] + (np.nan_to_num(validation[f"{self.settings.fairness}_gap"]) if trains_fairly else 0)

    def sample_fakes(self, nets: Networks, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        """For the plot of the latent space: about this many generated latents, `fake`, with `fake_group` and so on."""
        return {}

    def decide(self, server: Server) -> Decision:
        """Post-processing: choose how scores become predictions."""
        decision = self.config.decision
        if decision.share is None:
            return Decision(decision.threshold)
        split: Split = "validation"
        if not (histogram := server.measure(measurements.scores, split)["histogram"]).any():
            split = "train"
            histogram = server.measure(measurements.scores, split)["histogram"]

        def selected(threshold: float) -> float:
            counts = server.measure(measurements.above, split, threshold=float(threshold))["counts"]
            return (counts[..., 1].sum() / counts.sum()).item()

        return at_share(decision.share, histogram.sum((0, 1)).numpy(), selected)


def overrides(method: type[Method[Any]], hook: str) -> bool:
    """Whether this hook differs from FedAvg's."""
    return getattr(method, hook) is not getattr(Method, hook)


def mistakes(method: type[Method[Any]]) -> list[str]:
    """A sentence for each thing in a user's class that looks meant for AFed, and that AFed would ignore."""
    shipped = [base for base in method.__mro__ if base.__module__.startswith("afed_lightning.")]
    known = {name for name in dir(shipped[0]) if not name.startswith("_")}
    defined = {name for base in method.__mro__ if base not in shipped for name in vars(base) if name[0] != "_"}
    sentences = []
    for name in sorted(defined - known):
        is_function = callable(getattr(method, name))
        hooks = sorted(hook for hook in known - defined if callable(getattr(method, hook)) == is_function)
        meant = get_close_matches(name, hooks, 1, 0.8) or [hook for hook in hooks if hook.startswith(f"{name}_")]
        if name in ("defaults", "closes", "many_classes", "many_groups"):
            sentences.append(f"{method.__name__}.{name} is ignored: it belongs on the `Settings` class.")
        elif meant:
            sentences.append(f"{method.__name__}.{name} is no hook, so AFed never uses it. Did you mean {meant[0]}?")
    if ignored := [key for key in method.Settings.defaults if key not in get_args(Kind)]:
        sentences.append(
            f"{method.Settings.__name__}.defaults has {ignored[0]!r}, which is ignored. Its keys are kinds of data "
            f"({', '.join(get_args(Kind))}), as in {{'table': {{'train.optimizer': 'sgd'}}}}."
        )
    return sentences


def first_networks(method: Method[Any], code: UserCode, device: torch.device, site: str) -> Networks:
    """A site's networks before the first round, which are the same wherever they are made."""
    config, shape = method.config, method.schema.shape
    custom = code.extractor[site] if isinstance(code.extractor, Mapping) else code.extractor
    if (backbone := method.schema.backbone) and not backbone.frozen:
        if custom is not None or code.model is not None:
            raise InputError("A backbone that is fine-tuned is the extractor, so leave out your own, or freeze it.")
        custom = Backbone.find(config.model.backbone, backbone.digest).network
    torch.default_generator.manual_seed(config.seed)
    if (model := code.model) is None:
        nets = method.build(lambda: build_extractor(config.model, shape, custom))
    else:
        nets = method.build(lambda: whole_model(model, shape, method.classes))
        nets.add_module("label_head", Logits(method.classes))
    return nets.to(device, torch.float64 if config.fabric.precision == "64-true" else torch.float32)


def personal_names(method: Method[Any], code: UserCode, nets: Networks) -> list[str]:
    """The entries of the state dict that each site keeps to itself."""
    weights, parts = nets.state_dict(), method.config.model.personal
    names = set(part(weights, *parts, *(["extractor"] if isinstance(code.extractor, Mapping) else [])))
    if "batchnorm" in parts:
        norms = [path for path, module in nets.named_modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
        if not norms and not isinstance(code.extractor, Mapping):
            raise InputError("model.personal names batchnorm, but this network has no batch normalisation.")
        names |= {name for name in weights if name.rpartition(".")[0] in norms}
    return [name for name in weights if method.personal or name in names]
