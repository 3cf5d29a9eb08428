"""What `afed audit` and `afed evaluate` share: counting decisions at the sites, and evaluating the sums."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from afed_lightning.config import Config, DataConfig
from afed_lightning.config.methods import SMALL_GROUP
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.data import requests
from afed_lightning.data.apply import Membership, Rows, source_of
from afed_lightning.data.columns.context import SchemaContext
from afed_lightning.data.columns.groups import Attribute, Grouping
from afed_lightning.data.columns.label import MISSING, Label
from afed_lightning.data.columns.statistics import ColumnStatistics
from afed_lightning.data.columns.weights import Weight
from afed_lightning.data.placement.rows import by_value
from afed_lightning.data.predictions import read_decisions
from afed_lightning.data.spelling import counted, listing, name_key, natural
from afed_lightning.data.table import Column
from afed_lightning.errors import InputError
from afed_lightning.federation.arguments import Array, BadRequest, Like
from afed_lightning.federation.requests import Arguments, Dispatcher, Field, Response, declare
from afed_lightning.federation.transport import LocalTransport, Transport
from afed_lightning.learners.evaluation import axes_for
from afed_lightning.metrics.comparison import auc_variance, comparison, placements_of
from afed_lightning.metrics.confusion import ROWS, WEIGHT, tabulate
from afed_lightning.metrics.counter import UNIT, Axes, ScoredRows, Totals, count, count_site, shapes
from afed_lightning.metrics.evaluation import evaluate, missing_sites
from afed_lightning.metrics.limits import Limit
from afed_lightning.metrics.scores import BINS, EDGES, MOST_EDGES, probabilities

OUTSIDE_PRIVACY = (
    "These metrics are exact, and outside the guarantee of differential privacy, which covers only what training "
    "released."
)


@dataclass(frozen=True)
class Reading:
    """How the sites are to read their rows. It is the first argument of each request here."""

    label: Label | None
    grouping: Grouping
    #: For a column of decisions: the audited one, or the one that a model is compared with.
    decisions: Label | None = None
    weight: Weight | None = None
    control: Attribute | None = None
    #: For each set of decisions, whether it has scores. There are two sets in a comparison.
    scored: tuple[bool, ...] = (True,)
    #: Whether the scores are probabilities.
    calibrated: bool = True
    #: To select the rows whose score is above this, in place of the first set of decisions.
    threshold: float | None = None

    @property
    def axes(self) -> Axes:
        outcome = self.decisions if self.decisions and len(self.scored) == 1 else self.label
        return axes_for(self.grouping, outcome.classes if outcome else [], self.control, self.weight)

    def arguments(self, **more: Any) -> dict[str, Any]:
        return {"reading": asdict(self), **more}


_parsed = TypeAdapter(Reading).validate_python


def _shapes(arguments: Arguments, which: int) -> dict[str, tuple[int, ...]]:
    """Of the sums of the first set of decisions, which is paired with any second, or of the second alone."""
    reading = _parsed(arguments["reading"])
    if which == len(reading.scored):
        return {}
    bins = len(arguments.get("edges", ())) + 1 if reading.scored[which] else 0
    return shapes(reading.axes.dimensions, len(reading.scored) - which, bins, reading.calibrated)


_WHEN, _COUNTS = "An audit or an evaluation", "Rows by group, stratum, label and decision"
BIN_SCORES = declare(
    "bin_scores",
    _WHEN,
    weight=Field(
        "Rows by label and band of score. The bands can be narrow enough to show a score.",
        unit=UNIT,
        shape=lambda arguments, _: (3, len(arguments["edges"]) + 1),
    ),
)
COUNT_DECISIONS = declare(
    "count_decisions",
    _WHEN,
    sums=Field(f"{_COUNTS}, and by group, label and band of score.", shape=lambda arguments, _: _shapes(arguments, 0)),
    other=Field("The same for the decisions that are compared.", shape=lambda arguments, _: _shapes(arguments, 1)),
    left_out=Field("How many rows have no decision, and how many have no score.", shape=(2,)),
    by_site=Field("Its own rows by group, label and decision, with their AUC, mean score and calibration.", "shared"),
)
COMPARE_SCORES = declare(
    "compare_scores",
    "An evaluation against another run",
    moments=Field("By label, sums of the difference between the two models' ranks of a row.", shape=(3, 2)),
)
COUNT_PRIVATELY = declare(
    "count_privately",
    f"{_WHEN} under differential privacy",
    counts=Field(f"{_COUNTS}.", bound=lambda _: 1, shape=lambda arguments, _: _shapes(arguments, 0)["counts"][1:]),
)

_Reading = Annotated[dict[str, Any], Like(Reading)]
_Edges = Annotated[np.ndarray, Array(float, None)]


def by_use(**columns: str | Sequence[str | None] | None) -> dict[str, list[str]]:
    """Columns by what they are for, without repeats or unused purposes."""
    listed = {use: [given] if isinstance(given, str) else given or [] for use, given in columns.items()}
    return {use: names for use, given in listed.items() if (names := [*dict.fromkeys(filter(None, given))])}


def schema_context(transport: Transport, config: Config) -> SchemaContext:
    """For inferring a label and groups. With no training to pay for, each takes about a tenth of a privacy budget."""
    return SchemaContext(transport, replace(config.data, quantiles="grid"), config.privacy.epsilon is not None, share=1)


def request_evaluation(
    transport: Transport,
    reading: Reading,
    limits: Sequence[Limit] = (),
    *,
    edges: np.ndarray = EDGES[1:-1],
    capacity: float | None = None,
    against: str | None = None,
    gap: str = "dp_gap",
    spend: float = 1,
) -> dict[str, Any]:
    """The evaluation of the sites' rows, with `warnings`. It is of those that have a label, or of all if none has.

    Args:
        transport: The way to the sites.
        reading: How they read their rows.
        limits: Each gets a verdict.
        edges: Those of the scores' histogram.
        capacity: The share of rows that the decisions were made to select.
        against: In a comparison, the other's name.
        gap: The gap that its verdict weighs.
        spend: Under differential privacy, the share to spend of the budget that is left.
    """
    axes, left_out, variance = reading.axes, [0, 0], None
    privacy = transport.report().get("privacy")
    if privacy is None:
        response = transport.request(COUNT_DECISIONS, reading.arguments(edges=edges))
        by_site = {site: response["by_site"][site] for site in sorted(response["by_site"], key=natural)}
        totals, left_out = Totals.of(axes, response["sums"], by_site), response["left_out"].tolist()
        other = Totals.of(axes, response.get("other", {}))
    else:
        # The report rounds each share, so a millionth is held back.
        left = 1 - 1e-6 - sum(release["share"] for release in privacy["releases"])
        arguments = reading.arguments(share=spend * left)
        counts = transport.request(COUNT_PRIVATELY, arguments)["counts"]
        totals = Totals.noisy(axes, counts, transport.noise(COUNT_PRIVATELY, arguments)["counts"])
        other = totals.swapped()
    if not any(totals.rows):
        cause = " privacy.epsilon may be too small for so few rows, or a column of decisions may need --selected."
        raise InputError(f"There are no rows to measure.{cause if totals.noise else ''}")

    evaluation = evaluate(totals, limits, "these rows", capacity)
    if against:
        if (placed := placements_of(totals, other)) is not None:
            variance = transport.request(COMPARE_SCORES, reading.arguments(placed=placed))["moments"]
        compared = comparison(totals, other, ("The challenger", repr(against)), gap, variance)
        evaluation["against"] = {"name": against, "kind": "column" if reading.decisions else "run"} | compared
    return evaluation | {"warnings": [*_warnings(evaluation, reading, totals, *left_out)]}


def finished(evaluation: dict[str, Any], context: SchemaContext, notes: Sequence[str]) -> dict[str, Any]:
    """With all warnings and these `notes`, and with the transport's report: who is `missing`, and what was spent."""
    report = context.transport.report()
    warnings = [*missing_sites(report), *context.warnings, *evaluation["warnings"], *notes]
    return evaluation | report | {"warnings": warnings}


