"""The client: one LightningModule that trains a cohort of one or more sites, stacked along a leading axis."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.func import vmap
from torch.optim import Optimizer

from afed_lightning.learners.neural.layout import laid_out, working_copy
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import Networks, Tensors, part
from afed_lightning.learners.neural.optimizers import MOMENTS, OPTIMIZERS, fresh_moments, lift_squares
from afed_lightning.learners.neural.protocol import Batch, Objective, Scored
from afed_lightning.learners.neural.slots import WeightSlots
from afed_lightning.metrics.counts import GroupCounts


class Client(LightningModule):
    """The extractor, the heads and the GAN, with an optimizer for each of the method's objectives.

    Fabric keeps every module that it sets up, so a process has one `Client`, which takes on each cohort in turn.
    The optimizers act element by element, so one step on a stack is a step on each of its sites.
    """

    def __init__(self, nets: Networks, method: Method[Any]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.nets, self.method = nets, method
        self.validation = GroupCounts(method.groups, method.classes, sync_on_compute=False)
        self.phases = method.phases()
        self.objectives = [objective for phase in self.phases for objective in phase.objectives]
        #: The networks that clients train.
        self.trained = [network for objective in self.objectives for network in objective.rates]
        #: The cohort in training: its weights, and its sites' moments and other state, all [sites, ...].
        self.stack: Tensors = {}
        self.state: Tensors = {}

    def join(self, fabric: Fabric) -> None:
        fabric.setup(self, *self.configure_optimizers())
        optimizers: Any = self.optimizers()
        names = [objective.name for objective in self.objectives]
        self._optimizer: dict[str, Optimizer] = dict(zip(names, optimizers if names[1:] else [optimizers], strict=True))
        self._autocast = fabric.autocast
        self.weights: Tensors = self.nets.state_dict()
        self.trainable = {name: weight for name, weight in self.nets.named_parameters() if weight.requires_grad}
        self._slots = WeightSlots(self.nets)
        self._like = next(iter(self.trainable.values()))

    def configure_optimizers(self) -> list[Optimizer]:
        """A parameter group for each rate. `_stepping` points the groups at the cohort's weights."""
        return [
            OPTIMIZERS[objective.optimizer](
                [
                    {
                        "params": [weight for name in names for weight in self.nets.get_submodule(name).parameters()],
                        "lr": lr,
                    }
                    for lr, names in _by_rate(objective).items()
                ]
            )
            for objective in self.objectives
        ]

    def fresh_moments(self) -> Tensors:
        moments: Tensors = {}
        for objective in self.objectives:
            moments |= fresh_moments(objective.optimizer, part(self.trainable, *objective.rates))
        return moments

    def as_tensor(self, array: np.ndarray | Tensor) -> Tensor:
        """On this client's device, and if it holds floats, at the precision of the weights."""
        tensor = torch.as_tensor(array)
        return tensor.detach().to(self._like.device, self._like.dtype if tensor.is_floating_point() else None)

    @torch.no_grad()
    def take(self, weights: Tensors) -> None:
        """Load weights into the networks themselves."""
        for name, value in weights.items():
            self.weights[name].copy_(value)

    def take_cohort(self, weights: Tensors, state: Tensors) -> None:
        """Start from a copy of these weights, with this state, which training changes. Both are [sites, ...]."""
        self._alone = len(state["counts"]) == 1
        if self._alone:
            self.take({name: stack[0] for name, stack in weights.items()})
            self.stack = {name: self.weights[name][None] for name in weights}
        else:
            self.stack = {name: working_copy(stack) for name, stack in weights.items()}
        self.state = {name: laid_out(value, self.stack.get(name.partition("/")[0])) for name, value in state.items()}
        lift_squares(self.state)

    def train_phase(
        self, objectives: list[Objective], batches: Iterable[Batch], briefing: Tensors, decay: float
    ) -> Tensors:
        """Take a step on each batch. Returns each site's mean reports, [sites, ...]."""
        sites = len(self.state["counts"])
        sums: Tensors = {}
        steps = self._like.new_zeros(sites)
        for active, run in groupby(batches, lambda batch: 1 if self._alone else len(batch.y)):
            with self._stepping(objectives, active, decay):
                found = [self.training_step(batch, objectives, briefing) for batch in run]
            steps[:active] += len(found)
            for name in found[0]:
                total = torch.stack([reports[name] for reports in found]).sum(0)
                sums.setdefault(name, total.new_zeros(sites, *total.shape[0 if self._alone else 1 :]))[:active] += total
        return {name: total / steps.view(-1, *[1] * (total.dim() - 1)) for name, total in sums.items()}

    def training_step(self, batch: Batch, objectives: list[Objective], briefing: Tensors) -> Tensors:
        reports: Tensors = {}
        for objective in objectives:
            leaves = self._leaves[objective.name]
            # Around several steps, autocast would keep using the first weights.
            with self._autocast():
                terms = self._losses(objective, batch, briefing)
            batch = batch._replace(noise=batch.noise | {name: terms.pop(name) for name in objective.hands_on})
            # No site's loss depends on another's weights, so the sum's gradient is each site's own.
            # G's loss passes through D, whose gradients are not wanted.
            self.manual_backward(terms["loss"].sum(), inputs=list(leaves.values()))
            for name, sites, weight in self._stepped[objective.name]:
                gradient = leaves[name].grad
                weight.grad = None if gradient is None else (gradient[None] if self._alone else gradient[sites])
            self._optimizer[objective.name].step()
            for leaf in leaves.values():
                leaf.grad = None
            reports |= {objective.name if name == "loss" else name: value.detach() for name, value in terms.items()}
        return reports

    def validation_step(self, rows: Scored) -> None:
        self.validation.update(self.method.predicted(rows.logit), rows.y, rows.a)

    def _losses(self, objective: Objective, batch: Batch, briefing: Tensors) -> Tensors:
        """Each site's terms. A lone site runs the networks as they are, which suits any module and any loss."""
        if self._alone:
            return objective.loss(self.nets, batch, briefing, self._own)
        groups = (self._active, batch.noise, self._own)

        # The arguments go in flat, because vmap's overhead grows with their nesting.
        def loss(x: Tensor, y: Tensor, a: Tensor, mask: Tensor, *flat: Tensor) -> Tensors:
            values = iter(flat)
            weights, noise, state = ({name: next(values) for name in group} for group in groups)
            with self._slots.holding(weights):
                return objective.loss(self.nets, Batch(x, y, a, mask, noise), briefing, state)

        return vmap(loss)(*batch[:4], *(value for group in groups for value in group.values()))

    @contextmanager
    def _stepping(self, objectives: list[Objective], active: int, decay: float) -> Iterator[None]:
        """Point the losses and the optimizers at the first `active` sites of the cohort."""
        index = 0 if self._alone else slice(active)
        self._own = {name: value[index] for name, value in self.state.items() if "/" not in name}
        self._active = {} if self._alone else {name: value[index].detach() for name, value in self.stack.items()}
        self._leaves: dict[str, Tensors] = {}
        self._stepped: dict[str, list[tuple[str, slice, Tensor]]] = {}
        for objective in objectives:
            leaves = part(self.trainable, *objective.rates)
            if not self._alone:
                leaves = {name: self._active[name].requires_grad_() for name in leaves}
            runs = self._equal_steps(objective, next(iter(leaves)), active)
            self._leaves[objective.name] = leaves
            self._stepped[objective.name] = [(name, run, self.stack[name][run]) for name in leaves for run in runs]
            self._point_optimizer(objective, decay)
        yield
        for objective in objectives:
            for name, sites, _ in self._stepped[objective.name] if MOMENTS[objective.optimizer] else []:
                steps = self.state[f"{name}/step"][sites]
                steps[1:] = steps[0]

    def _equal_steps(self, objective: Objective, weight: str, active: int) -> list[slice]:
        """Runs of sites that have taken equally many steps, since an optimizer keeps one count for each tensor."""
        if self._alone or not MOMENTS[objective.optimizer]:
            return [slice(active)]
        changes = self.state[f"{weight}/step"][:active].diff().nonzero()[:, 0] + 1
        return [slice(*ends) for ends in pairwise([0, *changes.tolist(), active])]

    def _point_optimizer(self, objective: Objective, decay: float) -> None:
        optimizer, stepped = self._optimizer[objective.name], self._stepped[objective.name]
        for group, (lr, networks) in zip(optimizer.param_groups, _by_rate(objective).items(), strict=True):
            group["params"] = [weight for name, _, weight in stepped if name.partition(".")[0] in networks]
            group["lr"] = lr * decay
        optimizer.state.clear()
        for name, sites, weight in stepped:
            if moments := {moment: self.state[f"{name}/{moment}"][sites] for moment in MOMENTS[objective.optimizer]}:
                optimizer.state[weight] = moments | {"step": moments["step"][0]}


def _by_rate(objective: Objective) -> dict[float, list[str]]:
    rates = objective.rates
    return {lr: [network for network in rates if rates[network] == lr] for lr in rates.values()}
