"""The client: a LightningModule that trains one site at a time. This is the reference for `stacked.py`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import SGD, Adam, Optimizer, RMSprop

from afed_lightning.federation.plans import PADDING, Orders, Plan
from afed_lightning.federation.rows import Rows
from afed_lightning.methods.base.method import Method
from afed_lightning.methods.base.protocol import Batch, Objective
from afed_lightning.models.networks import Networks, Tensors, part
from afed_lightning.models.optimizers import MOMENTS, fresh_moments

_OPTIMIZERS: dict[str, Any] = {"adam": partial(Adam, fused=True), "sgd": SGD, "rmsprop": RMSprop}


class Client(LightningModule):
    """The extractor, the heads and the GAN, with an optimizer for each of the method's objectives.

    A process has one `Client`, which takes on each of its sites in turn. All that belongs to a site, optimizer
    moments included, is plain tensors that are handed in.
    """

    def __init__(self, nets: Networks, method: Method[Any]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.nets, self.method = nets, method
        self.phases = method.phases()
        self.objectives = [objective for phase in self.phases for objective in phase.objectives]
        #: The networks that clients train, and so send back.
        self.trained = [network for objective in self.objectives for network in objective.rates]

    def join(self, fabric: Fabric) -> None:
        fabric.setup(self, *self.configure_optimizers())
        self.weights: Tensors = self.nets.state_dict()
        self.trainable = {name: weight for name, weight in self.nets.named_parameters() if weight.requires_grad}
        self._optimizers = dict(
            zip((objective.name for objective in self.objectives), self._fabric_optimizers, strict=True)
        )

    def configure_optimizers(self) -> list[Optimizer]:
        return [
            _OPTIMIZERS[objective.optimizer](
                [
                    {
                        "params": [p for p in self.nets.get_submodule(network).parameters() if p.requires_grad],
                        "lr": lr,
                    }
                    for network, lr in objective.rates.items()
                ]
            )
            for objective in self.objectives
        ]

    def autocast(self) -> AbstractContextManager[Any]:
        """For one forward pass only: around several steps, autocast would keep using the first weights."""
        assert self.fabric is not None
        return self.fabric.autocast()

    def fresh_moments(self) -> Tensors:
        moments: Tensors = {}
        for objective in self.objectives:
            moments |= fresh_moments(objective.optimizer, part(self.trainable, *objective.rates))
        return moments

    @torch.no_grad()
    def take(self, weights: Tensors) -> None:
        torch._foreach_copy_([self.weights[name] for name in weights], list(weights.values()))

    def train_site(self, rows: Rows, site: int, plans: list[Plan], orders: Orders, state: Tensors) -> Tensors:
        """One round from the weights last taken. Changes them and `state` in place, and returns the mean reports."""
        for objective in self.objectives:
            self._restore(objective, state, orders.decay)
        reports: dict[str, list[Tensor]] = defaultdict(list)
        for phase, plan in zip(self.phases, plans, strict=True):
            for batch in self._batches(rows, site, plan):
                for name, value in self.training_step(batch, phase.objectives, orders.briefing, state).items():
                    reports[name].append(value)
        return {name: torch.stack(values).mean(0) for name, values in reports.items()}

    def training_step(self, batch: Batch, objectives: list[Objective], briefing: Tensors, state: Tensors) -> Tensors:
        reports: Tensors = {}
        for objective in objectives:
            optimizer = self._optimizers[objective.name]
            with self.autocast():
                terms = objective.loss(self.nets, batch, briefing, state)
            optimizer.zero_grad()
            # G's loss passes through D, whose gradients are not wanted.
            self.manual_backward(terms["loss"], inputs=[p for group in optimizer.param_groups for p in group["params"]])
            optimizer.step()
            reports |= named_reports(objective, terms)
        return reports

    def _restore(self, objective: Objective, state: Tensors, decay: float) -> None:
        optimizer = self._optimizers[objective.name]
        for group, lr in zip(optimizer.param_groups, objective.rates.values(), strict=True):
            group["lr"] = lr * decay
        for name, weight in part(self.trainable, *objective.rates).items():
            optimizer.state[weight] = {moment: state[f"{name}/{moment}"] for moment in MOMENTS[objective.optimizer]}

    def _batches(self, rows: Rows, site: int, plan: Plan) -> Iterator[Batch]:
        span = rows.spans[site]
        noise = {name: self.as_tensor(draws) for name, draws in plan.noise.items()}
        whole = plan.batches.shape[1] == span.stop - span.start
        positions = None if whole else self.as_tensor(plan.batches + span.start)
        x = rows.whole(site) if whole else None
        mask = self.as_tensor(np.ones(plan.batches.shape[1]))
        for step, size in enumerate((plan.batches != PADDING).sum(1).tolist()):
            index = span if positions is None else positions[step, :size]
            draws = {name: values[step, :size] for name, values in noise.items()}
            yield Batch(rows.x(index) if x is None else x, rows.y[index], rows.a[index], mask[:size], draws)

    def as_tensor(self, array: np.ndarray | Tensor) -> Tensor:
        """On this client's device, and if it holds floats, at the precision of the weights."""
        tensor, like = torch.as_tensor(array), self.nets.label_head.output.bias
        return tensor.detach().to(like.device, like.dtype if tensor.is_floating_point() else None)


def named_reports(objective: Objective, terms: Tensors) -> Tensors:
    return {objective.name if name == "loss" else name: value.detach() for name, value in terms.items()}