def without_folders(notes: Iterable[str], *paths: object) -> list[str]:
    """Notes on files, without the folders that hold these paths. Results are shared, and one's own paths are not."""
    folders = [Path(path).expanduser().parent for path in paths if isinstance(path, str | Path)]
    notes = list(notes)
    for folder in (f"{folder}{os.sep}" for folder in folders if folder.is_absolute() and folder.name):
        notes = [note.replace(folder, "") for note in notes]
    return notes


def _warnings(
    evaluation: dict[str, Any], reading: Reading, totals: Totals, undecided: int, unscored: int
) -> Iterator[str]:
    labelled, unlabelled = totals.rows
    if labelled and unlabelled and reading.label:
        yield f"Left out for having no {reading.label.column!r}: {counted(unlabelled, 'row')}."
    elif unlabelled and reading.label:
        yield f"No row has the label {reading.label.column!r}, so only selection rates are measured."
    if undecided:
        missing = repr(reading.decisions.column) if reading.decisions else "prediction"
        yield f"Left out for having no {missing}: {counted(undecided, 'row')}."
    if unscored:
        yield f"The AUC and the calibration leave out {counted(unscored, 'row')} with no score."
    if evaluation["selection_rate"] in (0, 1):
        whom = "Everyone" if evaluation["selection_rate"] else "Nobody"
        yield f"{whom} is selected, so the gaps say nothing of how groups are treated."
    if "no_group" in evaluation:
        yield f"Rows with no group, which count towards no gap: {evaluation['no_group']['rows']:,}."
    sites = evaluation["by_site"]
    if sites and (unplaced := evaluation["rows"] - sum(site["rows"] for site in sites)):
        yield f"Rows with no site, or at one that keeps its own metrics, are not shown by site: {unplaced:,}."
    tables = {column: metrics["by_group"] for column, metrics in evaluation.get("by_attribute", {}).items()}
    if not reading.grouping.separate:
        tables[" + ".join(part.column for part in reading.grouping.attributes)] = evaluation["by_group"]
    yield from filter(None, map(_small_groups, tables, tables.values()))


