"""Counting a run's predictions at the sites, for its summary: one request for every kind of model."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.columns.weights import Weight
from afed_lightning.data.dataset import SPLITS, LocalDataset, Split
from afed_lightning.fairness.decision import Decision
from afed_lightning.federation.arguments import Scope
from afed_lightning.federation.requests import Arguments, Field, Response, declare
from afed_lightning.learners.predictor import Predictor
from afed_lightning.metrics.counter import Axes, ScoredRows, Totals, count, count_site, shapes
from afed_lightning.metrics.evaluation import evaluate
from afed_lightning.metrics.scores import chosen

if TYPE_CHECKING:
    from afed_lightning.learners.base import Server, Worker

HELD_OUT: tuple[Split, ...] = ("validation", "test")


def _shapes(split: Split, arguments: Arguments, scope: Scope) -> Mapping[str, tuple[int, ...]]:
    if split == "train":
        return shapes(scope, bins=0)
    return shapes(scope, len(_decisions(Decision(**arguments["decision"]), split)))


_SUMS = "Held-out rows by group, stratum, label and prediction under each rule, and by group, label and band of score"
_BY_SITE = "Its own held-out rows by group, label and prediction, with their AUC, mean score and calibration error"
COUNT_PREDICTIONS = declare(
    "count_predictions",
    "At the end",
    train=Field("Training rows by group, stratum, label and prediction", shape=partial(_shapes, "train")),
    validation=Field(_SUMS, shape=partial(_shapes, "validation")),
    test=Field(_SUMS, shape=partial(_shapes, "test")),
    validation_by_site=Field(_BY_SITE, "shared"),
    test_by_site=Field(_BY_SITE, "shared"),
)


def axes_of(schema: Schema) -> Axes:
    """What the indices of rows that were encoded with this schema stand for."""
    return axes_for(schema.grouping, schema.classes, schema.control, schema.weight)


def axes_for(grouping: Grouping, classes: list[Any], control: Attribute | None, weight: Weight | None) -> Axes:
    strata = [*control.parts, f"no {control.column}"] if control else []
    return Axes.of(grouping, classes, strata, weight.mean if weight else None)


def scored_rows(dataset: LocalDataset, rows: np.ndarray, predicted: np.ndarray, logit: np.ndarray | None) -> ScoredRows:
    """These rows of a dataset, with a model's predictions and logits for them."""
    columns = {"weight": dataset.weights, "stratum": dataset.strata, "unit": dataset.unit}
    given = {name: column[rows] for name, column in columns.items() if column is not None}
    return ScoredRows.of(dataset.label[rows], dataset.group[rows], predicted, logit, **given)


def count_predictions(worker: "Worker", decision: Decision) -> Response:
    """The sites' half: the sums of each split, for the sites that this worker holds."""
    dataset, response = worker.dataset(), dict[str, Any]()
    axes = axes_of(dataset.schema)
    for split in SPLITS:
        by_site, logit, predicted = worker.predict(split, _decisions(decision, split))
        numbers, sizes = np.concatenate([np.empty(0, np.intp), *by_site.values()]), [*map(len, by_site.values())]
        rows = scored_rows(dataset, numbers, predicted, logit if split in HELD_OUT else None)
        if rows.unit is not None:
            # A unit counts apart at each of its sites, as it must where they are real.
            rows = replace(rows, unit=rows.unit + np.repeat(np.arange(len(sizes), dtype=rows.unit.dtype), sizes))
        response[str(split)] = count(rows, axes)
        if split in HELD_OUT:
            spans = zip(by_site, np.cumsum(sizes), sizes, strict=True)
            response[f"{split}_by_site"] = {site: count_site(rows[end - size : end], axes) for site, end, size in spans}
    return response


def request_totals(server: "Server", decision: Decision) -> dict[Split, Totals]:
    """The server's half, in one exchange. On held-out rows a rule comes with the plain threshold and its front."""
    response = server.transport.request(COUNT_PREDICTIONS, {"decision": asdict(replace(decision, notes=[]))})
    axes, totals = axes_of(server.profile.schema), {}
    for split in SPLITS:
        shared = response.get(f"{split}_by_site", {})
        totals[split] = Totals.of(
            axes, response[split], {site: shared[site] for site in server.sites if site in shared}
        )
        server.bytes_sent += len(server.sites) * sum(array.nbytes for array in response[split].values())
        server.bytes_sent += sum(array.nbytes for sums in shared.values() for array in sums.values())
    return totals


def predict_rows(predictor: Predictor, dataset: LocalDataset, rows: np.ndarray, site: str) -> ScoredRows:
    """A saved model's decisions on some of one site's rows."""
    sites = np.full(len(dataset.label), predictor.position(site)) if predictor.decision.sites else None
    logit, margin = predictor.outputs(dataset.features, sites)
    return scored_rows(dataset, rows, chosen(margin[rows]), logit[rows])


def evaluate_rows(predictor: Predictor, dataset: LocalDataset, rows: np.ndarray, site: str) -> dict[str, Any]:
    """The evaluation of a saved model on some of one site's rows. Nothing leaves the site."""
    axes, scored = axes_of(dataset.schema), predict_rows(predictor, dataset, rows, site)
    return evaluate(Totals.of(axes, count(scored, axes), {site: count_site(scored, axes)}))


def _decisions(decision: Decision, split: Split) -> list[Decision]:
    if split == "train" or not decision.front:
        return [decision]
    return [decision, Decision(decision.threshold), *(replace(decision, budget=p["budget"]) for p in decision.front)]
