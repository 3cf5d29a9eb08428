"""Name the limits, and get the most accurate model within them.

The best rule under such constraints is a known function of P(a, y | x) (Menon and Williamson 2018). So the
networks learn that with no penalty, and post-processing finds the rule from counts alone. A model is fairer on rows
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
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.postprocessing import PostProcessing
from afed_lightning.federation.requests import Request
from afed_lightning.learners.neural import rules
from afed_lightning.learners.neural.folds import each_member, ensemble
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.networks import AttributeHead, Networks, Tensors
from afed_lightning.learners.neural.protocol import Batch, Server
from afed_lightning.methods.penalties import attribute_loss
from afed_lightning.metrics.confusion import one_against_rest
from afed_lightning.metrics.rates import CONDITIONS

S = TypeVar("S", bound=RuleConfig)


def splits_agree(train: np.ndarray, validation: np.ndarray, conditions: np.ndarray) -> bool:
    """Whether some rules do the same on both splits. Both are counts [rules, groups + 1, label, prediction].

    They disagree when accuracy or a cell's selection rate differs by over three standard errors and two points.
    """

    def outcomes(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        right, rows = counts.trace(axis1=2, axis2=3).sum(1), counts.sum((1, 2, 3))
        counts = np.concatenate([one_against_rest(rule) for rule in counts])
        selected, cells = (conditions @ part[:, :-1].mT for part in (counts[..., 1], counts.sum(-1)))
        return np.append(right, selected), np.append(rows, cells)

    (hits, rows), (held_hits, held_rows) = outcomes(train), outcomes(validation)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = (hits + held_hits) / (rows + held_rows)
        error = np.sqrt(pooled * (1 - pooled) * (1 / rows + 1 / held_rows))
        return not (np.abs(hits / rows - held_hits / held_rows) > np.maximum(3 * error, 0.02)).any()


class PostProcessed(Method[S]):
    """The label head learns P(y | x), and the attribute head P(a | x, y). Their product is q(a, y | x).

    A row is selected where Σ q(a, y | x)·w(a, y) > 0, with the gains w that `PostProcessing` finds.
    """

    def __init__(self, config: Config, counts: torch.Tensor) -> None:
        super().__init__(config, counts)
        self.folds = self.settings.folds
        #: Whether each site has a limit of its own, for which the attribute head is told the site.
        self.sited = "site" in self.settings.limits()
        # The class weights go into the rule and not the loss, so that the score stays a probability.
        self._rule_weights, self.class_weights = self.class_weights, [1.0] * self.classes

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
        """Solve for the rule, on the rows that `method.solve_on` names.

        A lone model that overfits is fair on its training rows only, while validation rows alone are noisy.
        """
        solve_on = self.settings.solve_on
        threshold = super().decide(server).threshold if self.config.decision.share else None
        if solve_on == "train" or (solve_on == "auto" and self.folds > 1):
            return self._solve(server, ["train"], threshold)
        if solve_on != "validation":
            decision = self._solve(server, ["train", "validation"], threshold)
            if solve_on == "all" or self._generalises(server, decision):
                return decision
        return self._solve(server, ["validation"], threshold)

    def _solve(self, server: Server, splits: Sequence[Split], threshold: float | None) -> Decision:
        # Where a group's gains are near 0, or in a tail of the scores, the members' mean does not select as many rows
        # as each of them does. Stored runs, which have one candidate, allow for that only under equalized odds.
        corrected = self.settings.candidates > 1 or self.settings.fairness == "eodds" or self.config.decision.share
        members = {"train": self.folds if corrected else 1}

        def count(gains: np.ndarray) -> np.ndarray:
            return np.sum([self._count(server, gains, split, members.get(split, 1)) for split in splits], 0)

        sample = rules.measure_sample(server, splits, self.sited or self.personal, bool(self.config.data.weight))
        step = PostProcessing(
            self.config, self.schema.grouping, self.sites, sample, threshold, class_weights=self._rule_weights
        )
        decision = step.solve_alone(count) if self.personal else step.solve(count)
        return replace(decision, solved_on=list(splits), folds=self.folds)

    def _generalises(self, server: Server, decision: Decision) -> bool:
        # Judged at the two ends of the front, so that the front does not depend on the budget that was named.
        gains = np.array([decision.front[end]["gains"] for end in (0, -1)])
        gains = gains if decision.sites else gains[:, None]
        train, validation = (self._count(server, gains, split).sum(1) for split in ("train", "validation"))
        return splits_agree(train, validation, np.array(CONDITIONS[self.settings.fairness]))

    def _count(self, server: Server, gains: np.ndarray, split: Split, members: int = 1) -> np.ndarray:
        by_site, weighted = self.sited or self.personal, bool(self.config.data.weight)
        return rules.count_selected(server, gains, split, by_site, members, weighted)


class Budget(PostProcessed[BudgetConfig]):
    """The most accurate decisions within the limits that are named, and their whole front, from one training run."""

    Settings = BudgetConfig

    @classmethod
    def asks(cls, config: Config) -> list[Request]:
        """Only a limit at each site needs counts site by site."""
        measures = [
            rules.sample_sizes,
            rules.weight_selected_by_rules if config.data.weight else rules.selected_by_rules,
        ]
        sited = getattr(config.method, "site_budget", None) is not None
        return [*super().asks(config), *filter(None, (m.by_site if sited else m.summed for m in measures))]
