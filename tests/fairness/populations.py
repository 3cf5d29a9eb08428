"""Rows whose true probabilities are known, and post-processing on them. This imports no torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afed_lightning.config import Config, DecisionConfig
from afed_lightning.config.methods import BudgetConfig
from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.fairness.constraints import Sample
from afed_lightning.fairness.postprocessing import PostProcessing


def grouping(*sizes, separate=False):
    attributes = [Attribute(f"column{n}", list(map(str, range(size)))) for n, size in enumerate(sizes)]
    return Grouping(attributes, [list(parts) for parts in np.ndindex(sizes)], separate)


@dataclass
class Rows:
    """`p` is P(y = 1 | x), and `belief` is P(a | x), [rows, groups]. A row's `block` is its site or its stratum."""

    p: np.ndarray
    belief: np.ndarray
    a: np.ndarray
    y: np.ndarray
    block: np.ndarray
    weight: np.ndarray | None = None
    exchanges: int = 0

    def __getitem__(self, rows):
        return Rows(*(column[rows] for column in (self.p, self.belief, self.a, self.y, self.block)))

    @cached_property
    def joint(self):
        return (self.belief[:, :, None] * np.stack([1 - self.p, self.p], -1)[:, None]).reshape(len(self.p), -1)

    def selected(self, gains):
        """[rules, rows], for gains [rules, blocks, groups, label]."""
        by_block = gains.reshape(*gains.shape[:2], -1) @ self.joint.T > 0
        return by_block[:, 0] if gains.shape[1] == 1 else by_block[:, self.block, range(len(self.p))]

    def sums(self, values, blocks):
        """[..., rows] → [..., blocks, groups + 1, label]."""
        shape = (blocks, self.belief.shape[1] + 1, 2)
        cells = np.eye(np.prod(shape))[np.ravel_multi_index((self.block, self.a, self.y), shape)]
        return (values @ cells).reshape(*values.shape[:-1], *shape)

    def count(self, gains):
        self.exchanges += 1
        weight = np.ones(len(self.p)) if self.weight is None else self.weight
        selected = self.sums(self.selected(gains) * weight, gains.shape[1])
        return np.stack([self.sums(weight, gains.shape[1]) - selected, selected], -1)

    def under(self, decision, budget=None):
        """Whether each row is selected."""
        point = (decision if budget is None else decision.within(budget)).point
        return self.selected(np.array([point["gains"]]))[0]

    def rates(self, selected):
        return np.array(
            [
                np.average(selected, weights=(self.a == group) * (1 if self.weight is None else self.weight))
                for group in np.unique(self.a)
            ]
        )


def draw(size, lifts, seed=0, sites=1, known=True, base=0):
    """Each group's logits are raised by its lift, which changes sign from one site to the next."""
    rng, groups = np.random.default_rng(seed), len(lifts)
    a, site = rng.integers(groups, size=size), rng.integers(sites, size=size)
    p = 1 / (1 + np.exp(-base - 2 * rng.normal(size=size) - np.array(lifts)[a] * (-1) ** site))
    belief = np.eye(groups)[a] if known else rng.dirichlet(np.full(groups, 20), size)
    return Rows(p, belief, a, (rng.random(size) < p).astype(int), site)


def step_for(rows, groups=None, share=None, strata=False, threshold=None, **settings):
    config = Config(method=BudgetConfig(**settings), decision=DecisionConfig(share=share))
    blocks, powers = rows.block.max() + 1, [np.ones(len(rows.p))]
    powers += [] if rows.weight is None else [rows.weight, rows.weight**2]
    sample = Sample(*rows.sums(np.array(powers), blocks))
    sites = list(map(str, range(blocks)))
    return PostProcessing(config, groups or grouping(rows.belief.shape[1]), sites, sample, threshold, strata=strata)


def solved(rows, groups=None, share=None, count=None, **settings):
    threshold = share and np.quantile(rows.p, 1 - share)
    step = step_for(rows, groups, share, threshold=threshold, **settings)
    return step.solve(count or rows.count, lambda gains: {"gains": gains.tolist()})
