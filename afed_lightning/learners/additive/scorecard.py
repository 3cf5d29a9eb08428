"""A fitted scorecard: the risk's points, and the decision's points at any point of the front."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from afed_lightning.config import Config
from afed_lightning.config.scorecard import ScorecardConfig
from afed_lightning.data.columns.schema import Schema
from afed_lightning.fairness.decision import Decision
from afed_lightning.learners.additive.layout import Layout

if TYPE_CHECKING:
    from afed_lightning.fairness.postprocessing import PostProcessing

#: An outcome is rare if the plain threshold selects under this share of as many rows as have it.
_RARE = 0.25


@dataclass(frozen=True)
class Scorecard:
    """Points are log-odds. A row's logit is the sum of its cells' risk, and its margin that of their decision points.

    The decision's points are β − logit(threshold) − Σ cₖ·gₖ, made monotone. Here cₖ is what the limits charge for
    selecting a row of kind k (a stratum, group and label), and gₖ is the additive fit of being of that kind, among
    the rows near the threshold. So the decision needs neither the group nor a model of it.

    Attributes:
        layout: The cells.
        risk: β, [cells].
        directions: g, [cells, kinds].
        errors: The standard errors of β, [cells]. A private run has none.
    """

    layout: Layout
    risk: np.ndarray
    directions: np.ndarray
    errors: np.ndarray | None = None

    @property
    def basis(self) -> np.ndarray:
        """[cells, 2 + kinds]: the tables of which every decision's points are a mix."""
        return np.column_stack([np.eye(len(self.risk), 1), self.risk, self.directions])

    def mix(self, threshold: float, costs: np.ndarray) -> np.ndarray:
        """The weights of `basis` [2 + kinds, tables], for `costs` [tables, kinds] in log-odds."""
        first = np.tile([math.log((1 - threshold) / threshold), 1], (len(costs), 1))
        return np.hstack([first, -costs]).T

    def decision_points(self, decisions: Sequence[Decision]) -> np.ndarray:
        """[cells, decisions]."""
        free = np.zeros(self.directions.shape[1])
        mixes = [
            self.mix(decision.threshold, np.array([free if decision.budget is None else decision.point["costs"]]))
            for decision in decisions
        ]
        return self.layout.monotone(self.basis @ np.hstack(mixes))

    @staticmethod
    def stored(search: "PostProcessing", gains: np.ndarray) -> dict[str, Any]:
        """What a point of the front keeps of its `gains` [strata, groups, label]."""
        return {"gains": gains.reshape(-1, 2).tolist(), "costs": costs_of(search, gains[None])[0].tolist()}

    def check(self, schema: Schema, decision: Decision) -> None:
        """Raise `ValueError` unless the stored parts fit one another, and hold finite numbers."""
        layout = self.layout
        for term in layout.terms:
            slots, bins = [schema.inputs[column].slots for column in term.columns], set(range(len(term.rows)))
            if slots != list(map(len, term.parts)) or len(term.bins) != np.prod(term.shape) or set(term.bins) - bins:
                raise ValueError("a term does not fit its columns")
        points = self.decision_points(
            [decision, *(replace(decision, budget=point["budget"]) for point in decision.front)]
        )
        if self.risk.shape != (len(layout),) or (self.errors is not None and self.errors.shape != self.risk.shape):
            raise ValueError("the points do not fit the terms")
        if not np.isfinite(points).all() or bool(layout.base) != bool(schema.base):
            raise ValueError("some points are not finite numbers, or model.base is lost")

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its fields of `model.json`, and the arrays of `model.safetensors`."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {"learner": "additive", "sites": [], "layout": asdict(self.layout)}, arrays


def plain_threshold(config: Config, by_label: np.ndarray) -> float:
    """`decision.threshold`, moved by the class weight. The weight stays out of the fit, so the score is calibrated."""
    threshold, weight = config.decision.threshold, config.train.class_weight
    weight = max(by_label[0], 1) / max(by_label[1], 1) if weight == "balanced" else weight
    utility = np.array([-threshold, (1 - threshold) * weight])
    utility /= np.abs(utility).mean()
    return float(-utility[0] / np.ptp(utility))


def share_for_rare(config: Config, selected: float, rate: float) -> tuple[float | None, list[str]]:
    """The share to select in place of the plain threshold's, if the outcome is rare, and the note that says so.

    Args:
        config: The run's settings. A threshold or a class weight that the user chose is kept.
        selected: The share of training rows that the plain threshold selects.
        rate: The share that has the label.
    """
    assert isinstance(config.method, ScorecardConfig)
    chosen = config.decision.threshold != 0.5 or config.train.class_weight != 1
    if chosen or not config.method.match_rate or selected >= _RARE * rate:
        return None, []
    return rate, [
        f"The outcome is rare: {rate:.1%} of training rows have it, and a threshold of 0.5 would select "
        f"{selected:.1%}. So the scorecard selects the {rate:.1%} with the highest risk. To choose for yourself, set "
        "decision.share or decision.threshold."
    ]


def costs_of(search: "PostProcessing", gains: np.ndarray) -> np.ndarray:
    """What the limits charge for selecting each kind of row, in log-odds: [candidates, kinds].

    The utility's slope in the logit is 2t(1 − t) at a threshold t. Any scale gives the same tables, but that of a rare
    outcome would make the search's first steps far too long, so it is always that of t = ½.
    """
    return 2 * search.costs(gains).reshape(len(gains), -1)
