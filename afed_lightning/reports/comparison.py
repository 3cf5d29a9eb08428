"""From results to fronts. Choices are made on validation rows, and figures are reported on test rows."""

import math
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from afed_lightning.config import MethodConfig
from afed_lightning.methods import registry
from afed_lightning.metrics.fronts import Pair, best_within, hypervolume, non_dominated
from afed_lightning.reports.wording import GAPS, describe, in_words


@dataclass(frozen=True, eq=False)
class Point:
    """One setting of one method, over its seeds."""

    #: Its rows of the results, with `validation_gap` and `test_gap` for the gap in question.
    runs: pd.DataFrame

    @property
    def label(self) -> str:
        return self.runs["label"].iloc[0]

    @property
    def method(self) -> str:
        return self.runs["method"].iloc[0]

    @cached_property
    def settings(self) -> type[MethodConfig]:
        """What its method says of itself. Results may come from a method that is not installed here."""
        return registry.loaded().get(self.method, MethodConfig)

    @property
    def value(self) -> float:
        return float(self.runs["value"].iloc[0])

    @cached_property
    def keys(self) -> dict[str, float]:
        """The trade-off setting with its value; empty if there is none."""
        return {} if math.isnan(self.value) else {self.runs["setting"].iloc[0]: self.value}

    @property
    def setting(self) -> str:
        """Such as `lam 0.5`."""
        return describe(self.keys)

    @property
    def name(self) -> str:
        if self.setting.startswith(f"{self.label} "):
            return self.setting
        return f"{self.label} ({self.setting})" if self.setting else self.label

    @cached_property
    def collapsed(self) -> bool:
        """One seed that gives nearly everyone the same answer would flatter the mean gap."""
        return bool(self.runs["collapsed"].any())

    @cached_property
    def validation(self) -> Pair:
        """With no groups there is no gap to be within, so accuracy alone decides."""
        return self.mean("validation_gap") if self.grouped else 0.0, self.mean("validation_accuracy")

    @cached_property
    def grouped(self) -> bool:
        return not (self.runs["groups"] == 0).all()

    @cached_property
    def test(self) -> Pair:
        return self.mean("test_gap"), self.mean("test_accuracy")

    def mean(self, column: str) -> float:
        return float(self.runs[column].mean())

    def deviation(self, column: str) -> float:
        """The sample standard deviation over seeds; NaN for one seed."""
        return float(self.runs[column].std())

    def bar(self, column: str) -> Pair:
        """The ends of an error bar: a standard deviation each way, or for one seed the 95% interval."""
        if len(self.runs) == 1:
            return self.mean(f"{column}_low"), self.mean(f"{column}_high")
        return max(0, self.mean(column) - self.deviation(column)), self.mean(column) + self.deviation(column)

    def best_run(self, gap: float) -> pd.Series:
        """The row of the most accurate seed within the gap, or else of the fairest."""
        runs = self.runs.sort_values("validation_gap", kind="stable")
        pairs = list(zip(runs["validation_gap"], runs["validation_accuracy"], strict=True))
        return runs.iloc[best_within(pairs, gap) or 0]


@dataclass(frozen=True, eq=False)
class Front:
    """All settings of one labelled method."""

    label: str
    method: str
    points: list[Point]

    @property
    def reference(self) -> str | None:
        """Why it gives no federated model, if so. It is then shown, and never recommended over one that does."""
        return self.points[0].settings.reference

    @cached_property
    def chosen(self) -> list[Point]:
        """The settings that no other beats on validation rows, by rising gap. None of them is collapsed."""
        sound = [point for point in self.points if not point.collapsed]
        return [sound[index] for index in non_dominated([point.validation for point in sound])]

    def within(self, gap: float) -> Point | None:
        index = best_within([point.validation for point in self.chosen], gap)
        return None if index is None else self.chosen[index]

    def nearest(self, gap: float) -> Point:
        """The setting that stands for the method: the best within the gap, or else the fairest."""
        return self.within(gap) or (self.chosen or self.points)[0]


