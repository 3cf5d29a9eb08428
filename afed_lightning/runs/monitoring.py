"""Evaluating a saved model on new rows, wherever they are: the server's half, and a site's half."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval, Len
from typing_extensions import TypedDict

from afed_lightning.config import Config, DataConfig
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.data.apply import Chunk, Rows, read_inputs
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.encoding import Input, Numeric
from afed_lightning.data.columns.groups import Grouping, infer_control, infer_groups
from afed_lightning.data.columns.label import MISSING, Label
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.columns.weights import infer_weight
from afed_lightning.data.placement.rows import RowTable
from afed_lightning.data.placement.splits import first_of_units
from afed_lightning.data.predictions import infer_decisions
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.federation.arguments import Array, BadRequest
from afed_lightning.federation.requests import Dispatcher, Field, Response, declare
from afed_lightning.federation.transport import LocalTransport, Transport, add
from afed_lightning.learners.predictor import Predictor
from afed_lightning.metrics.counter import ScoredRows
from afed_lightning.metrics.drift import drift
from afed_lightning.metrics.scores import chosen
from afed_lightning.runs.counting import (
    BIN_SCORES,
    COMPARE_SCORES,
    CountingSite,
    Reading,
    by_use,
    finished,
    request_evaluation,
    schema_context,
)

#: Under privacy, the share of the budget that goes to drift. The inputs are many, and divide it.
_DRIFT_SHARE = 0.3
#: The `data.*` keys that a model's own columns fill, if the rows have those.
_OPTIONAL = ("weight", "control")

_WHEN = "Evaluating a saved model"
ADOPT_MODELS = declare("adopt_models", _WHEN)
COUNT_INPUTS = declare(
    "count_inputs",
    _WHEN,
    counts=Field(
        "For each input, its rows by bin or category.",
        bound=lambda arguments: math.sqrt(max(len(arguments["columns"]), 1)),
        shape=lambda arguments, scope: {name: (scope[f"input {name}"],) for name in arguments["columns"]},
    ),
    lacking=Field("Whether its files lack the model's weights, and its strata.", bound=lambda _: 0, shape=(2,)),
)


class StoredModel(TypedDict):
    """A model as it is sent to the sites."""

    #: The contents of `model.json` and `model.safetensors`, which `Predictor.of` checks against each other.
    record: dict[str, Any]
    weights: dict[str, Annotated[np.ndarray, Array(float, ...)]]
    fairness: str
    budget: Annotated[float, Interval(ge=0, le=1)] | None


@dataclass(frozen=True)
class Evaluated:
    """What is asked of a model, beyond the config's keys. `Model.evaluated` makes one."""

    #: The model, and any that it is compared with. `stored` has each as a `StoredModel`.
    predictors: list[Predictor]
    stored: list[dict[str, Any]]
    share: float | None
    threshold: float | None
    #: The name of the other model, or else of a column of decisions and its values that select.
    against: str | None
    selected: str | list[str] | None
    #: What the result should say of the model.
    notes: list[str]

    @property
    def column(self) -> str | None:
        """The column of decisions that the model is compared with."""
        return self.against if len(self.predictors) == 1 else None


def columns_used(schemas: Sequence[Schema], data: DataConfig, against: str | None) -> dict[str, list[str]]:
    """The columns that an evaluation of the first of these models reads, by their use. A real site agrees to them."""
    schema = schemas[0]
    return by_use(
        Label=schema.label,
        Groups=[*data.sensitive, *schema.sensitive],
        Inputs=[column.name for model in schemas for column in (*model.inputs, model.base) if column],
        Images=[model.pictures.column for model in schemas if model.pictures],
        Prediction=against,
        Unit=data.unit,
        Weight=[data.weight, schema.weight.column if schema.weight else None],
        Strata=[data.control, schema.control.column if schema.control else None],
    )


