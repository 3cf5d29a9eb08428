"""Name the limits, and get the most accurate model within them.

The best rule under such constraints is a known function of P(a, y | x) (Menon and Williamson 2018). So the
networks learn that with no penalty, and the closing step finds the rule from counts alone. A model is fairer on rows
that it has learnt than on new ones, so each row is counted by the member of an ensemble that did not train on it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from afed_lightning.config import Config
from afed_lightning.config.methods import BudgetConfig, RuleConfig
from afed_lightning.data.dataset import Split
from afed_lightning.errors import TrainingError
from afed_lightning.fairness import remarks
from afed_lightning.fairness.constraints import Constraint, constraints
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.multipliers import Ask, RowsChanged, Search, opening, solve, splits_agree
from afed_lightning.federation.requests import Request
from afed_lightning.learners.neural import measurements
from afed_lightning.learners.neural.folds import each_member, ensemble
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import AttributeHead, Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, Server
from afed_lightning.learners.neural.rules import count_selected, selected_by_rules
from afed_lightning.methods.penalties import attribute_loss
from afed_lightning.metrics.limits import named
from afed_lightning.metrics.rates import CONDITIONS, has_collapsed

S = TypeVar("S", bound=RuleConfig)

#: How often the search may begin again because a site left or came back.
_ATTEMPTS = 5


class PostProcessed(Method[S]):
    """The label head learns P(y | x), and the attribute head P(a | x, y)."""

    def __init__(self, config: Config, counts: torch.Tensor) -> None:
        super().__init__(config, counts)
        self.folds = self.settings.folds
        #: Whether each site has a limit of its own, for which the attribute head is told the site.
        self.sited = "site" in self.settings.limits()
        # The class weight goes into the rule, so that the score stays a probability.
        threshold = config.decision.threshold
        utility = np.array([-threshold, (1 - threshold) * self.positive_weight])
        utility = utility if self.classes == 2 else np.diag(self.class_weights)
        self.utility, self.class_weights = utility * self.classes / np.abs(utility).sum(), [1.0] * self.classes

    def build(self, extractor: Callable[[], nn.Module]) -> Networks:
        return ensemble([Method.build(self, extractor) for _ in range(self.folds)])

    def networks(self) -> dict[str, nn.Module]:
        model, sites = self.config.model, len(self.sites) if self.sited else 0
        return {"attribute_head": AttributeHead(model.latent, model.head, self.groups, self.classes, sites)}

    def rates(self) -> dict[str, float]:
        return super().rates() | {"attribute_head": self.config.train.lr}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        """The members' losses add up, so that each gets the gradient that it would alone."""
        z, weight = nets.extractor(batch.x), None
        logit = each_member(nets.label_head, z)
        by_label = each_member(nets.attribute_head, z, state["site"] if self.sited else None)
        rows, scale = batch._replace(y=batch.y.expand(self.folds, -1)), self.folds / max(self.folds - 1, 1)
        if self.folds > 1:
            weight = batch.noise["fold"] != torch.arange(self.folds, device=z.device).unsqueeze(-1)
            rows = rows._replace(a=batch.a.where(weight, self.groups))
        label = scale * self.label_loss(logit, rows, weight)
        given_label = by_label.gather(2, batch.y.view(-1, 1, 1).expand_as(by_label[:, :, :1])).squeeze(2)
        attribute = scale * attribute_loss(given_label, rows)
        loss = label + self.settings.attribute_weight * attribute
        return {"loss": loss, "label_loss": label / self.folds, "attribute_loss": attribute / self.folds}

    def decide(self, server: Server) -> Decision:
        """A lone model that overfits is fair on its training rows only, while validation rows alone are noisy."""
        solve_on = self.settings.solve_on
        if solve_on == "train" or (solve_on == "auto" and self.folds > 1):
            return self._solve_steadily(server, ["train"])
        if solve_on != "validation":
            decision = self._solve_steadily(server, ["train", "validation"])
            if solve_on == "all" or self._generalises(server, decision):
                return decision
        return self._solve_steadily(server, ["validation"])

    def solve(self, ask: Ask, unit_size: float) -> Decision:
        """The rule for the rows that `ask` counts."""
        raise NotImplementedError

    def constraints(self, opened: np.ndarray, unit_size: float) -> list[Constraint]:
        return constraints(self.settings, self.schema.grouping, opened[0].sum(-1), unit_size)

    def _solve_steadily(self, server: Server, splits: Sequence[Split]) -> Decision:
        # Only equalized odds can bring a group's gains for both labels near 0. The models' own errors then decide,
        # and their mean no longer selects as many rows as each of them does.
        members = {"train": self.folds if self.settings.fairness == "eodds" else 1}
        by_site = self.sited or self.personal

        def ask(gains: np.ndarray) -> np.ndarray:
            return np.sum([count_selected(server, gains, split, by_site, members.get(split, 1)) for split in splits], 0)

        units = server.measure(measurements.units, splits[0])
        unit_size = max((units["unit_rows"].sum() / units["rows"].sum().clamp(min=1)).item(), 1)
        for _ in range(_ATTEMPTS):
            try:
                return replace(self.solve(ask, unit_size), solved_on=list(splits), folds=self.folds)
            except RowsChanged:
                continue
        raise TrainingError("Sites kept leaving and coming back during the search for the rule. Resume the run.")

    def _generalises(self, server: Server, decision: Decision) -> bool:
        # Judged at the two ends of the front, so that the front does not depend on the budget that was named.
        gains = np.array([decision.front[end]["gains"] for end in (0, -1)]).reshape(
            2, -1, self.groups, *self.utility.shape
        )
        train, validation = (count_selected(server, gains, split)[:, 0] for split in ("train", "validation"))
        return splits_agree(train, validation, np.array(CONDITIONS[self.settings.fairness]))


