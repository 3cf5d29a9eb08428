"""Evaluating a saved model on new rows, wherever they are: the server's half, and a site's half."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data import requests
from afed_lightning.data.apply import Rows, only_columns, read_inputs, source_of
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import Input, Numeric
from afed_lightning.data.columns.groups import Grouping, infer_groups
from afed_lightning.data.columns.statistics import ColumnStatistics
from afed_lightning.data.placement.rows import RowTable
from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Table
from afed_lightning.federation.requests import Field, Response, declare
from afed_lightning.federation.transport import Transport, add
from afed_lightning.learners.predictor import Predictor
from afed_lightning.metrics.drift import drift
from afed_lightning.metrics.scores import chosen
from afed_lightning.runs.counting import COUNTS, Counter, Predicted, evaluate_sums

_WHEN = "Evaluating a saved model"
ADOPT_MODEL = declare("adopt_model", _WHEN)
READ_ATTRIBUTES = declare("read_attributes", _WHEN)
EVALUATE = declare(
    "evaluate_model", _WHEN, via=None, inputs=Field("For each input, its rows by bin or category."), **COUNTS
)
#: All that an evaluation may ask.
REQUESTS = (ADOPT_MODEL, READ_ATTRIBUTES, *requests.FOR_OUTCOMES, EVALUATE)


def evaluate_sites(transport: Transport, predictor: Predictor, data: DataConfig) -> dict[str, Any]:
    """The sites already have the model. `data` may name other groups than it was trained on."""
    schema = predictor.schema

    def measure(grouping: Grouping) -> dict[str, Any]:
        return _evaluation(transport.request(EVALUATE, {"grouping": asdict(grouping)}), predictor, grouping)

    same = not data.sensitive or [*map(name_key, data.sensitive)] == [*map(name_key, schema.sensitive)]
    if same and not data.groups and not data.cuts and (schema.grouping.separate or not data.separate):
        return measure(schema.grouping)

    context = SchemaContext(transport, replace(data, sensitive=data.sensitive or schema.sensitive))
    transport.broadcast(READ_ATTRIBUTES, {})
    grouping = infer_groups(context)
    limits = measure(schema.grouping)["limits"] if predictor.decision.limits else []
    found, own = measure(grouping), f"On the model's own groups, by {' + '.join(schema.sensitive)}"
    if limits:
        found["limits"] = [limit | {"message": f"{own}. {limit['message']}"} for limit in limits]
    return found | {"warnings": [*context.warnings, *found["warnings"]]}


def _evaluation(response: Response, predictor: Predictor, grouping: Grouping) -> dict[str, Any]:
    schema = predictor.schema
    found = evaluate_sums(
        response,
        grouping,
        schema.label,
        schema.classes,
        predictor.decision.limits if grouping == schema.grouping else (),
    )
    known = [column for column in schema.inputs if column.counts]
    drifts = [_drift(column, response["inputs"][column.name], len(known), schema.noisy_rows) for column in known]
    return found | {"drift": sorted(drifts, key=lambda entry: -(entry["index"] or 0)) if known else None}


def _drift(column: Input, counts: np.ndarray, inputs: int, noisy_rows: int | None) -> dict[str, Any]:
    index, moved = drift(np.array(column.counts), counts, inputs, noisy_rows)
    message = None
    if moved:
        before, now = (own / own.sum() for own in (np.array(column.counts), counts))
        rows, words = max(_kinds_of_row(column), key=lambda kind: abs((now - before)[kind[0]].sum()))
        message = (
            f"{column.name!r} has drifted: {now[rows].sum():.0%} of rows are {words}, against "
            f"{before[rows].sum():.0%} in training (stability index {index:.2f})."
        )
    return {"column": column.name, "index": index, "moved": moved, "message": message}


def _kinds_of_row(column: Input) -> list[tuple[slice, str]]:
    """Runs of the column's slots that can be put into words."""
    if isinstance(column, Numeric):
        edges = [*enumerate(map(column.notation.show, column.edges), start=1)]
        kinds = [(slice(slot, -1), f"{edge} or above") for slot, edge in edges]
        kinds += [(slice(slot), f"below {edge}") for slot, edge in edges]
    else:
        words = [*map(repr, column.categories), "of a rare or new category"]
        kinds = [(slice(slot, slot + 1), word) for slot, word in enumerate(words)]
    return [(slice(-1, None), "empty"), *kinds]


class EvaluationSite(ColumnStatistics):
    """A part for `Dispatcher`, which reads its rows a chunk at a time. A real site gives its `name`."""

    predictor: Predictor

    def __init__(self, rows: Rows, data: DataConfig, name: str | None = None, backbone: str | None = None) -> None:
        super().__init__(name=name or "here", real=name is not None)
        self.source, self.data = source_of(rows), replace(data, drop=[], quantiles="grid")
        self._backbone = backbone
        #: They may quote a cell, so they stay here.
        self.notes: list[str] = []

    def adopt_model(
        self, record: dict[str, Any], weights: dict[str, np.ndarray], fairness: str, budget: float | None
    ) -> None:
        options = {"fairness": fairness, "site": self.name, "backbone": self._backbone}
        self.predictor = Predictor.of(record, weights, **options).within(budget)

    def read_attributes(self) -> None:
        names = self.data.sensitive or self.predictor.schema.sensitive
        tables = (chunk.table for chunk in read_inputs(self.predictor.schema, self.source))
        self.look_at(RowTable.of(only_columns(tables, dict.fromkeys(names, "data.sensitive"))), self.data)

    def evaluate_model(self, grouping: dict[str, Any]) -> Response:
        data, groups, schema = self.data, Grouping.from_json(grouping), self.predictor.schema
        schema = replace(schema, grouping=groups, site=data.site or schema.site)
        counter = Counter(len(groups.names), len(schema.classes), data.unit, self.name if self.real else None)
        inputs: dict[str, np.ndarray] = {}
        for chunk in read_inputs(schema, self.source, labelled=True):
            assert chunk.label is not None
            assert chunk.group is not None
            self._require(chunk.table)
            logit, margin = self.predictor.score(chunk)
            site = np.full(len(logit), self.predictor.site or "", object) if chunk.site is None else chunk.site
            counter.add(Predicted(chunk.table, chunk.usable, chosen(margin), logit, chunk.label, chunk.group, site))
            inputs = add(inputs, {c.name: c.tally(chunk.table[c.name]) for c in schema.inputs if c.counts})
            self.notes += [note for note in chunk.notes if note not in self.notes]
        self._last = counter.totals() | {"inputs": inputs}, self.predictor, groups
        return self._last[0]

    def own_evaluation(self) -> dict[str, Any]:
        """The figures of this site's rows alone, once the evaluation is over."""
        found = _evaluation(*self._last)
        return found | {"warnings": [*self.notes, *found["warnings"]]}

    def _require(self, table: Table) -> None:
        """Rows as `predict` takes them, with neither label nor group, still have drift."""
        data, schema = self.data, self.predictor.schema
        for name in data.sensitive or (schema.sensitive if schema.label in table else []):
            purpose = "a sensitive column; --data.sensitive names another"
            table.require(name, purpose, [column.name for column in schema.inputs])
        for key, column in (("data.site", None if self.real else data.site), ("data.unit", data.unit)):
            if column:
                table.require(column, key)
