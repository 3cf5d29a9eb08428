"""Post-processing: from a model's scores to the best decision rule within the limits, by counts alone.

The best rule under linear constraints selects a row when its expected utility exceeds the expected cost that the
Lagrange multipliers put on its group and label (Menon and Williamson 2018). A learner supplies only a way to count
what candidate rules would select: `budget` takes the expectation from its attribute head, and `scorecard` from an
additive fit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from afed_lightning.config import Config
from afed_lightning.config.methods import PostProcessingConfig
from afed_lightning.config.privacy import RULE_SHARE
from afed_lightning.data.columns.groups import Grouping
from afed_lightning.errors import InputError
from afed_lightning.fairness import noisy, remarks
from afed_lightning.fairness.constraints import Capacity, Constraint, Sample, constraints, youden_j
from afed_lightning.fairness.decision import Decision
from afed_lightning.fairness.multipliers import Count, Search, opening, run
from afed_lightning.metrics.limits import meets, named
from afed_lightning.metrics.rates import has_collapsed
from afed_lightning.metrics.scores import EDGES, threshold_for

#: One rule's gains [blocks, groups, label] → the fields that its point of `Decision.front` stores.
Stored = Callable[[np.ndarray], dict[str, Any]]

#: Under noise, a group is held to a limit once it has this many rows for each unit of noise on a count.
_ROWS_TO_NOISE = 20
#: Decisions with a Youden's J under this are no better than chance.
_CHANCE = 0.04
#: A gap that passes its limit by under this many standard errors may be chance.
_BY_CHANCE = 2.0
#: Missing the share by this much of it is worth a note.
_OFF_SHARE = 0.05


class PostProcessing:
    """The limits of one run, on the rows that they are solved on.

    Args:
        config: The run's settings. Its method's are a `PostProcessingConfig`.
        grouping: The schema's groups.
        sites: The sites' names.
        sample: The rows, with a block for each site under `method.site_budget`, or for each stratum.
        threshold: The plain threshold on the score. By default `decision.threshold`, moved by the class weights.
            With a share, give the one that `at_share` finds.
        share: The share of rows to select, if not `decision.share`.
        strata: Whether the sample's blocks are strata.
        class_weights: What a row of each class weighs. By default they follow from `train.class_weight`.

    Attributes:
        utility: What selecting a row gains, by label. With more than two classes, [label, prediction].
        threshold: The score above which the rule with no limit selects.
    """

    def __init__(
        self,
        config: Config,
        grouping: Grouping,
        sites: Sequence[str],
        sample: Sample,
        threshold: float | None = None,
        *,
        share: float | None = None,
        strata: bool = False,
        class_weights: Sequence[float] | None = None,
    ) -> None:
        assert isinstance(config.method, PostProcessingConfig)
        self.config, self.settings, self.grouping, self.sites = config, config.method, grouping, list(sites)
        self.sample, self.strata, self.share = sample, strata, share or config.decision.share

        by_label = sample.totals.sum((0, 1)).clip(min=1)
        if threshold is None and self.share is not None:
            # Only a start, from which the share's multiplier moves it.
            threshold = by_label[1] / by_label.sum()
        if threshold is not None:
            class_weights = [1.0, 1.0]
        elif class_weights is None:
            weight = config.train.class_weight
            class_weights = [1.0, by_label[0] / by_label[1] if weight == "balanced" else float(weight)]
        cut = config.decision.threshold if threshold is None else float(np.clip(threshold, EDGES[0], EDGES[-1]))
        # The class weight goes into the rule, so that the score stays a probability.
        utility = np.array([-cut, (1 - cut) * class_weights[1]]) if len(by_label) == 2 else np.diag(class_weights)
        self.utility = utility * len(by_label) / np.abs(utility).sum()
        self.threshold = cut if len(by_label) > 2 or class_weights[1] == 1 else float(cut / np.ptp(utility))

    def costs(self, gains: np.ndarray) -> np.ndarray:
        """What the multipliers take from the utility, [..., blocks, groups + 1, label].

        A row with no group bears the mean cost of its block. A gap's costs average to 0, so that is the share's.
        """
        costs, by_group = self.utility - gains, self.sample.totals[:, :-1]
        by_group = by_group + 1e-9 * (by_group.sum(1, keepdims=True) <= 0)
        mean = (costs * by_group).sum((-2, -1), keepdims=True) / by_group.sum((1, 2), keepdims=True)
        return np.concatenate([costs, mean.repeat(2, -1)], axis=-2)

    def solve(self, count: Count, stored: Stored | None = None) -> Decision:
        """The best rule within the limits, and the whole front of the first limit.

        Args:
            count: Gains [candidates, blocks, groups, label] → the weighted counts of what they select,
                [candidates, blocks, groups + 1, label, prediction], in one exchange.
            stored: What a point of the front keeps of its rule. By default, the gains.
        """
        opened = count(opening(self.utility, len(self.sample.rows), len(self.grouping.names)))
        search = self._search(self._constraints(self.sample, opened), opened)
        run([search], count, self.settings.exchanges)
        chosen = search.counts[search.named]
        limits = [limit.on(chosen.sum(-1)) for limit in search.constraints]
        culprits = self._culprits(count, limits, opened) if _ruined(chosen, opened[0]) else []
        decision = self._decision(limits, search.budgets.tolist(), search.best, opened[0], chosen, stored)
        return replace(decision, constant=[named(limit.limit) for limit in culprits])

    def solve_alone(self, count: Count) -> Decision:
        """A rule for each site, which meets the limits on that site's own rows. The sample's blocks are the sites."""
        opened = count(opening(self.utility, len(self.sites), len(self.grouping.names)))
        searches = [
            self._search(self._constraints(self.sample.block(site), counts), counts, whole_front=False)
            for site, counts in enumerate(np.split(opened, len(self.sites), axis=1))
        ]
        run(searches, count, self.settings.exchanges)
        limits = [limit.limit for limit in self._constraints(self.sample, opened)]
        for limit in limits:
            limit["kind"] = "site" if limit["kind"] == "gap" else limit["kind"]
        value, kind = limits[0]["limit"], limits[0]["kind"]
        front = [{"budget": value, "gains": [search.best[0, 0].tolist() for search in searches]}]
        return Decision(self.threshold, value, kind, front, limits=limits, sites=self.sites, share=self.share)

    def solve_noisy(
        self, count: Callable[[np.ndarray, int], np.ndarray], noise: float, stored: Stored | None = None
    ) -> Decision:
        """The rule for the limits that were named, under differential privacy. It makes `noisy.STEPS` exchanges.

        Args:
            count: (gains [groups, label], the step's number) → noisy counts [groups + 1, label, prediction].
            noise: The standard deviation of each count.
            stored: As for `solve`.
        """
        limits = self.noisy_constraints(noise)
        gains, free, chosen = noisy.solve(count, limits, self.utility, noise, self._capacity(limits))
        decision = self._decision(limits, [limits[0].value], gains[None, None], free[None], chosen[None], stored)
        return replace(decision, constant=[named(limit.limit) for limit in limits if _ruined(chosen, free)])

    def noisy_constraints(self, noise: float) -> list[Constraint]:
        """The constraints of `solve_noisy`, whose own `noise` is that of the mean of the counts that it averages."""
        # Stored responses are found by their request's bytes, so this arithmetic must round as it always has.
        share = RULE_SHARE / noisy.STEPS
        noise *= math.sqrt(share / (RULE_SHARE * noisy.AVERAGED / noisy.STEPS))
        settings = replace(self.settings, min_rows=max(self.settings.min_rows, math.ceil(_ROWS_TO_NOISE * noise)))
        return constraints(settings, self.grouping, self.sample, noise=noise)

    def _constraints(self, sample: Sample, opened: np.ndarray) -> list[Constraint]:
        limits = constraints(self.settings, self.grouping, sample.rescaled(opened[0].sum(-1)), self.strata)
        if not all(limit.standardisation.any() for limit in limits):
            raise InputError(
                f"No stratum of data.control {self.config.data.control!r} has rows of every group, so there are no "
                "like rows to compare. Use a coarser column, or fewer data.cuts."
            )
        if self.settings.learner == "neural" or self.settings.confidence is not None:
            return limits
        # On a few hundred rows, chance alone makes a gap. Closing it through inputs that say nothing of the group
        # fits noise, and can cost all of the accuracy. `budget` keeps the rules of its release.
        return [
            replace(limit, least_stray=_BY_CHANCE / math.sqrt(2))
            if meets(replace(limit, z=-_BY_CHANCE).level(opened[0]), limit.value, limit.kind)
            else limit
            for limit in limits
        ]

    def _capacity(self, limits: Sequence[Constraint]) -> Capacity | None:
        return Capacity(self.share, self.threshold, limits[0].sample.totals.sum()) if self.share else None

    def _search(self, limits: Sequence[Constraint], opened: np.ndarray, whole_front: bool = True) -> Search:
        return Search(limits, self.utility, opened, self._capacity(limits), self.settings.candidates, whole_front)

    def _culprits(self, count: Count, limits: list[Constraint], opened: np.ndarray) -> list[Constraint]:
        """The fewest limits that only a constant meets: each is left out in turn, and stays out if that is no help."""
        needed = limits
        for limit in limits:
            if others := [other.on(opened[0].sum(-1)) for other in needed if other is not limit]:
                search = self._search(others, opened, whole_front=False)
                run([search], count, self.settings.exchanges)
                if _ruined(search.counts[0], opened[0]):
                    needed = [other for other in needed if other is not limit]
        return needed

    def _decision(
        self,
        limits: Sequence[Constraint],
        budgets: Sequence[float],
        rules: np.ndarray,
        free: np.ndarray,
        chosen: np.ndarray,
        stored: Stored | None,
    ) -> Decision:
        """`free` and `chosen` are the counts with no limit, and under the rule that is in force."""
        notes = remarks.small_groups(limits, self.grouping, self.config.data, self.sites)
        if self.settings.confidence is not None:
            # The chosen rule may be a constant, whose rates have no error. The unconstrained rule's have.
            notes += remarks.too_few_rows(limits, free, self.settings.confidence)
        notes += remarks.left_to_chance(limits, chosen)
        if self.share:
            notes += _off_share(self.share, chosen[..., 1].sum() / chosen.sum(), "the limits and tied scores")
        if (lacking := 1 - chosen.sum() / free.sum()) > 1e-6 and not limits[0].noise:
            notes.append(f"A site left while the rule was being solved, so it rests on {lacking:.0%} fewer rows.")
        sited = "site" in self.settings.limits()
        stored = stored or (lambda gains: {"gains": (gains if sited else gains[0]).tolist()})
        return Decision(
            self.threshold,
            limits[0].value,
            limits[0].kind,
            front=[{"budget": budget} | stored(gains) for budget, gains in zip(budgets, rules, strict=True)],
            solved_on=["train"],
            limits=[limit.limit for limit in limits],
            sites=self.sites if sited else [],
            notes=notes,
            share=self.share,
        )


def at_share(share: float, histogram: np.ndarray, selected: Callable[[float], float] | None = None) -> Decision:
    """The threshold that selects a share of the rows, or the nearest share that tied scores allow.

    Args:
        share: The share to select.
        histogram: The rows by band of score, between `metrics.scores.EDGES`.
        selected: A threshold → the share that it selects. It is called only if the threshold falls in a crowded
            band, to tell ties from scores that are merely close. Without it they are taken to be ties.
    """
    threshold = threshold_for(share, histogram)
    band = int(np.clip(np.searchsorted(EDGES, threshold) - 1, 0, len(histogram) - 1))
    above, within = histogram[band + 1 :].sum() / histogram.sum(), histogram[band] / histogram.sum()
    if within <= _OFF_SHARE * min(share, 1 - share):
        return Decision(threshold, share=share)
    # The outer bands also hold the scores that lie beyond their edges.
    options = {EDGES[band + 1]: above, EDGES[band] if band else 1e-12: above + within}
    options = ({threshold: selected(threshold)} if selected else {}) | options
    threshold = min(options, key=lambda cut: (options[cut] <= 0, abs(options[cut] - share)))
    return Decision(float(threshold), share=share, notes=_off_share(share, options[threshold], "tied scores"))


def _off_share(share: float, selected: float, obstacle: str) -> list[str]:
    if abs(selected - share) <= _OFF_SHARE * min(share, 1 - share):
        return []
    return [f"The model selects {selected:.1%} of rows: {obstacle} allow no share nearer to {100 * share:.3g}%."]


def _ruined(chosen: np.ndarray, free: np.ndarray) -> bool:
    """Whether the limits took a model that was of use, and left one that is constant or no better than chance."""

    def useless(counts: np.ndarray) -> bool:
        return has_collapsed(counts) or bool(youden_j(counts.reshape(-1, *counts.shape[-2:]).sum(0)) < _CHANCE)

    return useless(chosen) and not useless(free)
