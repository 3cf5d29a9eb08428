"""Name the gap, and get the most accurate model within it.

The best rule under a gap constraint is a known function of P(a, y | x) (Menon and Williamson 2018). So the
networks learn that with no penalty, and the closing step finds the rule from counts alone.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from afed_lightning.boundary.question import Field
from afed_lightning.config import Config
from afed_lightning.data.dataset import Split
from afed_lightning.methods.base.measurements import measurement
from afed_lightning.methods.base.method import Method
from afed_lightning.methods.base.multipliers import Problem, solve, splits_agree
from afed_lightning.methods.base.penalties import attribute_loss
from afed_lightning.methods.base.protocol import Batch, Scored, Server
from afed_lightning.methods.base.settings import BudgetConfig
from afed_lightning.metrics.budgets import point_within
from afed_lightning.metrics.figures import CONDITIONS
from afed_lightning.models.decision import Decision, gainful
from afed_lightning.models.networks import AttributeHead, Networks, Tensors


@measurement(
    "In the search for the rule",
    selected=Field("The rows that each candidate rule selects, by group and label"),
    rows=Field("Rows by group and label"),
)
def selected_by_rules(nets: Networks, rows: Scored, gains: torch.Tensor) -> Tensors:
    return {"selected": gainful(nets, rows.z, rows.logit, gains), "rows": torch.ones_like(rows.y)}


def count_selected(server: Server, gains: np.ndarray, split: Split) -> np.ndarray:
    """Ask the sites about many rules [rules, groups, label] at once. Returns [rules, groups + 1, label, prediction]."""
    answer = server.measure(selected_by_rules, split, gains=gains)
    selected = answer["selected"].permute(2, 0, 1)
    return torch.stack([answer["rows"] - selected, selected], dim=-1).numpy()


class Budget(Method[BudgetConfig]):
    """The label head learns P(y | x), and the attribute head P(a | x, y)."""

    Settings = BudgetConfig
    measures = (selected_by_rules,)

    def __init__(self, config: Config, counts: torch.Tensor) -> None:
        super().__init__(config, counts)
        # The class weight goes into the rule, so that the score stays a probability.
        threshold = config.decision.threshold
        self.worth = np.array([-threshold, (1 - threshold) * self.positive_weight])
        self.positive_weight = 1.0

    def networks(self) -> dict[str, nn.Module]:
        model = self.config.model
        return {"attribute_head": AttributeHead(model.latent, model.head, self.groups, labels=2)}

    def rates(self) -> dict[str, float]:
        return super().rates() | {"attribute_head": self.config.train.lr}

    def loss(self, nets: Networks, batch: Batch, briefing: Tensors, state: Tensors) -> Tensors:
        z = nets.extractor(batch.x)
        by_label = nets.attribute_head(z)
        label = self.label_loss(nets.label_head(z), batch)
        attribute = attribute_loss(torch.where(batch.y.unsqueeze(-1) == 1, by_label[:, 1], by_label[:, 0]), batch)
        loss = label + self.settings.attribute_weight * attribute
        return {"loss": loss, "label_loss": label, "attribute_loss": attribute}

    def decide(self, server: Server) -> Decision:
        """A model that overfits is fair on its training rows only, while validation rows alone are noisy."""
        if self.settings.solve_on == "train":
            return self._solve(server, ["train"])
        if self.settings.solve_on != "validation":
            decision = self._solve(server, ["train", "validation"])
            if self.settings.solve_on == "all" or self._generalises(server, decision):
                return decision
        return self._solve(server, ["validation"])

    def _solve(self, server: Server, splits: Sequence[Split]) -> Decision:
        own = self.settings
        problem = Problem(
            ask=lambda gains: np.sum([count_selected(server, gains, split) for split in splits], axis=0),
            groups=self.groups,
            conditions=np.array(CONDITIONS[own.fairness]),
            worth=self.worth / np.abs(self.worth).mean(),
            kind="gap" if own.ratio is None else "ratio",
        )
        budget = own.budget if own.ratio is None else own.ratio
        front = [{"budget": limit, "gains": gains.tolist()} for limit, gains in solve(problem, budget, own.exchanges)]
        return Decision(self.config.decision.threshold, budget, problem.kind, front, list(splits))

    def _generalises(self, server: Server, decision: Decision) -> bool:
        # Judged at the two ends of the front, so that the front does not depend on the budget that was named.
        ends = [point_within(decision.front, limit, decision.kind) for limit in (0.0, 1.0)]
        gains = np.array([end["gains"] for end in ends if end])
        train, validation = (count_selected(server, gains, split) for split in ("train", "validation"))
        return splits_agree(train, validation, np.array(CONDITIONS[self.settings.fairness]))
