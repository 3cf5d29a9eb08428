"""The gaps of anyone's predictions: the server's half, a site's half, and both together. It needs no torch."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data import requests
from afed_lightning.data.apply import Membership, Rows, only_columns, read_tables, source_of
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.groups import Grouping, infer_groups
from afed_lightning.data.columns.label import MISSING, Label, infer_label
from afed_lightning.data.columns.statistics import ColumnStatistics
from afed_lightning.data.placement.rows import RowTable
from afed_lightning.data.predictions import as_logits, read_decisions, read_scores, refuse_scores
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.spelling import counted, name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Dispatcher, Field, Response, declare
from afed_lightning.federation.transport import LocalTransport, Transport
from afed_lightning.runs.counting import COUNTS, Counter, Predicted, evaluate_sums
from afed_lightning.runs.resolve import resolve

CHECK_SCORES = declare("check_scores", "An audit", beyond=Field("How many scores are not between 0 and 1."))
AUDIT = declare("audit", "An audit", via=None, undecided=Field("How many rows have no prediction."), **COUNTS)
#: All that an audit may ask.
REQUESTS = (*requests.FOR_OUTCOMES, CHECK_SCORES, AUDIT)
_WORDS = {
    "he label": "he prediction",
    "--data.positive": "--selected",
    "data.positive": "--selected",
    "nothing to learn": "no gap to measure",
}


@dataclass(frozen=True)
class Audited:
    """The columns that hold someone's predictions."""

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
    rows: Rows, prediction: str, *, score: str | None = None, selected: Any = None, **data: Any
) -> dict[str, Any]:
    """`Model.evaluate`'s figures for the column `prediction`. `data` is `data.*` keys, as `sensitive="sex"`."""
    selected = resolve({"data.positive": selected}).data.positive
    return audit_rows(rows, resolve({"data": data}).data, Audited(prediction, score, selected))


def audit_rows(rows: Rows, data: DataConfig, audited: Audited) -> dict[str, Any]:
    site = AuditSite(rows, data, audited)
    found = audit_sites(LocalTransport(Dispatcher(site)), data, audited)
    return found | {"warnings": [*site.notes, *found["warnings"]]}


def audit_sites(transport: Transport, data: DataConfig, audited: Audited) -> dict[str, Any]:
    """The evaluation, with `selected`: the prediction that was counted as such, or None if each was in turn."""
    context = SchemaContext(transport, replace(data, quantiles="grid"))
    label = infer_label(context, many=audited.selected is None) if data.label else None
    decisions = label if label and audited.selected is None else _settle_decisions(context, audited)
    grouping = infer_groups(context)
    probabilities = not (audited.score and transport.request(CHECK_SCORES)["beyond"].any())
    settled = {"label": label and asdict(label), "decisions": asdict(decisions), "grouping": asdict(grouping)}
    response, classes = transport.request(AUDIT, settled | {"probabilities": probabilities}), decisions.classes
    found = _evaluation(response, grouping, classes, data, audited, probabilities)
    return found | {
        "selected": classes[1] if len(classes) == 2 else None,
        "warnings": [*context.warnings, *found["warnings"]],
    }


def _settle_decisions(context: SchemaContext, audited: Audited) -> Label:
    positive = context.data.positive if audited.selected is None else audited.selected
    try:
        return infer_label(
            replace(context, data=replace(context.data, label=audited.prediction, positive=positive)), many=True
        )
    except InputError as error:
        # Predictions are read as a label is, so its complaints need only the audit's words.
        raise InputError(re.sub("|".join(_WORDS), lambda found: _WORDS[found[0]], str(error))) from None


def _evaluation(
    response: Response, grouping: Grouping, classes: list[Any], data: DataConfig, audited: Audited, probabilities: bool
) -> dict[str, Any]:
    found = evaluate_sums(response, grouping, data.label, classes, scored=bool(audited.score))
    if undecided := int(response["undecided"].sum()):
        found["warnings"].append(f"Left out for having no {audited.prediction!r}: {counted(undecided, 'row')}.")
    if audited.score and not data.label:
        found["warnings"].append("Without data.label there is nothing to hold the scores against.")
    elif not probabilities:
        found |= {"calibration": [], "calibration_error": None}
        found["warnings"].append(
            f"{audited.score!r} is no probability, so it has {'an AUC but ' * (len(classes) == 2)}no calibration."
        )
    return found


class AuditSite(ColumnStatistics):
    """A part for `Dispatcher`. It keeps only the columns that the audit names. A real site gives its `name`."""

    def __init__(self, rows: Rows, data: DataConfig, audited: Audited, name: str | None = None) -> None:
        super().__init__(name=name or "here", real=name is not None)
        audited.check(data)
        self.audited, data = audited, replace(data, site=None if name else data.site, drop=[], quantiles="grid")
        named = [("--prediction", audited.prediction), ("--score", audited.score)]
        named += [(f"data.{key}", getattr(data, key)) for key in ("label", "site", "unit")]
        named += [("data.sensitive", column) for column in data.sensitive]
        needed = {column: purpose for purpose, column in named if column}
        tables = read_tables(source_of(rows), Expected(list(needed), data.columns, sheet=data.sheet))
        self.look_at(RowTable.of(table := only_columns(tables, needed)), data)
        if not len(table):
            raise InputError(f"{table.files[0].name} has no rows.")
        if audited.selected is None and data.positive is None:
            refuse_scores(table[audited.prediction])
        self._scores = read_scores(table[audited.score]) if audited.score else np.full(len(table), np.nan)
        #: They may quote a cell, so they stay here.
        self.notes: Sequence[str] = table.notes

    def check_scores(self) -> Response:
        return {"beyond": np.array([np.count_nonzero((self._scores < 0) | (self._scores > 1))])}

    def audit(
        self, label: dict[str, Any] | None, decisions: dict[str, Any], grouping: dict[str, Any], probabilities: bool
    ) -> Response:
        table, data, groups = self.rows.table, self.data, Grouping.from_json(grouping)
        known = Label.from_json(decisions)
        decided = read_decisions(table[self.audited.prediction], known)
        outcome = Label.from_json(label).read(table[str(data.label)]) if label else np.full(len(table), MISSING)
        logit, site = as_logits(self._scores, probabilities), Membership(groups, data.site).sites(table)
        counter = Counter(len(groups.names), len(known.classes), data.unit, self.name if self.real else None)
        counter.add(Predicted(table, decided != MISSING, decided, logit, outcome, groups.read(table)[0], site))
        response = counter.totals() | {"undecided": np.array([np.count_nonzero(decided == MISSING)])}
        self._last = response, groups, known.classes, data, self.audited, probabilities
        return response

    def own_evaluation(self) -> dict[str, Any]:
        """The figures of this site's rows alone, once the audit is over."""
        found = _evaluation(*self._last)
        return found | {"warnings": [*self.notes, *found["warnings"]]}
