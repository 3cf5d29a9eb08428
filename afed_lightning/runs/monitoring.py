"""Evaluating a saved model on new rows, wherever they are: the server's half, and a site's half."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
from afed_lightning.data.predictions import infer_decisions, read_decisions
from afed_lightning.data.spelling import listing, name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.federation.arguments import Array, BadRequest
from afed_lightning.federation.requests import Dispatcher, Field, Request, Response, declare
from afed_lightning.federation.transport import LocalTransport, Transport, add
from afed_lightning.learners.predictor import Predictor
from afed_lightning.metrics.counter import ScoredRows
from afed_lightning.metrics.drift import drift
from afed_lightning.metrics.scores import chosen
from afed_lightning.runs.counting import (
    BIN_SCORES,
    COMPARE_SCORES,
    OUTSIDE_PRIVACY,
    CountingSite,
    Reading,
    budget_left,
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
class Incumbent:
    """What a model is compared with."""

    #: A run's, or the column's.
    name: str
    #: None for a column of decisions.
    predictor: Predictor | None = None
    #: That column's values that select, if it is not written as the label is.
    selected: str | list[str] | None = None


@dataclass(frozen=True)
class Evaluated:
    """What is asked of a model, beyond the `data.*` keys. `Model.evaluated` makes one."""

    predictor: Predictor
    #: The model and any that it is compared with, each as a `StoredModel`.
    stored: list[dict[str, Any]]
    share: float | None
    threshold: float | None
    against: Incumbent | None
    #: The run's `data.unit`, whether it was trained under differential privacy, and notes on the rule in force.
    unit: str | None
    private: bool
    notes: list[str]

    @property
    def predictors(self) -> list[Predictor]:
        other = self.against.predictor if self.against else None
        return [self.predictor, other] if other else [self.predictor]

    @property
    def column(self) -> str | None:
        """The column of decisions that the model is compared with."""
        return self.against.name if self.against and not self.against.predictor else None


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
    schema, decision, against = evaluated.predictor.schema, evaluated.predictor.decision, evaluated.against
    context = schema_context(transport, config.data, config.privacy)
    drifts, lacking = _request_drift(transport, schema, context.private)
    trained, reading = _readings(context, evaluated, lacking)

    def count_scores(edges: np.ndarray) -> np.ndarray:
        if context.private:
            raise InputError("--share needs the scores, which are not counted under privacy.epsilon. Use --threshold.")
        return transport.request(BIN_SCORES, reading.arguments(edges=edges))["weight"].sum(0)

    if moved := evaluated.predictor.moved(evaluated.share, evaluated.threshold, count_scores):
        decision, reading = moved, replace(reading, threshold=moved.threshold)
        context.warnings += moved.notes

    # The limits are about the model's own groups and strata, so other ones take a second count.
    twice = bool(decision.limits) and (reading.grouping, reading.control) != (trained.grouping, trained.control)
    share = (left := budget_left(transport)) and left / (1 + twice)
    options: dict[str, Any] = {"capacity": decision.share, "share": share}
    judged = request_evaluation(transport, trained, decision.limits, **options)["limits"] if twice else []
    gap = next((limit["figure"] for limit in decision.limits if not twice), f"{evaluated.stored[0]['fairness']}_gap")
    evaluation = request_evaluation(
        transport,
        reading,
        [] if twice else decision.limits,
        against=(against.name, gap) if against else None,
        **options,
    )
    if judged:
        opening = f"On the model's own groups, by {' + '.join(schema.sensitive)}"
        evaluation["limits"] = [limit | {"message": f"{opening}. {limit['message']}"} for limit in judged]
    if evaluated.unit and not config.data.unit and not context.private:
        advice = f"To count units as training did, set data.unit to {evaluated.unit!r}."
        evaluation["warnings"].append(f"The intervals count rows. {advice}")
    if evaluated.private and not context.private:
        evaluation["warnings"].append(f"{OUTSIDE_PRIVACY} Give privacy.epsilon to add noise to them.")
    return finished(evaluation | {"drift": drifts}, transport, *evaluated.notes, *context.warnings)


def _readings(context: SchemaContext, evaluated: Evaluated, lacking: Mapping[str, bool]) -> tuple[Reading, Reading]:
    """With the model's own groups and strata, and with those that were asked for."""
    schema, data, against = evaluated.predictor.schema, context.data, evaluated.against
    kept = {}
    for key in _OPTIONAL:
        column = getattr(schema, key)
        kept[key] = None if context.private or lacking[key] else column
        if column and not kept[key] and not getattr(data, key):
            cause = "privacy.epsilon does not cover" if context.private else "Some or all of the rows lack the column"
            context.warnings.append(f"{cause} {column.column!r}, so they are evaluated without data.{key}.")
    weight = data.weight or (kept["weight"] and kept["weight"].column)
    context = replace(context, data=replace(data, weight=weight, sensitive=data.sensitive or schema.sensitive))

    decisions = None
    if against and not against.predictor:
        decisions = replace(schema.outcome, column=against.name)
        if against.selected is not None:
            decisions = infer_decisions(context, against.name, against.selected)
        if len(decisions.classes) != len(schema.classes):
            raise InputError(f"--selected gives two classes, but the model has {len(schema.classes)}.")
    scored = (True, against.predictor is not None) if against else (True,)
    weights = infer_weight(context, training=False)
    trained = reading = Reading(schema.outcome, schema.grouping, decisions, weights, kept["control"], scored)

    divided, control = {*map(name_key, data.groups | data.cuts)}, name_key(data.control or "")
    same = [*map(name_key, context.data.sensitive)] == [*map(name_key, schema.sensitive)]
    if not same or divided - {control} or (data.separate and not schema.grouping.separate):
        reading = replace(reading, grouping=infer_groups(context))
    if data.control and (control in divided or not trained.control or control != name_key(trained.control.column)):
        reading = replace(reading, control=infer_control(context))
    return replace(trained, control=trained.control or reading.control), reading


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
        super().__init__(rows, data, name, privacy)
        self._backbone, self._against, self.columns = backbone, against, columns or {}
        self._predictors: list[Predictor] = []
        self._scored: list[ScoredRows] = []
        self._inputs: dict[str, np.ndarray] = {}

    @property
    def requests(self) -> list[Request]:
        return [ADOPT_MODELS, COUNT_INPUTS, *super().requests, *([] if self.private else [BIN_SCORES, COMPARE_SCORES])]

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
        if len({len(schema.classes) for schema in schemas}) > 1 or (self._against and len(schemas) > 1):
            raise BadRequest("Its models cannot be compared.")
        for use, names in columns_used(schemas, self.data, self._against).items():
            self.require_agreed(use, names)

    def score(self, predictors: list[Predictor]) -> None:
        """Score the rows with each model. The first is the one that is evaluated."""
        self._predictors, schema = predictors, predictors[0].schema
        self.data = replace(self.data, site=None if self.real else self.data.site or schema.site)
        used = columns_used([schema], self.data, self._against)
        kept = [name for use, names in used.items() if use not in ("Inputs", "Images") for name in names]
        kept += filter(None, [self.data.site])
        self._scored, self._inputs, tables, within_cap = [], {}, [], self._within_cap(schema)
        for predictor in predictors:
            parts, start = [], 0
            for chunk in self._chunks(predictor.schema):
                logit, margin = predictor.score(chunk)
                predicted = np.where(chunk.usable, chosen(margin), -1).astype(np.int8)
                counted = np.ones(len(logit), bool) if within_cap is None else within_cap[start : start + len(logit)]
                parts.append(ScoredRows.of(predicted, predicted, predicted, logit)[counted])
                start += len(logit)
                if predictor is predictors[0]:
                    self._require(table := chunk.table.take(counted))
                    cells = {key: table.raw(key) for key in map(name_key, kept) if key in table.cells}
                    tables.append(
                        replace(table, cells=cells, names={key: table.names[key] for key in cells}, kept=None)
                    )
                    self._inputs = add(self._inputs, {k: c.tally(table[k]) for k, c in _watched(schema).items()})
                    self.notes += [note for note in chunk.notes if note not in self.notes]
            self._scored.append(ScoredRows.joined(parts))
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

    def decision_sets(self) -> tuple[list[bool], bool]:
        return [True] * len(self._scored) + [False] * bool(self._against), bool(self._against)

    def decided(self, reading: Reading) -> list[ScoredRows]:
        if not (self._against and reading.decisions):
            return self._scored
        predicted = read_decisions(self.rows.table[self._against], reading.decisions, reading.label)
        return [*self._scored, ScoredRows(predicted, predicted, predicted[:, None])]

    def sites(self) -> np.ndarray | None:
        sites, given = super().sites(), self._predictors[0].site
        return np.full(len(self.rows), given) if sites is None and given else sites

    def own_evaluation(self, **options: Any) -> dict[str, Any]:
        reading, predictor = self._last and self._last[0], self._predictors[0]
        judged = reading and reading.threshold is None and reading.grouping == predictor.schema.grouping
        against = (self._against or "the other model", "dp_gap") if len(self.decision_sets()[0]) > 1 else None
        limits, capacity = predictor.decision.limits if judged else [], predictor.decision.share
        drifts, _ = _request_drift(LocalTransport(Dispatcher(self)), predictor.schema, private=False)
        return super().own_evaluation(limits=limits, capacity=capacity, against=against) | {"drift": drifts}

    def _opened(self, models: list[StoredModel]) -> list[Predictor]:
        options = {"site": self.name, "backbone": self._backbone}
        return [
            Predictor.of(model["record"], model["weights"], fairness=model["fairness"], **options).within(
                model["budget"]
            )
            for model in models
        ]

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
        column, (names, source) = self.rows.table[outcome.column], self.sources()
        known = replace(outcome, others="missing").read(column) != MISSING
        unknown = ~known & (replace(outcome, others="negative").read(column) != MISSING)
        for index in np.setdiff1d(source[unknown], source[known]):
            if len(values := column.spellings(unknown & (source == index))) > 1:
                raise InputError(
                    f"At {names[index]!r} the label {outcome.column!r} has {listing(values)}, but the model knows "
                    f"{listing(outcome.classes)}. Write it there as it was written in training."
                )

    def _require(self, table: Table) -> None:
        """Rows as `predict` takes them, with neither label nor group, still have drift."""
        data, schema = self.data, self._predictors[0].schema
        for name in data.sensitive or (schema.sensitive if schema.label in table else []):
            purpose = "a sensitive column; --data.sensitive names another"
            table.require(name, purpose, [column.name for column in schema.inputs])
        named = {f"data.{key}": getattr(data, key) for key in ("unit", *_OPTIONAL)}
        named |= {"data.site": data.site != schema.site and data.site, "--against; nor is it a run": self._against}
        for purpose, column in named.items():
            if column:
                table.require(column, purpose)
