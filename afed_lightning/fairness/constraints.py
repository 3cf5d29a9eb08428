"""A limit as linear constraints on selection rates, which allow for the sampling error of those rates.

For each condition c and ordered pair of groups (g, h) the constraint is

    ρ·rate[c, g] − rate[c, h] + margin − slack ≤ ε.

A gap has ρ = 1 and ε = the budget; a ratio has ρ = the ratio and ε = 0. The margin keeps a promise, and the slack
keeps a rule from chasing noise. Counts are [rules, sites, groups + 1, label, prediction], with one site for the sum
of all. Multipliers are [rules, sites, conditions, g, h]. More than two classes each have conditions of their own, in
which a row is selected when it is given that class.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from afed_lightning.config.methods import LimitedConfig
from afed_lightning.metrics.confusion import Grouping, sides
from afed_lightning.metrics.limits import BudgetKind, Limit
from afed_lightning.metrics.rates import CONDITIONS

#: A promise's margin may take up this much of a limit. Rows that need more are too few for it.
_WIDEST_MARGIN = 0.9
#: Moving a group's gains by 1 flips every row that is known to be in it. A rule that needs far more is working on
#: rows whose group it can hardly tell, so the slack sets in between these two shifts.
_DEAR = (1.5, 3.5)


def as_gains(values: np.ndarray) -> np.ndarray:
    """[..., label, prediction] in the shape of gains, which of two classes keep only the positive prediction."""
    return values[..., 1] if values.shape[-1] == 2 else values


@dataclass(frozen=True)
class Constraint:
    kind: BudgetKind
    value: float
    fairness: str
    #: The sensitive column, or None for the intersections; its parts; and which groups make up each, [parts, groups].
    attribute: str | None
    parts: Sequence[str]
    members: np.ndarray
    #: The rows that the rule is solved on, [sites, groups + 1, label].
    counted: np.ndarray
    #: The mean size of a row's unit, and the standard deviation of the noise on each count.
    unit_size: float = 1
    noise: float = 0
    min_rows: int = 1
    slack: float = 0
    #: The margin, in standard errors.
    z: float = 0

    @cached_property
    def conditions(self) -> np.ndarray:
        """The labels whose rows each condition counts, [conditions, label]."""
        return np.concatenate(np.array(CONDITIONS[self.fairness]) @ sides(self.classes))

    @cached_property
    def hits(self) -> np.ndarray:
        """Which of those rows it counts as selected, [conditions, label × prediction]."""
        predictions = sides(self.classes)[:, 1].repeat(len(CONDITIONS[self.fairness]), 0)
        return (self.conditions[:, :, None] * predictions[:, None]).reshape(len(predictions), -1)

    @property
    def classes(self) -> int:
        return self.counted.shape[-1]

    @cached_property
    def rows(self) -> np.ndarray:
        """[sites, conditions, parts]."""
        return self._cells(self.counted, self.conditions)

    @cached_property
    def small(self) -> np.ndarray:
        return self.rows < self.min_rows * self.unit_size

    @cached_property
    def held(self) -> np.ndarray:
        """The cells that are constrained. The two largest always are, or the limit would mean nothing."""
        second = np.sort(self.rows, axis=-1)[..., -2:][..., :1]
        return (self.rows > 0) & (~self.small | (self.rows >= second))

    @cached_property
    def pairs(self) -> np.ndarray:
        return self.held[..., :, None] & self.held[..., None, :] & ~np.eye(len(self.parts), dtype=bool)

    @cached_property
    def scale(self) -> np.ndarray:
        """n / n[c, g], which turns the price of a rate into the price of selecting one row."""
        return self.held * self._own(self.counted).sum((1, 2))[:, None, None] / self.rows.clip(min=1)

    @cached_property
    def steps(self) -> np.ndarray:
        """A first step for each multiplier, in proportion to the size of its two groups."""
        return 2 / (self.scale[..., :, None] + self.scale[..., None, :]).clip(min=1) / max(len(self.parts) - 1, 1)

    @property
    def limit(self) -> Limit:
        figure = "dp_ratio" if self.kind == "ratio" else f"{self.fairness}_gap"
        exempt = [self.parts[part] for part in np.flatnonzero(~self.held.any(0).all(0)).tolist()]
        return Limit(kind=self.kind, figure=figure, limit=self.value, attribute=self.attribute, exempt=exempt)

    def zeros(self, rules: int) -> np.ndarray:
        """Multipliers that constrain nothing."""
        return np.zeros((rules, *self.pairs.shape))

    def prices(self, multipliers: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The accuracy that each rule gives up for a unit of a cell's rate, [rules, sites, conditions, parts].

        `values` is the limit that each rule aims at.
        """
        return (self._rho(values) * multipliers).sum(-1) - multipliers.sum(-2)

    def costs(self, prices: np.ndarray) -> np.ndarray:
        """What those prices take from the gains, [rules, sites, groups, label(, prediction)]."""
        costs = self.members.T @ (self.scale * prices).mT @ self.hits
        return as_gains(costs.reshape(*costs.shape[:-1], self.classes, self.classes))

    def violation(
        self, counts: np.ndarray, prices: np.ndarray, values: np.ndarray, inside: np.ndarray | float = 0
    ) -> np.ndarray:
        """How far each constraint is broken, if it aims this far `inside` its limit. It is 0 where there is none."""
        rates, shift = self._compared(counts, prices)
        epsilon = 0 if self.kind == "ratio" else (values - inside).clip(min=0).reshape(-1, 1, 1, 1, 1)
        rho = self._rho(values)
        return self.pairs * (rho * rates[..., :, None] - rates[..., None, :] + shift - epsilon)

    def level(self, counts: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """The tightest limit that each rule meets, [rules]."""
        rates, shift = self._compared(counts, prices)
        high, low = rates[..., :, None], rates[..., None, :] - shift
        axes = (1, 2, 3, 4)
        if self.kind == "ratio":
            return (low / high.clip(min=1e-12)).min(axes, where=self.pairs & (high > 0), initial=1)
        return (high - low).max(axes, where=self.pairs, initial=0)

    def shortfall(self, counts: np.ndarray) -> np.ndarray:
        """How many times as many rows each rule's promise would take, [rules]. Up to 1, there are enough."""
        margin, widest = self._margin(*self._errors(counts)[1:])
        return np.square(margin / widest.clip(min=1e-12)).max((1, 2, 3, 4), where=self.pairs, initial=0)

    def _compared(self, counts: np.ndarray, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rates, and each pair's margin less its slack."""
        rates, overall, variance = self._errors(counts)
        margin, widest = self._margin(overall, variance)
        # Among G like groups, chance alone puts one about √(2 ln(G/4)) standard errors out. A small group is taken
        # as one of 1/share such groups. It may stray that far, but only where holding it closer is dear.
        like_groups = self.rows.sum(-1, keepdims=True) / self.rows.clip(min=1)
        stray = np.sqrt(2 * np.log((like_groups / 4).clip(min=1)) * variance)
        stray = self.slack * stray * np.interp(np.abs(prices) * self.scale, _DEAR, (0, 1))
        slack = stray[..., :, None] + stray[..., None, :]
        promised = (margin <= widest) & (self.z > 0)
        return rates, np.where(promised, margin, np.minimum(margin, widest) - slack)

    def _errors(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's rate, the rate over all groups, and the variance of a cell's rate if it were that."""
        selected, rows = self._cells(counts.reshape(*counts.shape[:-2], -1), self.hits), self.rows.clip(min=1)
        overall = (selected.sum(-1, keepdims=True) / rows.sum(-1, keepdims=True)).clip(0, 1)
        cells = np.outer(self.conditions.sum(1), self.members.sum(1))
        noise = cells * self.noise**2 * (overall**2 + (1 - overall) ** 2) / rows**2
        return selected / rows, overall, overall * (1 - overall) * self.unit_size / rows + noise

    def _margin(self, overall: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The margin that the promise needs, and the widest that fits within the limit."""
        rho = self.value if self.kind == "ratio" else 1
        room = (1 - rho) * overall[..., None] if self.kind == "ratio" else np.array(self.value)
        return self.z * np.sqrt(rho**2 * variance[..., :, None] + variance[..., None, :]), _WIDEST_MARGIN * room

    def _rho(self, values: np.ndarray) -> np.ndarray | float:
        return values.reshape(-1, 1, 1, 1, 1) if self.kind == "ratio" else 1.0

    def _cells(self, sums: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[..., sites, groups + 1, kinds of row] → [..., sites, conditions, parts]."""
        return wanted @ (self.members @ self._own(sums)[..., :-1, :]).mT

    def _own(self, sums: np.ndarray) -> np.ndarray:
        return sums if self.kind == "site" else sums.sum(-3, keepdims=True)


def constraints(
    settings: LimitedConfig, grouping: Grouping, counted: np.ndarray, unit_size: float = 1, noise: float = 0
) -> list[Constraint]:
    """One for each limit that was named and each separate attribute. `counted` is [sites, groups + 1, label]."""
    divisions = grouping.by_attribute() if grouping.separate else [(None, grouping.names, range(len(grouping.names)))]
    found = [
        Constraint(
            kind,
            value,
            "dp" if kind == "ratio" else settings.fairness,
            column,
            parts,
            np.equal.outer(range(len(parts)), part_of_group).astype(float),
            counted,
            unit_size,
            noise,
            settings.min_rows,
            settings.slack,
        )
        for kind, value in settings.limits().items()
        for column, parts, part_of_group in divisions
    ]
    if (confidence := settings.promised()) is None:
        return found
    # Bonferroni's rule: the chances of breaking each constraint add up to what the confidence leaves.
    z = NormalDist().inv_cdf(1 - (1 - confidence) / max(sum(int(own.pairs.sum()) for own in found), 2))
    return [replace(own, z=z) for own in found]