@dataclass(frozen=True, eq=False)
class Panel:
    """The fronts that share their data, partition, gap and cell of the grid."""

    #: What sets it apart from other panels: in keys, and in words for a page or a figure.
    title: str
    heading: str
    data: str
    partition: str
    fairness: str
    cell: dict[str, str]
    fronts: list[Front]

    @property
    def points(self) -> list[Point]:
        return [point for front in self.fronts for point in front.points]

    @property
    def grouped(self) -> bool:
        return self.points[0].grouped

    @cached_property
    def corner(self) -> Pair:
        """The widest gap of any setting, and the accuracy of always predicting the commonest class."""
        rate = pd.concat([point.runs["test_base_rate"] for point in self.points]).mean()
        widest = pd.Series([point.test[0] for point in self.points]).max()
        if (self.points[0].runs["classes"] > 2).any():
            return float(widest), rate
        return float(widest), 0.5 if math.isnan(rate) else max(rate, 1 - rate)

    def hypervolume(self, front: Front) -> float:
        """The area under the chosen settings' test figures, divided by the widest gap.

        That is the accuracy gained over a constant prediction, averaged over every gap that one might allow.
        """
        area = hypervolume([point.test for point in front.chosen], self.corner)
        return area / self.corner[0] if self.corner[0] > 0 else math.nan

    def ranking(self, gap: float) -> list[Front]:
        """Those within the gap by falling accuracy, then the others by rising gap, then the references."""

        def place(front: Front) -> tuple[bool, int, float]:
            reached, accuracy = front.nearest(gap).validation
            tier, order = (0, -accuracy) if front.within(gap) else (1, reached) if front.chosen else (2, 0)
            return front.reference is not None, tier, order

        return sorted(self.fronts, key=place)

    def best(self, gap: float) -> Point | None:
        return self.ranking(gap)[0].within(gap)


def compare(results: pd.DataFrame, fairness: str | None = None) -> list[Panel]:
    """The finished rows as panels. `fairness` measures another gap than the one each run was trained for."""
    finished = results[results["status"] == "finished"].copy()
    finished["cell"] = [tuple((key, row[key]) for key in row["grid"].split()) for _, row in finished.iterrows()]
    groups = list(finished.groupby(["data", "partition", "fairness", "cell"], sort=False))
    cells, data = ({key[index] for key, _ in groups} for index in (3, 0))
    panels = []
    for (source, partition, trained, cell), rows in groups:
        # A title says only what sets a panel apart from the others.
        twins = [key for key, _ in groups if (key[0], key[3]) == (source, cell)]
        shown_source, shown_cell = source if len(data) > 1 else "", dict(cell) if len(cells) > 1 else {}
        shown_partition = partition if len({twin[1] for twin in twins}) > 1 else ""
        gaps = (f"fairness {trained}", GAPS[trained]) if len({twin[2] for twin in twins}) > 1 else ("", "")
        title, heading = (
            ", ".join(filter(None, [shown_source, say(shown_cell), shown_partition, gap_name]))
            or (partition if len(groups) > 1 else "")
            for say, gap_name in zip((describe, in_words), gaps, strict=True)
        )
        gap = fairness or trained
        panels.append(Panel(title, heading, source, partition, gap, dict(cell), _fronts(rows, gap)))
    return panels


def front_table(panels: list[Panel]) -> pd.DataFrame:
    """`fronts.csv`: a row for each setting, with the mean and standard deviation over its seeds."""
    figures = [f"{split}_{name}" for split in ("test", "validation") for name in ("accuracy", "gap")]
    return pd.DataFrame(
        {"panel": panel.title, "label": front.label, "method": front.method, "setting": point.setting}
        | {"fairness": panel.fairness, "seeds": len(point.runs)}
        | {name: round(point.mean(name), 6) for name in figures}
        | {f"{name}_sd": round(point.deviation(name), 6) for name in figures}
        | {"collapsed": point.collapsed, "on_front": point in front.chosen}
        | {"hypervolume": round(panel.hypervolume(front), 6)}
        for panel in panels
        for front in panel.fronts
        for point in front.points
    )


def _fronts(rows: pd.DataFrame, fairness: str) -> list[Front]:
    columns = ("validation_gap", "test_gap", "test_gap_low", "test_gap_high")
    rows = rows.assign(**{name: rows[name.replace("gap", f"{fairness}_gap")] for name in columns})
    return [
        Front(label, own["method"].iloc[0], [Point(runs) for _, runs in own.groupby("value", dropna=False)])
        for label, own in rows.groupby("label", sort=False)
    ]