class Budget(PostProcessed[BudgetConfig]):
    Settings = BudgetConfig
    measures = (measurements.changes,)

    @classmethod
    def asks(cls, config: Config) -> list[Request]:
        """Only a limit at each site needs counts site by site."""
        sited = isinstance(config.method, BudgetConfig) and config.method.site_budget is not None
        return [*super().asks(config), *(selected_by_rules.requests if sited else [selected_by_rules.summed])]

    def solve(self, ask: Ask, unit_size: float) -> Decision:
        own = self.settings
        opened = ask(opening(self.utility, len(self.sites) if self.sited else 1, self.groups))
        limits = self.constraints(opened, unit_size)
        search = Search(limits, self.utility, opened)
        solve([search], ask, own.exchanges)

        chosen = search.counts[search.named]
        notes = remarks.small_groups(limits, self.schema.grouping, self.config.data, self.sites)
        if own.confidence is not None:
            # The named rule may be a constant, whose rates have no error. The unconstrained rule's have.
            notes += remarks.too_few_rows(limits, opened[:1], own.confidence)
        constant = has_collapsed(chosen) and not has_collapsed(opened[0])
        front = [
            {"budget": budget, "gains": (gains if self.sited else gains[0]).tolist()}
            for budget, gains in zip(search.budgets.tolist(), search.best, strict=True)
        ]
        return Decision(
            self.config.decision.threshold,
            limits[0].value,
            limits[0].kind,
            front,
            limits=[limit.limit for limit in limits],
            sites=list(self.sites) if self.sited else [],
            notes=notes,
            constant=self._culprits(ask, limits, opened) if constant else [],
        )

    def _culprits(self, ask: Ask, limits: list[Constraint], opened: np.ndarray) -> list[str]:
        """The fewest limits that only a constant meets: each is left out in turn, and stays out if that is no help."""
        needed = limits
        for limit in limits:
            if others := [other for other in needed if other is not limit]:
                search = Search(others, self.utility, opened, whole_front=False)
                solve([search], ask, self.settings.exchanges)
                needed = others if has_collapsed(search.counts[0]) else needed
        return [named(limit.limit) for limit in needed]
