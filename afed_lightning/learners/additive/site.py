"""What a scorecard requests of the sites without differential privacy, and how they respond.

Each row's part of a sum is rounded to a whole number of units first, so the totals are the same integers however the
rows are spread over sites and processes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import Annotated, Any, cast

import numpy as np
from annotated_types import MaxLen
from scipy import sparse
from scipy.special import expit
from typing_extensions import TypedDict

from afed_lightning.config import Config
from afed_lightning.data.columns.encoding import TableFeatures
from afed_lightning.data.dataset import LocalDataset, Split
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.arguments import SIMULATED, Array, BadRequest, Count
from afed_lightning.federation.requests import Arguments, Field, Response, declare
from afed_lightning.learners.additive.layout import Design, Layout, Term, coarse
from afed_lightning.learners.additive.scorecard import Scorecard
from afed_lightning.learners.base import Predictions, Worker
from afed_lightning.learners.evaluation import COUNT_PREDICTIONS
from afed_lightning.learners.user_metrics import metric_states
from afed_lightning.metrics.scores import BINS, score_bin

#: The units of a row's weight, of its residual and loss, and of a continuous feature, which is also kept within ±16.
_WEIGHT, _FINE, _FEATURE, _REACH = 2.0**-16, 2.0**-24, 2.0**-8, 16
_SUM = _FINE * _FEATURE
#: Pairs are sought among this many columns.
PAIR_CANDIDATES = 30
_VALUES_AT_ONCE = 2**16
_MOST_LEVERAGE = 0.9
#: The most that one row's (y − p) / W may be, in log-odds.
_LONGEST_PULL = 32

_Points = Annotated[np.ndarray, Array(float, "cells", low=-1e6, high=1e6)]
_Tables = Annotated[np.ndarray, Array(float, "cells", "tables", low=-1e6, high=1e6)]


class Pair(TypedDict):
    """A pair of inputs, and the bin of each combination of their coarse bins."""

    columns: Annotated[list[Count], MaxLen(2)]
    bins: list[Count]


def _pair_shape(arguments: Arguments, scope: Any) -> tuple[int]:
    return (sum(scope[f"parts {a}"] * scope[f"parts {b}"] for a, b in combinations(arguments["columns"], 2)),)


_KINDS = ("blocks", "groups+1", 2)
_GRADIENT = "By each column's range or category, how many training rows have the outcome, less the number predicted."
_LOSS = "One total of how far the model's scores are from its training rows' outcomes."
_AFTER_ROUNDS = "After a scorecard's last round"
ADOPT_OWNERS = declare("adopt_owners", "Before a scorecard's first round, in simulation", setup=True)
NEWTON_SUMS = declare(
    "newton_sums",
    "Each round of a scorecard, and after the last",
    hessian=Field(
        "For every two columns, a cross-table of its training rows, each counted by how uncertain its score is (XᵀWX). "
        "Even when all sites are added up, a cell of such a table may hold a single person.",
        unit=_SUM,
        shape=lambda _, scope: (scope["cells"] * (scope["cells"] + 1) // 2,),
    ),
    gradient=Field(_GRADIENT, unit=_SUM, shape=("cells", "tables")),
    loss=Field(_LOSS, unit=_FINE, shape=("tables",)),
    validation=Field("Its validation rows by group, label and prediction.", unit=_WEIGHT, shape=("groups+1", 2, 2)),
)
PAIR_SUMS = declare(
    "pair_sums",
    "Once, to choose a scorecard's pairs",
    rows=Field(
        "For every two columns, in about 10 ranges each, a cross-table of its training rows.", shape=_pair_shape
    ),
    residuals=Field(
        "In each cell of those cross-tables, how many rows have the outcome, less the number predicted. If a cell "
        "holds one person over all sites, this shows that person's outcome. With model.pairs 0 it is not sent.",
        unit=_FINE,
        shape=_pair_shape,
    ),
    weights=Field(
        "In each cell of those cross-tables, how uncertain the rows' scores are in all.", unit=_FINE, shape=_pair_shape
    ),
)
ADOPT_PAIRS = declare("adopt_pairs", "Once a scorecard's pairs are chosen")
COUNT_SCORES = declare(
    "count_scores",
    _AFTER_ROUNDS,
    histogram=Field("Its training rows by score.", unit=_WEIGHT, shape=("tables", BINS)),
)
GRADIENT_SUMS = declare(
    "gradient_sums",
    _AFTER_ROUNDS,
    gradient=Field(_GRADIENT, unit=_SUM, shape=("cells", "tables")),
    loss=Field(_LOSS, unit=_FINE, shape=("tables",)),
)
GROUP_SUMS = declare(
    "group_sums",
    _AFTER_ROUNDS,
    by_bin=Field(
        "Its training rows by each column's range or category, group, outcome and any stratum, with those near the "
        "threshold counted most.",
        unit=_SUM,
        shape=("cells", *_KINDS),
    ),
    moments=Field(
        "Its training rows by group, label and any stratum, with their weights and the sizes of their units.",
        unit=_WEIGHT,
        shape=(4, *_KINDS),
    ),
)
ADOPT_COVARIANCE = declare("adopt_covariance", "After a scorecard's last round, if its rows are few for its cells")
COUNT_CANDIDATES = declare(
    "count_candidates",
    "In the search for a scorecard's decision points",
    counts=Field(
        "Its training rows by group, label, any stratum, and the prediction of each candidate table.",
        unit=_WEIGHT,
        shape=("candidates", *_KINDS, 2),
    ),
)
ADOPT_POINTS = declare("adopt_points", "Once a scorecard's points are settled")

REQUESTS = (
    *(NEWTON_SUMS, PAIR_SUMS, ADOPT_PAIRS, COUNT_SCORES, GRADIENT_SUMS, GROUP_SUMS),
    *(ADOPT_COVARIANCE, COUNT_CANDIDATES, ADOPT_POINTS, COUNT_PREDICTIONS),
)


class ScorecardSite(Worker):
    """The sites that one process holds, with a method for each request. `points` is [cells], or [cells, tables]."""

    def __init__(
        self, config: Config, dataset: Callable[[], LocalDataset], name: str, metrics: Mapping[str, Any]
    ) -> None:
        super().__init__(dataset, name)
        self._config, self._metrics = config, metrics
        self._owners: dict[str, str] = {}
        self._leverage: np.ndarray | None = None
        self._cache: dict[Split, list[tuple[np.ndarray, Design]]] = {}

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.dataset().schema, self._config)

    def dimensions(self) -> dict[str, int]:
        parts = {f"parts {i}": len(term.rows) for i, term in enumerate(self._coarse)}
        return super().dimensions() | parts | {"cells": len(self.layout), "blocks": self._shape[0]}

    def adopt_owners(self, owners: Annotated[dict[str, str], SIMULATED]) -> None:
        """Divide the sites that several processes hold."""
        self._owners = owners

    def gradient_sums(self, points: _Tables) -> Response:
        """Xᵀ(y − p) and the loss, for each table."""
        gradient, loss = np.zeros(points.shape, np.int64), np.zeros(points.shape[1], np.int64)
        for rows, x in self._designs("train"):
            logits, weight, y = x @ points, self._weights[rows, None], self.dataset().label[rows, None]
            gradient += _whole(self._rounded(x).T @ _round(weight * (y - expit(logits)), _FINE), _SUM)
            loss += _whole(weight * (np.logaddexp(0, logits) - y * logits), _FINE).sum(0)
        return {"gradient": gradient, "loss": loss}

    def newton_sums(self, points: _Tables) -> Response:
        """The same, and for the first table the upper triangle of XᵀWX and the validation rows' counts."""
        hessian = np.zeros((len(points), len(points)), np.int64)
        for rows, x in self._designs("train"):
            p = expit(x @ points[:, 0])
            # A row that is scored wrongly and with certainty has no curvature, and would draw a step without bound.
            curvature = np.maximum(p * (1 - p), np.abs(self.dataset().label[rows] - p) / _LONGEST_PULL)
            self._add_products(hessian, self._rounded(x), _round(self._weights[rows] * curvature, _WEIGHT))
        validation = self._count("validation", points[:, :1], np.eye(1))[0].sum(0)
        upper = np.tri(len(points), dtype=bool).T
        return self.gradient_sums(points) | {"hessian": hessian[upper], "validation": validation}

    def admit_pair_sums(self, columns: list[int], **_: Any) -> None:
        distinct = set(columns) & set(range(len(self._coarse)))
        if not self._config.model.pairs or not 2 <= len(distinct) == len(columns):
            raise BadRequest("The job has no pairs of these columns.")

    def pair_sums(self, points: _Points, columns: Annotated[list[Count], MaxLen(PAIR_CANDIDATES)]) -> Response:
        """The cells of every pair of these columns, one pair after another in the order of `combinations`."""
        dataset, terms = self.dataset(), [self._coarse[column] for column in columns]
        sizes = [len(term.rows) for term in terms]
        totals = np.zeros((3, sum(a * b for a, b in combinations(sizes, 2))), np.int64)
        for rows, x in self._designs("train"):
            p, weight = expit(x @ points), self._weights[rows]
            values = None, np.rint(weight * (dataset.label[rows] - p) / _FINE), np.rint(weight * p * (1 - p) / _FINE)
            slots = [column[rows] for column in cast(TableFeatures, dataset.features).slots]
            bins, sums = [term.locate(slots).astype(np.intp) for term in terms], []
            for a, b in combinations(range(len(terms)), 2):
                cell = bins[a] * sizes[b] + bins[b]
                sums.append([np.bincount(cell, value, sizes[a] * sizes[b]) for value in values])
            totals += np.hstack(sums).astype(np.int64)
        return dict(zip(PAIR_SUMS.fields, totals, strict=True))

    def admit_adopt_pairs(self, pairs: list[Pair]) -> None:
        if len(pairs) > self._config.model.pairs:
            raise BadRequest(f"The job has at most {self._config.model.pairs} pairs.")
        for pair in pairs:
            self.admit_pair_sums(pair["columns"])
            first, second = (len(self._coarse[column].rows) for column in pair["columns"])
            if not max(pair["bins"], default=0) < len(pair["bins"]) == first * second:
                raise BadRequest("A pair's bins do not fit its columns.")

    def adopt_pairs(self, pairs: list[Pair]) -> None:
        terms = []
        for pair in pairs:
            parts = [self._coarse[column].parts[0] for column in pair["columns"]]
            terms.append(Term(pair["columns"], parts, pair["bins"], [0] * (max(pair["bins"]) + 1)))
        self.layout, self._cache = self.layout.with_pairs(terms), {}

    def count_scores(self, points: _Tables) -> Response:
        histogram = np.zeros((points.shape[1], BINS), np.int64)
        for rows, x in self._designs("train"):
            weight = np.rint(self._weights[rows] / _WEIGHT)
            for counts, logit in zip(histogram, (x @ points).T, strict=True):
                counts += np.bincount(score_bin(logit), weight, BINS).astype(np.int64)
        return {"histogram": histogram}

    def group_sums(self, points: _Points) -> Response:
        """XᵀW·1ₖ for each kind of row k, with W = σ′(margin); and Σ of 1, w, w² and a unit's size for each kind."""
        kinds, unit = int(np.prod(self._shape)), self.dataset().unit
        by_bin, moments = np.zeros((len(points), kinds), np.int64), np.zeros((4, kinds), np.int64)
        unit_rows = np.ones(len(self._weights))
        if unit is not None:
            for rows in self._held("train").values():
                _, index, sizes = np.unique(unit[rows], return_inverse=True, return_counts=True)
                unit_rows[rows] = sizes[index]
        for rows, x in self._designs("train"):
            p, weight = expit(x @ points), self._weights[rows]
            kind = sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), self._kinds[rows])), (len(rows), kinds))
            near = kind * _round(weight * p * (1 - p), _WEIGHT)[:, None]
            by_bin += _whole(_dense(self._rounded(x).T @ near), _SUM)
            values = np.stack([np.ones(len(rows)), weight, weight**2, unit_rows[rows]])
            moments += _whole(_round(values, _WEIGHT) @ kind, _WEIGHT)
        return {"by_bin": by_bin.reshape(-1, *self._shape), "moments": moments.reshape(-1, *self._shape)}

    def adopt_covariance(
        self, points: _Points, covariance: Annotated[np.ndarray, Array(float, "cells", "cells", low=-1e12, high=1e12)]
    ) -> None:
        """Work out each training row's leverage h = W·xᵀVx on the directions, with W as in `group_sums`."""
        self._leverage = np.zeros(len(self._weights))
        for rows, x in self._designs("train"):
            p, blocks = expit(x @ points), (x[start : start + 1024] for start in range(0, len(rows), 1024))
            variance = np.concatenate([(block * (block @ covariance)).sum(1) for block in blocks])
            self._leverage[rows] = (self._weights[rows] * p * (1 - p) * variance).clip(0, _MOST_LEVERAGE)

    def admit_count_candidates(self, points: np.ndarray, leave_out: bool, **_: Any) -> None:
        if leave_out and (self._leverage is None or points.shape[1] != 2 + np.prod(self._shape)):
            raise BadRequest("A row can be left out only of a scorecard's directions, once their covariance is known.")

    def count_candidates(
        self,
        points: _Tables,
        mix: Annotated[np.ndarray, Array(float, "tables", "candidates", low=-1e12, high=1e12)],
        leave_out: bool = False,
    ) -> Response:
        """The candidates are `points @ mix`, made monotone. They travel in this form since there are few tables.

        With `leave_out`, `points` is `Scorecard.basis`, and each row is judged by the directions as they would be had
        it taken no part in fitting them: (g − h·1ₖ) / (1 − h).
        """
        return {"counts": self._count("train", points, mix, self._leverage if leave_out else None)}

    def adopt_points(self, risk: _Points, directions: _Tables) -> None:
        self._scorecard = Scorecard(self.layout, risk, directions)

    def metric_states(self, split: Split, decision: dict[str, Any]) -> Response:
        predictions = self.predict(split, [Decision(**decision)])
        return {"states": {self.name: metric_states(self._metrics, predictions, self.dataset())}}

    def admit_count_predictions(self, decision: dict[str, Any]) -> None:
        try:
            self._scorecard.check(self.dataset().schema, Decision(**decision))
        except (AttributeError, KeyError, IndexError, TypeError, ValueError):
            raise BadRequest("Its decision does not fit the scorecard.") from None

    def predict(self, split: Split, decisions: Sequence[Decision]) -> Predictions:
        held, scorecard = self._held(split), self._scorecard
        rows, points = _joined(held), scorecard.decision_points(decisions)
        logits, predicted = [np.empty(0)], [np.empty((0, len(decisions)), np.int8)]
        for _, x in self.layout.designs(self.dataset().features, rows):
            logits.append(x @ scorecard.risk)
            predicted.append(x @ points > 0)
        return Predictions(held, np.concatenate(logits), np.concatenate(predicted))

    @cached_property
    def _coarse(self) -> list[Term]:
        return coarse(self.dataset().schema, self._config.data.min_count)

    @cached_property
    def _weights(self) -> np.ndarray:
        dataset = self.dataset()
        return np.ones(len(dataset.label)) if dataset.weights is None else dataset.weights

    @cached_property
    def _shape(self) -> tuple[int, int, int]:
        """Of the kinds of row: [strata, groups + 1, label]."""
        schema = self.dataset().schema
        return len(schema.control.parts) + 1 if schema.control else 1, len(schema.groups) + 1, 2

    @cached_property
    def _kinds(self) -> np.ndarray:
        dataset = self.dataset()
        stratum = 0 * dataset.label if dataset.strata is None else dataset.strata
        return np.ravel_multi_index((stratum, dataset.group, dataset.label), self._shape)

    def _held(self, split: Split) -> dict[str, np.ndarray]:
        held = self.dataset().held
        return {site: held[site][split] for site in held if self._owners.get(site, self.name) == self.name}

    def _designs(self, split: Split) -> list[tuple[np.ndarray, Design]]:
        """In the order of the rows' kinds, so that counting a kind reads one run of rows."""
        if split not in self._cache:
            rows = _joined(self._held(split))
            rows = rows[np.argsort(self._kinds[rows], kind="stable")]
            self._cache[split] = list(self.layout.designs(self.dataset().features, rows))
        return self._cache[split]

    def _rounded(self, x: Design) -> Design:
        """With any continuous features in whole units, so that its products are exact."""
        if self.layout.features:
            x = x.astype(np.float64)
            values = x.data if sparse.issparse(x) else x
            values[:] = _round(values.clip(-_REACH, _REACH), _FEATURE)
        return x

    def _add_products(self, hessian: np.ndarray, x: Design, weights: np.ndarray) -> None:
        """Add XᵀWX on and above the diagonal. A histogram for each two terms is faster than a sparse product."""
        first = 1 + self.layout.features
        hessian[:first] += _whole(x.T @ (_dense(x[:, :first]) * weights[:, None]), _SUM).T
        if not self.layout.terms:
            return
        cells, units = x.indices.reshape(len(weights), -1).T[first:], weights / _SUM
        terms = [
            (span, (column - span.start).astype(np.intp)) for column, (_, span) in zip(cells, self.layout, strict=True)
        ]
        for (span, bins), (other_span, other_bins) in combinations_with_replacement(terms, 2):
            block = hessian[span, other_span]
            sums = np.bincount(bins * block.shape[1] + other_bins, units, block.size)
            block += sums.reshape(block.shape).astype(np.int64)

    def _count(
        self, split: Split, points: np.ndarray, mix: np.ndarray, leverage: np.ndarray | None = None
    ) -> np.ndarray:
        """[candidates, strata, groups + 1, label, prediction], by weight."""
        mixed = points @ mix
        repairs = self.layout.monotone(mixed) - mixed
        repaired = np.flatnonzero(repairs.any(1))
        counts = np.zeros((np.prod(self._shape), 2, mix.shape[1]))
        for rows, x in self._designs(split):
            margins, x_repaired = x @ points, x[:, repaired] if len(repaired) else None
            kinds, weight = self._kinds[rows], np.rint(self._weights[rows] / _WEIGHT)
            if leverage is not None:
                margins[np.arange(len(rows)), 2 + kinds] -= leverage[rows]
                margins[:, 2:] /= 1 - leverage[rows, None]
            for run in _runs(kinds, max(_VALUES_AT_ONCE // max(mix.shape[1], 1), 1)):
                margin = margins[run] @ mix
                if x_repaired is not None:
                    margin += x_repaired[run] @ repairs[repaired]
                selected = weight[run] @ np.greater(margin, 0, out=margin)
                counts[kinds[run.start]] += weight[run].sum() - selected, selected
        return np.moveaxis(counts, -1, 0).reshape(-1, *self._shape, 2).astype(np.int64)


def _runs(kinds: np.ndarray, longest: int) -> Iterator[slice]:
    """Stretches of one kind, short enough for their margins to stay in the processor's cache."""
    starts = np.union1d(np.flatnonzero(np.diff(kinds)) + 1, range(0, len(kinds), longest)).tolist()
    return map(slice, starts, [*starts[1:], len(kinds)])


def _joined(held: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *held.values()])


def _round(values: np.ndarray, unit: float) -> np.ndarray:
    return np.rint(values / unit) * unit


def _whole(values: np.ndarray, unit: float) -> np.ndarray:
    return np.rint(values / unit).astype(np.int64)


def _dense(x: Design) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x
