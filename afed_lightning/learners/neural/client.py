"""The client: a LightningModule that trains one site, or a batch of sites stacked along a leading axis."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count, groupby, pairwise
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.func import functional_call, vmap
from torch.optim import Optimizer

from afed_lightning.errors import InputError
from afed_lightning.learners.neural.method import Method, overrides
from afed_lightning.learners.neural.networks import Networks, Tensors, part
from afed_lightning.learners.neural.optimizers import MOMENTS, OPTIMIZERS, fresh_moments, kind_of, lift_squares
from afed_lightning.learners.neural.protocol import Batch, Objective, Scored
from afed_lightning.metrics.counts import GroupCounts

#: Row weights enter the validation counts as whole multiples of its inverse.
_WEIGHT_SCALE = 2**16


class Client(LightningModule):
    """A site's networks, with manual optimization. Pass a subclass to `fit` as `client=`.

    Override `training_step`, `validation_step` or `configure_optimizers`, and call `self.log` in the first two.

    Fabric keeps every module that it sets up, so a process has one `Client` for each architecture, which takes on
    each site in turn. What must last from round to round therefore belongs in `Method.initial_state`. Under
    `train.stack` it takes on many sites at once: each tensor of a batch then has a leading axis for them. The
    optimizers act element by element, so one step on such a stack is a step on each of its sites.

    Args:
        nets: The extractor, the heads, and the method's other networks.
        method: The run's method.

    Attributes:
        objectives: Those of the method's objectives that `training_step` is to step on now.
        briefing: What the server broadcast for this round.
    """

    def __init__(self, nets: Networks, method: Method[Any]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.nets, self.method = nets, method
        self.validation = GroupCounts(method.groups, method.classes, sync_on_compute=False)
        self.phases = method.phases()
        self._all_objectives = [objective for phase in self.phases for objective in phase.objectives]
        #: The networks that clients train.
        self.trained = [network for objective in self._all_objectives for network in objective.rates]
        self.objectives: list[Objective] = []
        self.briefing: Tensors = {}
        #: The sites in training: their weights, and their moments and other state, all [sites, ...].
        self.stack: Tensors = {}
        self.state: Tensors = {}
        self._logged: Tensors = {}

    def forward(self, x: Tensor) -> Tensor:
        """One site's rows → the logit, [rows], or [rows, classes] with more than two classes."""
        return self.nets.label_head(self.nets.extractor(x))

    def configure_optimizers(self) -> Any:
        """An optimizer for each of the method's objectives. The first one trains the classifier.

        `train.schedule` scales their learning rates. Each site keeps the moments of Adam, RMSprop and SGD between
        rounds, and any other optimizer begins each round anew.
        """
        optimizers: list[Optimizer] = []
        for objective in self._all_objectives:
            by_rate: dict[float, list[Tensor]] = defaultdict(list)
            for network, lr in objective.rates.items():
                by_rate[lr].extend(self.nets.get_submodule(network).parameters())
            groups = [{"params": weights, "lr": lr} for lr, weights in by_rate.items()]
            decay = 0 if optimizers else self.method.config.train.weight_decay
            optimizers.append(OPTIMIZERS[objective.optimizer](groups, weight_decay=decay))
        return optimizers

    def training_step(self, batch: Batch, batch_idx: int) -> Any:
        """Take a step on each of `self.objectives`.

        Args:
            batch: The step's rows.
            batch_idx: The number of the step within this phase of the round.

        Returns:
            The terms of the losses by name, detached. They are logged already.
        """
        for objective in self.objectives:
            leaves = self._leaves[objective.name]
            # Around several steps, autocast would keep using the first weights.
            with self._autocast():
                terms = self._losses(objective, batch)
            batch = batch._replace(noise=batch.noise | {name: terms.pop(name) for name in objective.hands_on})
            # No site's loss depends on another's weights, so the sum's gradient is each site's own.
            # G's loss passes through D, whose gradients are not wanted.
            self.manual_backward(terms["loss"].sum(), inputs=list(leaves.values()))
            self._adjust({name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None})
            if not self._alone:
                for name, sites, weight in self._stepped[objective.name]:
                    gradient = leaves[name].grad
                    weight.grad = None if gradient is None else gradient[sites]
            self._optimizers[objective.name].step()
            for leaf in leaves.values():
                leaf.grad = None
            self._logged.update((objective.name if name == "loss" else name, t.detach()) for name, t in terms.items())
        return dict(self._logged)

    def validation_step(self, rows: Scored, batch_idx: int) -> Any:
        """Called without gradients for each piece of the validation rows, which the global model has scored.

        Args:
            rows: Their `logit`, label `y`, group `a` and latent `z`.
            batch_idx: The number of the piece.
        """
        if self.method.config.train.patience:
            batch = Batch(rows.z, rows.y, rows.a, rows.weight, {})
            self.log("validation_loss", self.method.label_loss(rows.logit, batch))

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        """Add a scalar to the history, W&B and the loggers. Lightning's further arguments are ignored.

        In `training_step` it is averaged over the steps and then over the sites by size. In `validation_step` it is
        averaged over all sites' rows.
        """
        if not isinstance(value, Tensor | int | float | np.number):
            raise TypeError(f"self.log takes a number, not a {type(value).__name__}. Pass a Metric to fit(metrics=).")
        scalar = self.as_tensor(value).to(self._like.dtype)
        self._logged[name] = scalar.expand(self._sites) if self.training and not self._alone else scalar.mean()

    def log_dict(self, dictionary: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """`log` each entry."""
        for name, value in dictionary.items():
            self.log(name, value)

    # AFed calls the methods below. A subclass has no need to.

    def join(self, fabric: Fabric) -> None:
        """Set up the networks and the optimizers under Fabric."""
        names, made = [objective.name for objective in self._all_objectives], self.configure_optimizers()
        optimizers = list(made) if isinstance(made, list | tuple) else [made]
        if len(optimizers) != len(names) or not all(isinstance(optimizer, Optimizer) for optimizer in optimizers):
            raise InputError(
                f"configure_optimizers must return one optimizer for each of these losses: {', '.join(names)}. "
                "For a learning rate schedule, set train.schedule."
            )
        if len(list(self.parameters())) > len(list(self.nets.parameters())):
            raise InputError(
                f"{type(self).__name__} has parameters of its own, which would never be averaged or saved. "
                "Add them as a network in `Method.networks`."
            )
        self._kinds = dict(zip(names, map(kind_of, optimizers), strict=True))
        self._moments = {name: MOMENTS[kind] for name, kind in self._kinds.items()}
        self._optimizers = dict(zip(names, fabric.setup(self, *optimizers)[1:], strict=True))
        self._autocast = fabric.autocast
        self.weights: Tensors = self.nets.state_dict()
        self.trainable = {name: weight for name, weight in self.nets.named_parameters() if weight.requires_grad}
        self._like = next(iter(self.trainable.values()))
        # For each parameter group: its first learning rate, and the names of its weights.
        named = {id(weight): name for name, weight in self.trainable.items()}
        self._groups = {
            name: [(group["lr"], {named.get(id(w)) for w in group["params"]}) for group in optimizer.param_groups]
            for name, optimizer in zip(names, optimizers, strict=True)
        }

    def fresh_moments(self) -> Tensors:
        """One site's optimizer state before its first step."""
        moments: Tensors = {}
        for objective in self._all_objectives:
            moments |= fresh_moments(self._kinds[objective.name], part(self.trainable, *objective.rates))
        return moments

    def as_tensor(self, array: Any) -> Tensor:
        """On this client's device, and if it holds floats, at the precision of the weights."""
        tensor = torch.as_tensor(array)
        return tensor.detach().to(self._like.device, self._like.dtype if tensor.is_floating_point() else None)

    @torch.no_grad()
    def load_weights(self, weights: Tensors) -> None:
        """Copy these entries of the state dict into the networks."""
        for name, value in weights.items():
            self.weights[name].copy_(value)

    def load_sites(self, weights: Tensors, state: Tensors, visible: Iterable[str]) -> None:
        """Begin from a copy of these weights, with this state, which training changes. Both are [sites, ...].

        The method's hooks are given the `visible` entries of the state.
        """
        self._alone, self._visible = len(state["counts"]) == 1, list(visible)
        if self._alone:
            # The site before may have failed between a backward pass and its step.
            self.nets.zero_grad()
            self.load_weights({name: stack[0] for name, stack in weights.items()})
            self.stack = {name: self.weights[name][None] for name in weights}
        else:
            self.stack = {name: working_copy(stack) for name, stack in weights.items()}
        self.state = {name: _laid_out(value, self.stack.get(name.partition("/")[0])) for name, value in state.items()}
        lift_squares(self.state)

    def train_phase(
        self, objectives: list[Objective], batches: Iterable[Batch], briefing: Tensors, decay: float
    ) -> Tensors:
        """Take a step on each batch. Returns each site's mean of all that was logged, [sites, ...]."""
        self.objectives, self.briefing = objectives, briefing
        sites, numbers = len(self.state["counts"]), count()
        sums: Tensors = {}
        steps: Tensors = defaultdict(lambda: self._like.new_zeros(sites))
        for active, run in groupby(batches, lambda batch: 1 if self._alone else len(batch.y)):
            with self._stepping(active, decay):
                logs = [self._logs_of(self.training_step, batch, next(numbers)) for batch in run]
            for name in dict.fromkeys(chain(*logs)):
                values = torch.stack([logged[name] for logged in logs if name in logged])
                total = values.sum(0)
                shape = total.shape if self._alone else total.shape[1:]
                sums.setdefault(name, total.new_zeros(sites, *shape))[:active] += total
                steps[name][:active] += len(values)
        return {name: total / steps[name].view(-1, *[1] * (total.dim() - 1)) for name, total in sums.items()}

    def validate(self, pieces: Iterable[Scored]) -> tuple[Tensor, dict[str, np.ndarray]]:
        """The confusion counts [groups + 1, label, prediction], and for each logged name its (sum, rows)."""
        self.validation.reset()
        sums: dict[str, Any] = defaultdict(float)
        for number, rows in enumerate(pieces):
            times = [(rows.weight * _WEIGHT_SCALE).round().long()] if self.method.config.data.weight else []
            self.validation.update(self.method.predicted(rows.logit), rows.y, rows.a, *times)
            for name, value in self._logs_of(self.validation_step, rows, number).items():
                sums[name] += rows.weight.sum().item() * np.array([value.nan_to_num().item(), 1])
        return self.validation.counts, sums

    def _logs_of(self, step: Any, batch: Batch | Scored, number: int) -> Tensors:
        self._logged.clear()
        if isinstance(returned := step(batch, number), Tensor) and self.training and "loss" not in self._logged:
            self.log("loss", returned)
        return dict(self._logged)

    def _losses(self, objective: Objective, batch: Batch) -> Tensors:
        """Each site's terms. A lone site runs the networks as they are, which suits any module and any loss."""
        if self._alone:
            return objective.loss(self.nets, batch, self.briefing, self._site_state)
        groups = (self._active, batch.noise, self._site_state)

        # The arguments go in flat, because vmap's overhead grows with their nesting.
        def loss(x: Tensor, y: Tensor, a: Tensor, mask: Tensor, *flat: Tensor) -> Tensors:
            values = iter(flat)
            weights, noise, state = ({name: next(values) for name in group} for group in groups)
            arguments = (objective.loss, Batch(x, y, a, mask, noise), self.briefing, state)
            return functional_call(self.nets, weights, arguments, tie_weights=False)

        return vmap(loss)(*batch[:4], *(value for group in groups for value in group.values()))

    def _adjust(self, gradients: Tensors) -> None:
        """Clip each site's gradient and apply the method's hook, in place, which keeps the memory layout."""
        most = self.method.config.train.gradient_clip_val
        if not (most or overrides(type(self.method), "transform_gradients")):
            return

        def adjusted(gradients: Tensors, state: Tensors) -> Tensors:
            if most:
                norm = torch.stack([gradient.square().sum() for gradient in gradients.values()]).sum().sqrt()
                scale = (most / (norm + 1e-6)).clamp(max=1)
                gradients = {name: scale * gradient for name, gradient in gradients.items()}
            return gradients | self.method.transform_gradients(gradients, self.briefing, state)

        with torch.no_grad():
            for name, gradient in (adjusted if self._alone else vmap(adjusted))(gradients, self._site_state).items():
                gradients[name].copy_(gradient)

    @contextmanager
    def _stepping(self, active: int, decay: float) -> Iterator[None]:
        """Point the losses and the optimizers at the first `active` sites of the stack."""
        self._sites, index = active, 0 if self._alone else slice(active)
        self._site_state = {name: self.state[name][index] for name in self._visible}
        self._active = {} if self._alone else {name: value[index].detach() for name, value in self.stack.items()}
        self._leaves: dict[str, Tensors] = {}
        self._stepped: dict[str, list[tuple[str, Any, Tensor]]] = {}
        for objective in self.objectives:
            leaves = part(self.trainable, *objective.rates)
            stepped: list[tuple[str, Any, Tensor]] = [(name, 0, leaf) for name, leaf in leaves.items()]
            if not self._alone:
                leaves = {name: self._active[name].requires_grad_() for name in leaves}
                runs = self._equal_steps(objective, next(iter(leaves)), active)
                stepped = [(name, run, self.stack[name][run]) for name in leaves for run in runs]
            self._leaves[objective.name], self._stepped[objective.name] = leaves, stepped
            self._point_optimizer(objective, decay)
        yield
        # The optimizer counted the steps of only the first site in each run.
        for objective in self.objectives:
            if self._moments[objective.name] and not self._alone:
                for name, sites, _ in self._stepped[objective.name]:
                    steps = self.state[f"{name}/step"][sites]
                    steps[1:] = steps[0]

    def _equal_steps(self, objective: Objective, weight: str, active: int) -> list[slice]:
        """Runs of sites that have taken equally many steps, since an optimizer keeps one count for each tensor."""
        if not self._moments[objective.name]:
            return [slice(active)]
        changes = self.state[f"{weight}/step"][:active].diff().nonzero()[:, 0] + 1
        return [slice(*ends) for ends in pairwise([0, *changes.tolist(), active])]

    def _point_optimizer(self, objective: Objective, decay: float) -> None:
        optimizer, stepped = self._optimizers[objective.name], self._stepped[objective.name]
        for group, (lr, names) in zip(optimizer.param_groups, self._groups[objective.name], strict=True):
            group["params"], group["lr"] = [weight for name, _, weight in stepped if name in names], lr * decay
        optimizer.state.clear()
        for name, sites, weight in stepped:
            if moments := {moment: self.state[f"{name}/{moment}"][sites] for moment in self._moments[objective.name]}:
                optimizer.state[weight] = moments if self._alone else moments | {"step": moments["step"][0]}


def working_copy(stack: Tensor) -> Tensor:
    """Matrices are stored transposed, which is how their gradients arrive. Work across layouts takes twice as long."""
    if stack.dim() == 3 and stack.shape[1] > 1:
        return stack.mT.clone(memory_format=torch.contiguous_format).mT
    return stack.clone(memory_format=torch.contiguous_format)


def _laid_out(moment: Tensor, weight: Tensor | None) -> Tensor:
    """Fused Adam reads a weight and its moments in memory order, so they need the same layout."""
    if weight is None or weight.shape != moment.shape or weight.stride() == moment.stride():
        return moment
    return torch.empty_like(weight).copy_(moment)