def evaluate_sites(transport: Transport, evaluated: Evaluated, config: Config) -> dict[str, Any]:
    """The sites already have the models. `config.data` may name other groups, strata and weights than training did."""
    predictor, context = evaluated.predictors[0], schema_context(transport, config)
    schema, decision = predictor.schema, predictor.decision
    drifts, lacking = _request_drift(transport, schema, context.private)
    as_trained, reading = _readings(context, evaluated, lacking)

    def count_scores(edges: np.ndarray) -> np.ndarray:
        if context.private:
            raise InputError("--share needs the scores, which are not counted under privacy.epsilon. Use --threshold.")
        return transport.request(BIN_SCORES, reading.arguments(edges=edges))["weight"].sum(0)

    if moved := predictor.moved(evaluated.share, evaluated.threshold, count_scores):
        decision, reading = moved, replace(reading, threshold=moved.threshold)
        context.warnings += moved.notes

    limits, fields = decision.limits, dict[str, Any](drift=drifts)
    count = partial(request_evaluation, transport, capacity=decision.share)
    if limits and reading != as_trained:
        # The limits are about the model's own groups and strata, which then take a count of their own.
        opening = f"On the model's own groups, by {' + '.join(schema.sensitive)}"
        judged = count(as_trained, limits, spend=0.5)["limits"]
        limits, fields["limits"] = [], [limit | {"message": f"{opening}. {limit['message']}"} for limit in judged]
    gap = limits[0]["figure"] if limits else f"{evaluated.stored[0]['fairness']}_gap"
    return finished(count(reading, limits, against=evaluated.against, gap=gap) | fields, context, evaluated.notes)


def _readings(context: SchemaContext, evaluated: Evaluated, lacking: Mapping[str, bool]) -> tuple[Reading, Reading]:
    """With the model's own groups and strata, and with those that were asked for."""
    schema, data = evaluated.predictors[0].schema, context.data
    for key in _OPTIONAL:
        if (part := getattr(schema, key)) and (context.private or lacking[key]):
            schema = replace(schema, **{key: None})  # type: ignore[arg-type]
            cause = "privacy.epsilon does not cover" if context.private else "Some or all of the rows lack the column"
            if not getattr(data, key):
                context.warnings.append(f"{cause} {part.column!r}, so the rows are evaluated without data.{key}.")
    weight = data.weight or (schema.weight.column if schema.weight else None)
    context = replace(context, data=replace(data, weight=weight, sensitive=data.sensitive or schema.sensitive))

    decisions = replace(schema.outcome, column=evaluated.column) if evaluated.column else None
    if evaluated.column and evaluated.selected is not None:
        decisions = infer_decisions(context, evaluated.column, evaluated.selected)

    grouping, control = schema.grouping, schema.control
    divided, named = {*map(name_key, data.groups | data.cuts)}, name_key(data.control or "")
    same = [*map(name_key, context.data.sensitive)] == [*map(name_key, schema.sensitive)]
    if not same or divided - {named} or (data.separate and not grouping.separate):
        grouping = infer_groups(context)
    if data.control and (named in divided or not control or named != name_key(control.column)):
        control = infer_control(context)
    scored = (True, False) if decisions else (True,) * len(evaluated.predictors)
    reading = Reading(schema.outcome, grouping, decisions, infer_weight(context, training=False), control, scored)
    return replace(reading, grouping=schema.grouping, control=schema.control or control), reading


def _request_drift(
    transport: Transport, schema: Schema, private: bool
) -> tuple[list[dict[str, Any]] | None, dict[str, bool]]:
    """Each input's drift, largest first, and which of the model's optional columns some rows lack."""
    columns = _watched(schema)
    share = {"share": _DRIFT_SHARE if columns else 1e-4} if private else {}
    arguments = {"columns": list(columns), **share}
    response, noise = transport.request(COUNT_INPUTS, arguments), transport.noise(COUNT_INPUTS, arguments)["counts"]
    drifts = [_drift(column, response["counts"][name], schema, noise) for name, column in columns.items()]
    lacking = dict(zip(_OPTIONAL, response["lacking"] > 0, strict=True))
    return sorted(drifts, key=lambda entry: -(entry["index"] or 0)) or None, lacking


def _watched(schema: Schema) -> dict[str, Input]:
    """The inputs whose training rows were counted."""
    return {column.name: column for column in (*schema.inputs, schema.base) if column and column.counts}


