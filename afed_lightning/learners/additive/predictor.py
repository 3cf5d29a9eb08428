"""A saved scorecard: its predictions, its exact reasons, and its table in words."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from afed_lightning.data.apply import Chunk
from afed_lightning.data.columns.encoding import Input, Numeric, TableFeatures
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.dataset import Features
from afed_lightning.errors import InputError
from afed_lightning.fairness.decision import Decision
from afed_lightning.learners.additive.export import FORMS
from afed_lightning.learners.additive.layout import Layout, Term, edge_text, intervals
from afed_lightning.learners.additive.scorecard import Scorecard
from afed_lightning.learners.predictor import Predictor

if TYPE_CHECKING:
    from afed_lightning.data.images.pretrained import Pretrained

#: Categories are stored in lower case and without padding, so these name no category.
MISSING, OTHER = "(Missing)", "(Other)"


@dataclass(frozen=True, kw_only=True)
class ScorecardPredictor(Predictor):
    scorecard: Scorecard
    #: For images, the frozen backbone that makes their features.
    frozen: "Pretrained | None" = None

    @classmethod
    def from_files(cls, record: dict[str, Any], weights: dict[str, np.ndarray], schema: Schema, **options: Any) -> Self:
        try:
            scorecard = Scorecard(Layout.from_json(record["layout"]), **weights)
            predictor = cls(schema=schema, decision=Decision(**record["decision"]), scorecard=scorecard)
            scorecard.check(schema, predictor.decision)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"model.json and model.safetensors do not hold a whole scorecard ({error}).") from None
        if not schema.backbone:
            return predictor
        from afed_lightning.data.images.backbone import Backbone

        return replace(predictor, frozen=Backbone.find(options.get("backbone"), schema.backbone.digest).network)

    @property
    def columns(self) -> list[Input]:
        return [*self.schema.inputs, *filter(None, [self.schema.base])]

    @cached_property
    def table(self) -> np.ndarray:
        """The risk's points and the decision's, [cells, 2]."""
        return np.column_stack([self.scorecard.risk, self.scorecard.decision_points([self.decision])])

    def features(self, chunk: Chunk) -> Features:
        if self.frozen and self.schema.backbone:
            return self.schema.backbone.standardised(self.frozen.features(np.asarray(chunk.features)))
        return chunk.features

    def outputs(self, features: Features, sites: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        designs = self.scorecard.layout.designs(features, np.arange(len(features)))
        logit, margin = np.concatenate([np.empty((0, 2)), *(x @ self.table for _, x in designs)]).T
        return logit, margin

    def contributions(self, chunk: Chunk, margin: np.ndarray) -> np.ndarray:
        """Each column's decision points, with half of those of each of its pairs. They are exact."""
        layout, points, features = self.scorecard.layout, self.table[:, 1], cast(TableFeatures, chunk.features)
        parts = np.zeros((len(self.columns), len(margin)))
        for term, span in layout:
            parts[term.columns] += points[span][term.locate(features.slots)] / len(term.columns)
        if layout.base and features.base is not None:
            parts[-1] = points[1] * layout.base(features.base)
        return parts.T

    def importance(self) -> np.ndarray:
        layout, points, sizes = self.scorecard.layout, np.abs(self.table[:, 1]), np.zeros(len(self.columns))
        for term, span in layout:
            sizes[term.columns] += term.rows @ points[span] / max(sum(term.rows), 1) / len(term.columns)
        if layout.base and (base := self.schema.base):
            rows = np.array(base.counts)[1:-1]
            sizes[-1] = points[1] * np.average(np.abs(layout.base(np.array(base.edges))), weights=rows)
        return sizes

    def points(self) -> list[dict[str, Any]]:
        """The table, a line for the intercept and then for each bin or category of each column and pair.

        Each line has its `column`, `value`, `risk_points`, `decision_points`, training `rows` and the risk's standard
        `error`; and for a page that draws it, the column's `kind`, whether it is `monotone` (1 or -1), whether the
        line is `in_order`, and the `parts` of a pair's value.
        """
        errors = self.scorecard.errors
        plain: dict[str, Any] = {"rows": None, "monotone": 0, "in_order": False, "parts": []}
        return [
            {"risk_points": float(self.table[cell, 0]), "decision_points": float(self.table[cell, 1])}
            | {"error": None if errors is None else float(errors[cell])}
            | plain
            | line
            for cell, line in self._lines()
        ]

    def export(self, suffix: str) -> bytes:
        return FORMS[suffix](self)

    def _lines(self) -> Iterator[tuple[int, dict[str, Any]]]:
        layout = self.scorecard.layout
        rows = sum(layout.terms[0].rows) if layout.terms else None
        yield 0, {"column": "intercept", "value": "", "kind": "intercept", "rows": rows}
        if layout.base and self.schema.base:
            value = f"for each unit of {layout.base.formula('x')}"
            yield 1, {"column": self.schema.base.name, "value": value, "kind": "base", "rows": rows, "monotone": 1}
        else:
            for feature in range(1, 1 + layout.features):
                yield feature, {"column": f"feature {feature}", "value": "for each unit", "kind": "feature"}
        for term, span in layout:
            lines = self._pair_lines(term) if len(term.columns) > 1 else self._column_lines(term)
            yield from ((span.start + bin, line) for bin, line in lines)

    def _column_lines(self, term: Term) -> Iterator[tuple[int, dict[str, Any]]]:
        column = self.schema.inputs[term.columns[0]]
        kind = "number" if isinstance(column, Numeric) else "ordered" if term.ordered else "category"
        for value, slots in _values(column, term.parts[0]):
            rows = int(np.array(column.counts)[slots].sum())
            line = {"column": column.name, "value": value, "kind": kind, "rows": rows, "monotone": term.sign}
            yield term.parts[0][slots[0]], line | {"in_order": slots[0] < column.ordered_slots}

    def _pair_lines(self, term: Term) -> Iterator[tuple[int, dict[str, Any]]]:
        """A line that shares its bin with others, as thin cells do, does not give its rows."""
        columns = [self.schema.inputs[i] for i in term.columns]
        cells = [
            (term.bins[part * term.shape[1] + other_part], [value, other], bool(rows and other_rows))
            for (value, part, rows), (other, other_part, other_rows) in product(
                *map(_values_in_pair, columns, term.parts)
            )
        ]
        sharing = Counter(bin for bin, _, possible in cells if possible)
        for bin, parts, possible in cells:
            line = {"column": " × ".join(column.name for column in columns), "value": " × ".join(parts)}
            rows = 0 if not possible else term.rows[bin] if sharing[bin] == 1 else None
            yield bin, line | {"kind": "pair", "parts": parts, "rows": rows}


def _values(column: Input, parts: list[int]) -> list[tuple[str, list[int]]]:
    """Each bin of a number, or each category, in words and with its slots."""
    if isinstance(column, Numeric):
        named = [
            (f"[{edge_text(column, a)}, {edge_text(column, b)})", slots) for a, b, slots in intervals(column, parts)
        ]
    else:
        named = [(name, [slot]) for slot, name in enumerate([*column.categories, OTHER])]
    return [*named, (MISSING, [column.slots - 1])]


def _values_in_pair(column: Input, parts: list[int]) -> list[tuple[str, int, int]]:
    """Each value, its part and its training rows. The many categories that share a part with the others are omitted."""
    values = [
        (value, parts[slots[0]], int(np.array(column.counts)[slots].sum())) for value, slots in _values(column, parts)
    ]
    if isinstance(column, Numeric) or parts[:-2].count(parts[-2]) < 2:
        return values
    *named, (_, rest, _), missing = values
    omitted = sum(rows for _, part, rows in values[:-1] if part == rest)
    return [*(value for value in named if value[1] != rest), (OTHER, rest, omitted), missing]
