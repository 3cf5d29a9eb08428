"""A scorecard's table as the card shows it: each column's points, with risk beside decision."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from afed_lightning.reports.charts import GROUPS, Axis, Chart, Mark, Series, Style
from afed_lightning.reports.wording import counted

#: The half-width of a 95% interval, in standard errors.
_Z = 1.96
#: A column with more lines than this shows a chart or its commonest lines, and the rest on request.
_MOST_LINES = 12


@dataclass(frozen=True)
class Term:
    """A column, or a pair of columns."""

    name: str
    #: As `Predictor.points` gives them.
    lines: list[dict[str, Any]]

    @property
    def kind(self) -> str:
        return self.lines[0]["kind"]

    @cached_property
    def size(self) -> float:
        """The mean absolute decision points of a training row."""
        return self._mean([line["decision_points"] for line in self.lines])

    @cached_property
    def change(self) -> float:
        """The mean absolute change from risk to decision."""
        return self._mean([line["decision_points"] - line["risk_points"] for line in self.lines])

    @cached_property
    def reach(self) -> float:
        """How far from 0 the scale of its bars has to go."""
        ends = [end for line in self.lines for end in (*self.interval(line), line["decision_points"])]
        return max(map(abs, ends)) or 1

    @cached_property
    def charted(self) -> list[dict[str, Any]]:
        """The bins in their order, if they are too many to read as a table."""
        in_order = [line for line in self.lines if line["in_order"]]
        return in_order if len(in_order) > _MOST_LINES else []

    @cached_property
    def listed(self) -> list[dict[str, Any]]:
        """The lines that are shown at once, in the table's order."""
        rest = [line for line in self.lines if line["rows"] != 0 and not (self.charted and line["in_order"])]
        if self.kind == "pair":
            return []
        commonest = sorted(range(len(rest)), key=lambda index: -(rest[index]["rows"] or 0))[:_MOST_LINES]
        return [rest[index] for index in sorted(commonest)]

    @staticmethod
    def interval(line: dict[str, Any]) -> tuple[float, float]:
        """The risk's 95% interval, which is a single point under privacy."""
        margin = _Z * (line["error"] or 0)
        return line["risk_points"] - margin, line["risk_points"] + margin

    def chart(self) -> Chart:
        risk, decision = [], []
        for place, line in enumerate(self.charted):
            points = f"Risk {line['risk_points']:+.2f}, decision {line['decision_points']:+.2f}"
            tip = [line["value"], points, counted(line["rows"], "training row")]
            risk.append(Mark(place, line["risk_points"], tip, "line", y_bar=self.interval(line)))
            decision.append(Mark(place, line["decision_points"], tip, "line"))
        x = Axis(f"{self.name}, by bin", names=[_lower_edge(line["value"], self.kind) for line in self.charted])
        series = [Series("risk", Style(GROUPS[0]), risk), Series("decision", Style(GROUPS[1], dash=(3, 2)), decision)]
        return Chart("points", self.name, "", x, Axis("Points"), series)

    def _mean(self, values: list[float]) -> float:
        rows = [max(line["rows"] or 0, 0) for line in self.lines]
        return float(np.average(np.abs(values), weights=rows if any(rows) else None))


def terms_of(points: list[dict[str, Any]]) -> list[Term]:
    """The columns and then the pairs, from the one that moves decisions most. A backbone's features are one term."""
    lines = [
        line | {"column": "the backbone's features", "value": line["column"]} if line["kind"] == "feature" else line
        for line in points
        if line["kind"] != "intercept"
    ]
    terms = [
        Term(name, list(group)) for (name, _), group in groupby(lines, lambda line: (line["column"], line["kind"]))
    ]
    return sorted(terms, key=lambda term: (term.kind == "pair", -term.size))


def _lower_edge(value: str, kind: str) -> str:
    """A bin `[low, high)` is named on an axis by where it begins."""
    return value[1:].partition(", ")[0] if kind == "number" else value
