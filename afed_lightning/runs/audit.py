"""The gaps of anyone's decisions: the server's half, a site's half, and both together. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from afed_lightning.config import Config, DataConfig
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.data.apply import Rows, only_columns, read_tables
from afed_lightning.data.columns.groups import infer_control, infer_groups
from afed_lightning.data.columns.label import infer_label
from afed_lightning.data.columns.weights import infer_weight
from afed_lightning.data.placement.rows import RowTable
from afed_lightning.data.placement.splits import first_of_units
from afed_lightning.data.predictions import infer_decisions, read_scores, refuse_scores
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import Transport
from afed_lightning.metrics.scores import EDGES, edges_for
from afed_lightning.privacy.transport import Privacy
from afed_lightning.runs.counting import (
    BIN_SCORES,
    CountingSite,
    Reading,
    by_use,
    finished,
    request_evaluation,
    schema_context,
)
from afed_lightning.runs.resolve import resolve


@dataclass(frozen=True)
class Audited:
    """The columns that hold someone's decisions."""

    prediction: str
    score: str | None = None
    #: The predictions that count as selected, in the manner of `data.positive`. By default, the label's.
    selected: str | list[str] | None = None

    def check(self, data: DataConfig) -> None:
        if not data.sensitive:
            raise InputError("Set data.sensitive to the column that gives the groups.")
        if name_key(self.prediction) in [name_key(name) for name in (data.label, *data.sensitive) if name]:
            raise InputError(f"{self.prediction!r} is named twice: as the prediction, and as the label or a group.")


def audit(
    rows: Rows,
    prediction: str,
    *,
    score: str | None = None,
    selected: Any = None,
    privacy: Mapping[str, Any] | None = None,
    **data: Any,
) -> dict[str, Any]:
    """Measure the accuracy and the gaps of decisions that are already made, by any model or by people.

    Args:
        rows: A table: a path, a pandas or polars DataFrame, a dict of columns or a list of dicts.
        prediction: The column of decisions, written as the label is.
        score: A column of scores on any scale, for the AUC. Probabilities also give the calibration.
        selected: For decisions that are written otherwise, the value that selects, several, or a comparison such as
            `">=0.5"`.
        privacy: `privacy.*` keys, such as `{"epsilon": 1}`, to release the metrics under differential privacy.
        data: `data.*` keys. `sensitive` is required. Others are `label`, `positive`, `groups`, `cuts`, `separate`,
            `site`, `unit`, `weight`, `control` and `sheet`.

    Returns:
        An evaluation as `Model.evaluate` gives it, with `warnings` and the value that counted as `selected`.

    Example:
        >>> rows = {"sex": ["f", "m"] * 4, "granted": [0, 1, 0, 1, 1, 1, 1, 0]}
        >>> audit(rows, "granted", sensitive="sex")["dp_gap"]
        0.25
    """
    selected = resolve({"data.positive": selected}).data.positive
    config = resolve({"data": data, "privacy": dict(privacy or {})})
    return audit_rows(rows, config, Audited(prediction, score, selected))


def audit_rows(rows: Rows, config: Config, audited: Audited) -> dict[str, Any]:
    """Both halves, for rows in this process."""
    site = AuditSite(rows, config.data, audited, privacy=config.privacy)
    evaluation = audit_sites(Privacy(config).simulated(Dispatcher(site)), config, audited)
    return evaluation | {"warnings": [*site.shown_notes(), *evaluation["warnings"]]}


def audit_sites(transport: Transport, config: Config, audited: Audited) -> dict[str, Any]:
    """The evaluation, with `selected`: the prediction that was counted as such, or None if each was in turn."""
    data, context = config.data, schema_context(transport, config)
    label = infer_label(context, many=audited.selected is None) if data.label else None
    if label and audited.selected is None:
        decisions = replace(label, column=audited.prediction)
    else:
        decisions = infer_decisions(context, audited.prediction, audited.selected or data.positive)
    reading = Reading(
        label,
        infer_groups(context),
        decisions,
        infer_weight(context, training=False),
        infer_control(context),
        scored=(bool(audited.score) and not context.private,),
    )
    edges, classes, notes = EDGES[1:-1], decisions.classes, []
    if audited.score and not label:
        notes.append("Without data.label there is nothing to hold the scores against.")
    elif audited.score and context.private:
        notes.append("Under privacy.epsilon scores are not counted, so there is no AUC and no calibration.")
    elif audited.score:

        def count_scores(edges: np.ndarray) -> np.ndarray:
            return transport.request(BIN_SCORES, reading.arguments(edges=edges))["weight"]

        reading = replace(reading, calibrated=not count_scores(np.array([0, np.nextafter(1, 2)]))[:, ::2].any())
        edges = edges_for(lambda edges: count_scores(edges)[:2]) if len(classes) == 2 else edges
        if not reading.calibrated:
            has = "an AUC but no calibration" if len(classes) == 2 else "no calibration"
            notes.append(f"{audited.score!r} is no probability, so it has {has}.")
    evaluation = request_evaluation(transport, reading, edges=edges)
    return finished(evaluation | {"selected": classes[1] if len(classes) == 2 else None}, context, notes)


class AuditSite(CountingSite):
    """It reads the columns that the audit names at once, so that a fault in them shows before a real site agrees."""

    def __init__(
        self,
        rows: Rows,
        data: DataConfig,
        audited: Audited,
        name: str | None = None,
        privacy: PrivacyConfig | None = None,
    ) -> None:
        super().__init__(rows, data, name, privacy, audited.prediction)
        audited.check(data)
        data = self.data
        self.columns = by_use(
            Prediction=audited.prediction, Score=audited.score, Label=data.label, Groups=data.sensitive
        )
        self.columns |= by_use(Unit=data.unit, Weight=data.weight, Strata=data.control)
        named = [("--prediction", audited.prediction), ("--score", audited.score)]
        named += [(f"data.{key}", getattr(data, key)) for key in ("label", "site", "unit", "weight", "control")]
        named += [("data.sensitive", column) for column in data.sensitive]
        needed = {column: purpose for purpose, column in named if column}
        table = only_columns(read_tables(self.source, Expected(list(needed), data.columns, sheet=data.sheet)), needed)
        if not len(table):
            raise InputError(f"{table.files[0].name} has no rows.")
        if data.unit and self.privacy.unit_rows:
            table = table.take(first_of_units(table, data.unit, self.privacy.unit_rows, 0))
        self.look_at(RowTable.of(replace(table, isolated=self.private)), data)
        if audited.selected is None and data.positive is None:
            refuse_scores(table[audited.prediction])
        if audited.score and not self.private:
            self.scores = read_scores(table[audited.score])
            self.requests.append(BIN_SCORES)
        self.notes += table.notes