def _small_groups(attribute: str, by_group: list[dict[str, Any]]) -> str | None:
    """A gap is between the two extreme groups, and a small one is extreme by chance alone."""
    rates = {group["group"]: group["selection_rate"] for group in by_group if group["selection_rate"] is not None}
    small = [group["group"] for group in by_group if 0 < group["rows"] < SMALL_GROUP]
    others = [rate for group, rate in rates.items() if group not in small]
    if len(others) < 2 or not max(others) or np.ptp(others) == np.ptp(list(rates.values())):
        return None
    return (
        f"By {attribute}, groups of under {SMALL_GROUP} rows set the gap: {listing(small)}. Among the others, dp_gap "
        f"is {np.ptp(others):.3f} and dp_ratio {min(others) / max(others):.3f}. data.groups merges groups."
    )


class CountingSite(ColumnStatistics):
    """A part for a `Dispatcher`. Of its rows it holds only the columns that say how to count them.

    It counts the decisions of up to two sources: the `models` that have scored the rows, and then a column.

    Args:
        rows: The rows, or their path.
        data: The columns' roles.
        name: A real site's name. All its rows are then counted as that site's.
        privacy: With an `epsilon`, no row's reading depends on another row, and none ends the job.
        decisions: The column of decisions, if there is one.
    """

    def __init__(
        self, rows: Rows, data: DataConfig, name: str | None, privacy: PrivacyConfig | None, decisions: str | None
    ) -> None:
        super().__init__(name=name or "here", real=name is not None)
        self.source, self.privacy, self.decisions = source_of(rows), privacy or PrivacyConfig(), decisions
        self.data = replace(data, site=None if name else data.site, drop=[], quantiles="grid")
        self.private = self.privacy.epsilon is not None
        #: All that the job may ask.
        self.requests = [*requests.FOR_OUTCOMES, COUNT_DECISIONS]
        if self.private:
            self.requests = [*requests.FOR_PRIVATE_OUTCOMES, COUNT_PRIVATELY]
        #: The columns that the job uses, by what they are for. A request may read them in no other way.
        self.columns: Mapping[str, list[str]] = {}
        #: Each model's decisions on all rows, with no labels or groups yet. A row with no decision has `MISSING`.
        self.models: list[ScoredRows] = []
        #: The scores that go with the column of decisions.
        self.scores: np.ndarray | None = None
        #: The site of all rows, if they do not name their own.
        self.site = name
        #: What the readers passed over. A note may quote a cell, so it stays here.
        self.notes: list[str] = []
        self._last: tuple[Reading, np.ndarray] | None = None
        #: The latest result of `_rows`, since the search for bins asks about the same rows many times.
        self._read: tuple[Reading, list[ScoredRows], np.ndarray] | None = None

    def shown_notes(self) -> list[str]:
        """For a result on rows in this process. Notes are exact, so a private result has none."""
        return [] if self.private else without_folders(self.notes, self.source)

    def bin_scores(self, reading: _Reading, edges: _Edges) -> Response:
        """[label + 1, bins], with the rows that have no label last."""
        [rows, *_], _ = self._rows(_parsed(reading))
        assert rows.score is not None
        known = ~np.isnan(rows.score)
        cell = np.where(rows.label < 0, 2, rows.label.clip(max=1)), np.searchsorted(edges, rows.score, side="right")
        weight = np.rint(known * rows.weights()[WEIGHT] / UNIT).astype(np.int64)
        return {"weight": tabulate(cell, (3, len(edges) + 1), weight)}

    def count_decisions(self, reading: _Reading, edges: _Edges) -> Response:
        read = _parsed(reading)
        (rows, *others), kept = self._rows(read)
        self._last, options = (read, edges), (read.axes, edges, read.calibrated)
        sites = None if self.real else Membership(read.grouping, self.data.site).sites(self.rows.table)
        codes, names = pd.factorize(np.full(len(rows), self.site or "", object) if sites is None else sites[kept])
        members = dict(zip(names, by_value(codes, len(names)), strict=True))
        by_site = {site: count_site(rows[members[site]], *options) for site in names if site}
        unscored = 0 if rows.score is None else np.count_nonzero(np.isnan(rows.score) & (rows.label >= 0))
        return {
            "sums": count(rows.paired_with(*others) if others else rows, *options),
            "other": count(others[0], *options) if others else {},
            "left_out": np.array([np.count_nonzero(~kept), unscored]),
            "by_site": by_site,
        }

    def compare_scores(
        self, reading: _Reading, placed: Annotated[np.ndarray, Array(float, 2, 2, BINS, low=0, high=1)]
    ) -> Response:
        (rows, other), _ = self._rows(_parsed(reading))
        return {"moments": auc_variance(rows, other, placed)}

    def count_privately(self, reading: _Reading) -> Response:
        """Each row adds 1 to one count at most."""
        read = _parsed(reading)
        self._last = read, EDGES[1:-1]
        (rows, *others), _ = self._rows(read)
        rows = replace(rows.paired_with(*others) if others else rows, score=None, weight=None, unit=None)
        return {"counts": count(rows, read.axes)["counts"][ROWS]}

    def admit_count_decisions(self, reading: dict[str, Any], edges: np.ndarray = EDGES) -> None:
        read = _parsed(reading)
        scored = [True] * len(self.models) + ([self.scores is not None] if self.decisions else [])
        if list(read.scored) != scored or bool(read.decisions) != bool(self.decisions) or not read.axes.classes:
            raise BadRequest("It names other decisions or scores than the job has.")
        self.require_agreed("Groups", [attribute.column for attribute in read.grouping.attributes])
        for use, part in (("Label", read.label), ("Weight", read.weight), ("Strata", read.control)):
            self.require_agreed(use, [part.column] if part else [])
        if len({len(outcome.classes) for outcome in (read.label, read.decisions) if outcome}) > 1:
            raise BadRequest("The label and the decisions have different classes.")
        if read.threshold is not None and not (scored[0] and 0 < read.threshold < 1 and len(read.axes.classes) == 2):
            raise BadRequest("A threshold needs scores of two classes, and lies between 0 and 1.")
        if len(edges) > MOST_EDGES or (np.diff(edges) <= 0).any():
            raise BadRequest(f"The edges must rise, and be at most {MOST_EDGES:,}.")
        if self.private and (read.weight or read.control):
            raise BadRequest("Weights and strata are not counted under differential privacy.")

    admit_bin_scores = admit_count_privately = admit_count_decisions

    def admit_compare_scores(self, reading: dict[str, Any], placed: np.ndarray) -> None:
        self.admit_count_decisions(reading)
        if len(self.models) != 2 or len(_parsed(reading).axes.classes) != 2:
            raise BadRequest("The job does not compare two models' scores of two classes.")

    def admit_sum_weights(self, weight: dict[str, Any], **_: Any) -> None:
        self.require_agreed("Weight", [weight["column"]])

    def require_agreed(self, use: str, columns: Iterable[str]) -> None:
        if further := {*map(name_key, columns)} - {*map(name_key, self.columns.get(use, []))}:
            raise BadRequest(f"It uses the column {min(further)[:80]!r}, which the job did not name so.")

    def own_evaluation(self, **options: Any) -> dict[str, Any]:
        """The exact evaluation of this site's rows alone, once the job is over. It stays at the site."""
        if self._last is None:
            raise InputError("The coordinator ended the job before this site's rows were counted.")
        reading, edges = self._last
        evaluation = request_evaluation(LocalTransport(Dispatcher(self)), reading, edges=edges, **options)
        return evaluation | {"warnings": [*without_folders(self.notes, self.source), *evaluation["warnings"]]}

    def _rows(self, reading: Reading) -> tuple[list[ScoredRows], np.ndarray]:
        """Each set of decisions on the rows that have all of them, and which rows those are."""
        reading = replace(reading, calibrated=True)
        if self._read and self._read[0] == reading:
            return self._read[1:]
        table, label = self.rows.table, reading.label
        if label and self.private and label.others == "refused":
            label = replace(label, others="missing")
        columns: dict[str, Any] = {
            "label": label.read(table[label.column]) if label else np.full(len(table), MISSING),
            "group": reading.grouping.read(table)[0],
            "weight": reading.weight and reading.weight.read(table),
            "stratum": reading.control and reading.control.strata(table),
            "unit": _units(table[self.data.unit]) if self.data.unit else None,
        }
        decided = list(self.models)
        if self.decisions and reading.decisions:
            predicted = read_decisions(table[self.decisions], reading.decisions, reading.label)
            decided.append(ScoredRows(predicted, predicted, predicted[:, None], self.scores))
        kept = np.all([rows.predicted[:, 0] != MISSING for rows in decided], axis=0)
        if reading.threshold is not None:
            # By way of its logit, a threshold is rounded as a score that equals it was.
            cut = probabilities(np.log([reading.threshold / (1 - reading.threshold)]))
            decided[0] = replace(decided[0], predicted=(decided[0].score > cut)[:, None])
        self._read = reading, [replace(rows, **columns)[kept] for rows in decided], kept
        return self._read[1:]


def _units(column: Column) -> np.ndarray:
    """A number that the rows of one id share. A row with no id is a unit of its own."""
    ids = pd.factorize(np.array(column.keys, object))[0][column.codes]
    return np.where(column.lookup(bool) > 0, ids, -1 - np.arange(len(ids)))
