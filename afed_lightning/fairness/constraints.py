"""Limits as linear constraints on selection rates, which allow for the sampling error of those rates.

For each condition c and ordered pair of groups (g, h) the constraint is

    ρ·rate[c, g] − rate[c, h] + margin − slack ≤ ε.

A gap has ρ = 1 and ε = the budget; a ratio has ρ = the ratio and ε = 0. `margin` tightens the constraint by z standard
errors, so that it holds on new rows with high probability. `slack` loosens it for a small group, so that the rule does
not chase noise. With more than two classes each class has its own conditions, in which a row counts as selected when
it is given that class.

Counts are [..., blocks, groups + 1, label, prediction]. The blocks are the sites or the strata, or one block for all
rows. Multipliers are [..., blocks, conditions, g, h], with one block unless the limit is at each site. A cell's
*shadow price* is the sum of the multipliers that bear on its rate: the utility given up for a unit of that rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import ClassVar, Self

import numpy as np

from afed_lightning.config.methods import LimitedConfig
from afed_lightning.metrics.confusion import Grouping, sides
from afed_lightning.metrics.limits import BudgetKind, Limit
from afed_lightning.metrics.rates import CONDITIONS

#: The margin may take up this much of a limit. Rows that need more are too few for the confidence that was named.
_WIDEST_MARGIN = 0.9
#: Moving a group's gains by 1 flips every row that is known to be in it. A rule that needs far more is working on
#: rows whose group the inputs hardly tell, so the slack sets in between these two shifts.
_COSTLY_SHIFTS = (1.5, 3.5)
_PAIR_AXES = (-4, -3, -2, -1)


def as_gains(values: np.ndarray) -> np.ndarray:
    """[..., label, prediction] in the shape of gains, which of two classes keep only the positive prediction."""
    return values[..., 1] if values.shape[-1] == 2 else values


@dataclass(frozen=True)
class Sample:
    """The rows that a rule is solved on. Each array is [blocks, groups + 1, label].

    Args:
        rows: How many there are.
        weights: The sum of their weights, which have a mean of about 1. None if they have no weights.
        squares: The sum of their squared weights.
        unit_size: The mean number of rows in a row's unit.
    """

    rows: np.ndarray
    weights: np.ndarray | None = None
    squares: np.ndarray | None = None
    unit_size: float = 1

    @property
    def totals(self) -> np.ndarray:
        """What the counts of any rule add up to."""
        return self.rows if self.weights is None else self.weights

    def rescaled(self, totals: np.ndarray) -> Self:
        """The sample that has these totals, as after a site has left. Each cell keeps its mean weight."""
        if self.weights is None or self.squares is None:
            return replace(self, rows=totals)
        known = self.weights > 0
        factor = totals / np.where(known, self.weights, 1)
        rows, squares = (np.where(known, factor * sums, totals) for sums in (self.rows, self.squares))
        return replace(self, rows=rows.round(), weights=totals, squares=squares)

    def block(self, index: int) -> Self:
        """One site's rows alone."""
        arrays = {name: sums[index : index + 1] for name, sums in vars(self).items() if isinstance(sums, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Constraint:
    """One limit on one division of the rows into groups, which are called its `parts`."""

    #: The multipliers of an inequality are never negative.
    floor: ClassVar[float] = 0

    kind: BudgetKind
    value: float
    fairness: str
    #: The sensitive column, or None for the intersections; its parts; and which groups make up each, [parts, groups].
    attribute: str | None
    parts: Sequence[str]
    members: np.ndarray
    sample: Sample
    #: Whether the blocks are strata, over which each part's rate is averaged with the weights of all rows.
    stratified: bool = False
    #: The standard deviation of the noise on each count.
    noise: float = 0
    min_rows: int = 1
    slack: float = 0
    #: The margin, in standard errors.
    z: float = 0
    #: The standard errors by which a group of any size may stray, where holding it closer is costly.
    least_stray: float = 0

    def on(self, totals: np.ndarray) -> Self:
        """The same limit on rows with other totals."""
        return replace(self, sample=self.sample.rescaled(totals))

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
        return self.sample.rows.shape[-1]

    @cached_property
    def rows(self) -> np.ndarray:
        """The real rows in each cell, [blocks, conditions, parts]."""
        return self._pooled(self._cells(self.sample.rows, self.conditions))

    @cached_property
    def small(self) -> np.ndarray:
        return self.rows < self.min_rows * self.sample.unit_size

    @cached_property
    def held(self) -> np.ndarray:
        """The cells that are constrained. The two largest always are, or the limit would mean nothing."""
        second = np.sort(self.rows, axis=-1)[..., -2:][..., :1]
        weighed = self._pooled(self._cells(self.sample.totals, self.conditions)) > 0
        return weighed & (~self.small | (self.rows >= second))

    @cached_property
    def pairs(self) -> np.ndarray:
        return self.held[..., :, None] & self.held[..., None, :] & ~np.eye(len(self.parts), dtype=bool)

    @cached_property
    def standardisation(self) -> np.ndarray:
        """The factor on a row's weight, [strata, conditions, parts], that gives each part the strata of all rows.

        A stratum that lacks one of the parts compares nothing, and is left out.
        """
        if not self.stratified:
            return np.ones(1)
        cells = self._cells(self.sample.totals, self.conditions)
        common = ((cells > 0) | ~self.held).all(-1, keepdims=True)
        strata = common * self.sample.totals.sum((1, 2))[:, None, None]
        return _over(strata, strata.sum(0)) * _over(cells.sum(0), cells)

    @cached_property
    def totals(self) -> np.ndarray:
        """The denominator of each cell's rate, [blocks, conditions, parts]."""
        totals = self._pooled(self.standardisation * self._cells(self.sample.totals, self.conditions))
        return totals.clip(min=1 if self.sample.weights is None else 1e-9)

    @cached_property
    def design_effect(self) -> np.ndarray:
        """Kish's factor from a cell's total to its effective number of rows. A unit's rows count as one."""
        if self.sample.squares is None and not self.stratified:
            return np.array(self.sample.unit_size)
        squares = self._cells(self.sample.rows if self.sample.squares is None else self.sample.squares, self.conditions)
        return self.sample.unit_size * self._pooled(self.standardisation**2 * squares) / self.totals

    @cached_property
    def scale(self) -> np.ndarray:
        """n / n[c, g], which turns the shadow price of a rate into the cost of selecting one row."""
        return self.held * self._pooled(self.sample.totals).sum((1, 2))[:, None, None] / self.totals

    @cached_property
    def steps(self) -> np.ndarray:
        """A first step for each multiplier, in proportion to the size of its two groups."""
        return 2 / (self.scale[..., :, None] + self.scale[..., None, :]).clip(min=1) / max(len(self.parts) - 1, 1)

    @property
    def limit(self) -> Limit:
        gap = "conditional_gap" if self.stratified else f"{self.fairness}_gap"
        exempt = [self.parts[part] for part in np.flatnonzero(~self.held.any(0).all(0)).tolist()]
        figure = "dp_ratio" if self.kind == "ratio" else gap
        return Limit(kind=self.kind, figure=figure, limit=self.value, attribute=self.attribute, exempt=exempt)

    def prices(self, multipliers: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each cell's shadow price, [..., rules, blocks, conditions, parts], for rules that aim at these `values`."""
        return (self._rho(values) * multipliers).sum(-1) - multipliers.sum(-2)

    def costs(self, prices: np.ndarray) -> np.ndarray:
        """What those prices take from the gains, [..., blocks, groups, label(, prediction)]."""
        costs = self.members.T @ (self.scale * prices * self.standardisation).mT @ self.hits
        return as_gains(costs.reshape(*costs.shape[:-1], self.classes, self.classes))

    def violation(
        self, counts: np.ndarray, prices: np.ndarray, values: np.ndarray, inside: np.ndarray | float = 0
    ) -> np.ndarray:
        """How far each constraint is broken, if it aims this far `inside` its limit. It is 0 where there is none."""
        rates, shift = self._compared(counts, prices)
        epsilon = 0 if self.kind == "ratio" else (values - inside).clip(min=0).reshape(-1, 1, 1, 1, 1)
        return self.pairs * (self._rho(values) * rates[..., :, None] - rates[..., None, :] + shift - epsilon)

    def noise_on_violation(self, noise: float) -> np.ndarray:
        """The standard deviation of each violation, from this much noise on each count."""
        variance = self._counts_in_cells * (noise / self.totals) ** 2
        return np.sqrt(variance[..., :, None] + variance[..., None, :])

    def level(self, counts: np.ndarray, prices: np.ndarray | float = 0) -> np.ndarray:
        """The tightest limit that each rule meets."""
        rates, shift = self._compared(counts, prices)
        high, low = rates[..., :, None], rates[..., None, :] - shift
        if self.kind == "ratio":
            return (low / high.clip(min=1e-12)).min(_PAIR_AXES, where=self.pairs & (high > 0), initial=1)
        return (high - low).max(_PAIR_AXES, where=self.pairs, initial=0)

    def shortfall(self, counts: np.ndarray) -> np.ndarray:
        """How many times as many rows the confidence would take under each rule. Up to 1, there are enough."""
        margin, widest = self._margin(*self._errors(counts)[1:])
        return np.square(margin / widest.clip(min=1e-12)).max(_PAIR_AXES, where=self.pairs, initial=0)

    def _compared(self, counts: np.ndarray, prices: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """The rates, and each pair's margin less its slack."""
        rates, overall, variance = self._errors(counts)
        margin, widest = self._margin(overall, variance)
        # Among G like groups, chance alone puts one about √(2 ln(G/4)) standard errors out. A small group is taken
        # as one of 1/share such groups. It may stray that far, but only where holding it closer is costly.
        like_groups = self.rows.sum(-1, keepdims=True) / self.rows.clip(min=1)
        stray = np.sqrt((2 * np.log((like_groups / 4).clip(min=1))).clip(min=self.least_stray**2) * variance)
        stray = self.slack * stray * np.interp(np.abs(prices) * self.scale, _COSTLY_SHIFTS, (0, 1))
        slack = stray[..., :, None] + stray[..., None, :]
        # A margin that the rows can afford is kept whole, with no slack.
        affordable = (margin <= widest) & (self.z > 0)
        return rates, np.where(affordable, margin, np.minimum(margin, widest) - slack)

    def _errors(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's rate, the rate over all groups, and the variance of a cell's rate if it were that."""
        selected = self._pooled(self.standardisation * self._cells(counts.reshape(*counts.shape[:-2], -1), self.hits))
        totals = self.totals
        overall = (selected.sum(-1, keepdims=True) / totals.sum(-1, keepdims=True)).clip(0, 1)
        noise = self._counts_in_cells * self.noise**2 * (overall**2 + (1 - overall) ** 2) / totals**2
        return selected / totals, overall, overall * (1 - overall) * self.design_effect / totals + noise

    def _margin(self, overall: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The margin that the confidence needs, and the widest that fits within the limit."""
        rho = self.value if self.kind == "ratio" else 1
        room = (1 - rho) * overall[..., None] if self.kind == "ratio" else np.array(self.value)
        return self.z * np.sqrt(rho**2 * variance[..., :, None] + variance[..., None, :]), _WIDEST_MARGIN * room

    @cached_property
    def _counts_in_cells(self) -> np.ndarray:
        return np.outer(self.conditions.sum(1), self.members.sum(1))

    def _rho(self, values: np.ndarray) -> np.ndarray | float:
        return values.reshape(-1, 1, 1, 1, 1) if self.kind == "ratio" else 1.0

    def _cells(self, sums: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[..., blocks, groups + 1, kinds of row] → [..., blocks, conditions, parts]."""
        return wanted @ (self.members @ sums[..., :-1, :]).mT

    def _pooled(self, sums: np.ndarray) -> np.ndarray:
        return sums if self.kind == "site" else sums.sum(-3, keepdims=True)


@dataclass(frozen=True)
class Capacity:
    """`decision.share` as an equality constraint. Its multiplier is a cost on every row, which moves the threshold.

    It has the methods by which `Multipliers` steps a `Constraint`, in the same shapes.
    """

    floor: ClassVar[float] = -np.inf
    kind: ClassVar[str] = "share"

    value: float
    #: The plain threshold that selects about this share.
    threshold: float
    #: What the counts add up to.
    total: float

    def on(self, totals: np.ndarray) -> Self:
        return replace(self, total=totals.sum())

    @property
    def steps(self) -> np.ndarray:
        """Newton's step, if the logit of the share moves twice as fast as that of the threshold."""
        return np.full((1, 1, 1, 1), self.threshold * (1 - self.threshold) / (self.value * (1 - self.value)))

    def prices(self, multipliers: np.ndarray, values: np.ndarray) -> np.ndarray:
        return multipliers[..., 0]

    def costs(self, prices: np.ndarray) -> np.ndarray:
        return prices

    def level(self, counts: np.ndarray) -> np.ndarray:
        """The share that each rule selects."""
        return np.asarray(counts[..., 1].sum((-3, -2, -1)) / max(self.total, 1e-9))

    def violation(
        self, counts: np.ndarray, prices: np.ndarray, values: np.ndarray, inside: np.ndarray | float = 0
    ) -> np.ndarray:
        # A small share can be overshot by far more than it can be undershot, which would throw the step off.
        reach = min(self.value, 1 - self.value)
        return (self.level(counts) - self.value).clip(-reach, reach)[..., None, None, None, None]

    def noise_on_violation(self, noise: float) -> np.ndarray:
        return np.array(2 * noise / max(self.total, 1))


def constraints(
    settings: LimitedConfig, grouping: Grouping, sample: Sample, strata: bool = False, noise: float = 0
) -> list[Constraint]:
    """A constraint for each limit that was named and each separate attribute.

    Args:
        settings: The limits.
        grouping: The schema's groups.
        sample: The rows that the limits are to hold on.
        strata: Whether the sample's blocks are strata. A budget on selection rates then limits `conditional_gap`.
        noise: The standard deviation of the noise on each count.
    """
    divisions = grouping.by_attribute() if grouping.separate else [(None, grouping.names, range(len(grouping.names)))]
    limits = [
        Constraint(
            kind,
            value,
            "dp" if kind == "ratio" else settings.fairness,
            column,
            parts,
            np.equal.outer(range(len(parts)), part_of_group).astype(float),
            sample,
            strata and kind == "gap" and settings.fairness == "dp",
            noise,
            settings.min_rows,
            settings.slack,
        )
        for kind, value in settings.limits().items()
        for column, parts, part_of_group in divisions
    ]
    if (confidence := getattr(settings, "confidence", None)) is None:
        return limits
    # Bonferroni's rule: the chances of breaking each constraint add up to what the confidence leaves.
    z = NormalDist().inv_cdf(1 - (1 - confidence) / max(sum(int(limit.pairs.sum()) for limit in limits), 2))
    return [replace(limit, z=z) for limit in limits]


def youden_j(confusion: np.ndarray) -> np.ndarray:
    """Youden's J of counts [..., label, prediction]: 0 for any constant prediction, and 1 for a perfect one."""
    recalls = confusion.diagonal(axis1=-2, axis2=-1) / confusion.sum(-1).clip(min=1e-12)
    return np.asarray((recalls.sum(-1) - 1) / (confusion.shape[-1] - 1))


def _over(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