def _drift(column: Input, counts: np.ndarray, schema: Schema, noise: float) -> dict[str, Any]:
    trained = np.array(column.counts)
    index, moved = drift(trained, counts, len(_watched(schema)), schema.noisy_rows, noise)
    message = None
    if moved:
        before, now = trained / trained.sum(), counts / counts.sum()
        slots, words = max(_kinds_of_row(column), key=lambda kind: abs((now - before)[kind[0]].sum()))
        message = (
            f"{column.name!r} has drifted: {now[slots].sum().clip(0, 1):.0%} of rows are {words}, against "
            f"{before[slots].sum():.0%} in training (stability index {index:.2f})."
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


class EvaluationSite(CountingSite):
    """It scores its rows a chunk at a time, and keeps only the scores and the columns that say how to count them.

    Args:
        rows: The rows, or their path.
        data: The `data.*` keys of the evaluation.
        name: A real site's name.
        backbone: Where a real site's copy of the model's backbone is.
        privacy: The job's differential privacy.
        against: The column of decisions that the model is compared with.
        columns: At a real site, the `columns_used` that it agreed to. A model that reads any other is refused.
    """

    def __init__(
        self,
        rows: Rows,
        data: DataConfig,
        name: str | None = None,
        backbone: str | None = None,
        privacy: PrivacyConfig | None = None,
        against: str | None = None,
        columns: Mapping[str, list[str]] | None = None,
    ) -> None:
        super().__init__(rows, data, name, privacy, against)
        self.requests += [ADOPT_MODELS, COUNT_INPUTS, *([] if self.private else [BIN_SCORES, COMPARE_SCORES])]
        self._backbone, self.columns = backbone, columns or {}
        self._predictors: list[Predictor] = []
        self._inputs: dict[str, np.ndarray] = {}

    def dimensions(self) -> dict[str, int]:
        watched = _watched(self._predictors[0].schema) if self._predictors else {}
        return {f"input {name}": column.slots for name, column in watched.items()}

    def adopt_models(self, models: Annotated[list[StoredModel], Len(1, 2)]) -> None:
        self.score(self._opened(models))

    def admit_adopt_models(self, models: list[StoredModel]) -> None:
        try:
            schemas = [predictor.schema for predictor in self._opened(models)]
        except InputError as error:
            raise BadRequest(f"Its model cannot be opened: {error}") from None
        if len({len(schema.classes) for schema in schemas}) > 1 or (self.decisions and len(schemas) > 1):
            raise BadRequest("Its models cannot be compared.")
        for use, names in columns_used(schemas, self.data, self.decisions).items():
            self.require_agreed(use, names)

    def score(self, predictors: list[Predictor]) -> None:
        """Score the rows with each model. The first is the one that is evaluated."""
        self._predictors, schema = predictors, predictors[0].schema
        self.site = self.site or predictors[0].site
        self.data = replace(self.data, site=None if self.real else self.data.site or schema.site)
        within_cap, tables = self._within_cap(schema), []
        self.models, self._inputs, self._read = [], {}, None
        for predictor in predictors:
            parts, start = [], 0
            for chunk in self._chunks(predictor.schema):
                logit, margin = predictor.score(chunk)
                predicted = np.where(chunk.usable, chosen(margin), MISSING).astype(np.int8)
                counted = np.ones(len(logit), bool) if within_cap is None else within_cap[start : start + len(logit)]
                parts.append(ScoredRows.of(predicted, predicted, predicted, logit)[counted])
                start += len(logit)
                if not self.models:
                    tables.append(self._take_in(chunk.table.take(counted), schema))
                    self.notes += [note for note in chunk.notes if note not in self.notes]
            self.models.append(ScoredRows.joined(parts))
        self.look_at(RowTable.of(replace(Table.join(tables), isolated=self.private)), self.data)
        if not self.private and schema.outcome.others != "missing":
            self._check_spelling(schema.outcome)

    def count_inputs(self, columns: list[str]) -> Response:
        schema, files = self._predictors[0].schema, self.rows.table.files
        optional = [getattr(schema, key) for key in _OPTIONAL]
        lacking = [bool(part) and any(name_key(part.column) not in file.keys for file in files) for part in optional]
        return {"counts": {name: self._inputs[name] for name in columns}, "lacking": np.array(lacking, np.int64)}

    def admit_count_inputs(self, columns: list[str]) -> None:
        if not self._predictors or not _watched(self._predictors[0].schema).keys() >= {*columns}:
            raise BadRequest("It names a column that is no input of the model.")

    def own_evaluation(self, **options: Any) -> dict[str, Any]:
        schema, decision = self._predictors[0].schema, self._predictors[0].decision
        if self._last and self._last[0].threshold is None and self._last[0].grouping == schema.grouping:
            options |= {"limits": decision.limits, "capacity": decision.share}
        against = "the other model" if len(self.models) > 1 else self.decisions
        drifts, _ = _request_drift(LocalTransport(Dispatcher(self)), schema, private=False)
        return super().own_evaluation(against=against, **options) | {"drift": drifts}

    def _opened(self, models: list[StoredModel]) -> list[Predictor]:
        open_here = partial(Predictor.of, site=self.name, backbone=self._backbone)
        return [open_here(m["record"], m["weights"], fairness=m["fairness"]).within(m["budget"]) for m in models]

    def _chunks(self, schema: Schema) -> Iterator[Chunk]:
        """Labels are asked for, since a folder of images may hold them in its layout. They are read when counting."""
        outcome, site = replace(schema.outcome, others="missing"), self.data.site or schema.site
        schema = replace(schema, outcome=outcome, grouping=Grouping([], []), site=site, weight=None, control=None)
        return read_inputs(schema, self.source, labelled=True, sheet=self.data.sheet, isolated=self.private)

    def _within_cap(self, schema: Schema) -> np.ndarray | None:
        """Under `privacy.unit_rows`, which rows are among the few of each person that count."""
        if not (self.data.unit and self.privacy.unit_rows):
            return None
        table = Table.join([chunk.table for chunk in self._chunks(schema)])
        table.require(self.data.unit, "data.unit")
        return first_of_units(table, self.data.unit, self.privacy.unit_rows, 0)

    def _check_spelling(self, outcome: Label) -> None:
        """A label whose other values are negative would read a site that writes it otherwise as all negative."""
        column = self.rows.table[outcome.column]
        known = replace(outcome, others="missing").read(column) != MISSING
        unknown = ~known & (replace(outcome, others="negative").read(column) != MISSING)
        if not unknown.any():
            return
        names, source = self.sources()
        for index in np.setdiff1d(source[unknown], source[known]):
            if len(values := column.spellings(unknown & (source == index))) > 1:
                raise InputError(
                    f"At {names[index]!r} the label {outcome.column!r} has {listing(values)}, but the model knows "
                    f"{listing(outcome.classes)}. Write it there as it was written in training."
                )

    def _take_in(self, table: Table, schema: Schema) -> Table:
        """Count a chunk's inputs, and return it with only the columns that say how to count its decisions."""
        data = self.data
        # Rows as `predict` takes them, with neither label nor group, still have drift.
        for name in data.sensitive or (schema.sensitive if schema.label in table else []):
            purpose = "a sensitive column; --data.sensitive names another"
            table.require(name, purpose, [column.name for column in schema.inputs])
        named = {f"data.{key}": getattr(data, key) for key in ("unit", *_OPTIONAL)}
        named |= {"data.site": None if data.site == schema.site else data.site}
        named |= {"--against; nor is it a run": self.decisions}
        for purpose, column in named.items():
            if column:
                table.require(column, purpose)
        self._inputs = add(self._inputs, {name: column.tally(table[name]) for name, column in _watched(schema).items()})

        used = columns_used([schema], data, self.decisions) | by_use(Site=data.site)
        kept = [name_key(name) for use in used.keys() - {"Inputs", "Images"} for name in used[use] if name in table]
        cells, names = {key: table.raw(key) for key in kept}, {key: table.names[key] for key in kept}
        return replace(table, cells=cells, names=names, kept=None)
