"""From results to fronts. Choices are made on validation rows, and metrics are reported on test rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from afed_lightning.config import MethodConfig
from afed_lightning.errors import InputError, nearest
from afed_lightning.methods import registry
from afed_lightning.metrics.evaluation import is_rare
from afed_lightning.metrics.fronts import Pair, best_within, hypervolume, non_dominated
from afed_lightning.reports.results import SITE_METRICS, user_metrics
from afed_lightning.reports.wording import GAPS, defined, describe, in_words

_RANKABLE = ("accuracy", "balanced_accuracy", "precision", "recall", *SITE_METRICS)


@dataclass(frozen=True)
class Goal:
    """What methods are ranked by: a metric, within a gap, and at a ratio of selection rates of at least `ratio`."""

    within: float = 0.05
    #: A metric's name. A leading `-` says that less is better, as it always is of the spread between sites.
    rank_by: str = "accuracy"
    ratio: float | None = None
    #: Whether `within` is the limit that a run was trained to. A whole front then stands at that limit and no other.
    named: bool = False

    @property
    def metric(self) -> str:
        return self.rank_by.removeprefix("-")

    @property
    def sign(self) -> int:
        return -1 if self.rank_by.startswith("-") or self.metric == "site_accuracy_spread" else 1

    def but(self, within: float | None, rank_by: str | None) -> "Goal":
        """This goal with whichever of the two is given."""
        goal = self if within is None or within == self.within else replace(self, within=within, named=False)
        return replace(goal, rank_by=rank_by or self.rank_by)

    def check(self, user_metrics: list[str]) -> None:
        if self.metric not in (known := [*_RANKABLE, *user_metrics]):
            raise InputError(
                f"rank_by must be one of {', '.join(known)}, not {self.metric!r}.{nearest(self.metric, known)}"
            )


@dataclass(frozen=True, eq=False)
class Point:
    """One setting of one method, over its seeds."""

    #: Its rows of the results, with `validation_gap` and `test_gap` for the gap in question.
    runs: pd.DataFrame
    goal: Goal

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

    @property
    def limit(self) -> float:
        """The limit on the gap in question that its rule was solved for. NaN if there is none."""
        return self.value if self.settings.whole_front and self.runs["trained_for"].all() else math.nan

    @cached_property
    def keys(self) -> dict[str, Any]:
        """The trade-off setting with its value, if there is one, and then the tuned keys with theirs."""
        first = self.runs.iloc[0]
        return ({} if math.isnan(self.value) else {first["setting"]: self.value}) | dict(first["tuned"])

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
        """One seed that gives nearly everyone the same prediction would flatter the mean gap."""
        return bool(self.runs["collapsed"].any())

    @cached_property
    def grouped(self) -> bool:
        return not (self.runs["groups"] == 0).all()

    @cached_property
    def validation(self) -> Pair:
        """The gap and the goal's metric. With no groups there is no gap to be within, so the metric alone decides."""
        return self.mean("validation_gap") if self.grouped else 0.0, self.mean(f"validation_{self.goal.metric}")

    @cached_property
    def test(self) -> Pair:
        return self.mean("test_gap"), self.mean(f"test_{self.goal.metric}")

    @property
    def utility(self) -> float:
        """The goal's metric on validation rows, signed so that more is better."""
        return self.goal.sign * self.validation[1]

    @property
    def meets_ratio(self) -> bool:
        return self.goal.ratio is None or self.mean("validation_dp_ratio") >= self.goal.ratio

    def just_misses(self, gap: float) -> bool:
        """Whether it is over this gap on validation rows, but by less than sampling error."""
        return self.runs["trained_for"].all() and self.mean("validation_held_gap_low") <= gap < self.validation[0]

    @cached_property
    def best_run(self) -> pd.Series:
        """The row of the best seed within the goal, or else of the fairest."""
        runs = self.runs.sort_values("validation_gap", kind="stable")
        utility = self.goal.sign * runs[f"validation_{self.goal.metric}"]
        if self.goal.ratio is not None:
            utility = utility.where(runs["validation_dp_ratio"] >= self.goal.ratio)
        gaps = runs["validation_gap"] if self.grouped else [0.0] * len(runs)
        return runs.iloc[best_within(list(zip(gaps, utility, strict=True)), self.goal.within) or 0]

    def mean(self, column: str) -> float:
        return float(self.runs[column].mean())

    def deviation(self, column: str) -> float:
        """The sample standard deviation over seeds; NaN for one seed."""
        return float(self.runs[column].std())

    def bar(self, column: str) -> Pair:
        """The ends of an error bar: a standard deviation each way, or for one seed the 95% interval if there is one."""
        if len(self.runs) == 1 and f"{column}_low" in self.runs:
            return self.mean(f"{column}_low"), self.mean(f"{column}_high")
        mean, deviation = self.mean(column), self.deviation(column)
        return max(mean - deviation, 0 if mean >= 0 else -math.inf), mean + deviation


@dataclass(frozen=True, eq=False)
class Front:
    """All settings of one labelled method."""

    label: str
    method: str
    points: list[Point]
    goal: Goal

    @property
    def reference(self) -> str | None:
        """Why it gives no federated model, if so. It is then shown, and never recommended over one that does."""
        return self.points[0].settings.reference

    @cached_property
    def chosen(self) -> list[Point]:
        """The settings that no other beats on validation rows, by rising gap. None of them is collapsed."""
        return _unbeaten(self.points)

    def within(self, gap: float) -> Point | None:
        """The best setting that is within this gap and meets the goal's ratio.

        If none is, a rule that was solved for the gap on training rows stands unless the validation rows refute it.
        """
        allowed = [point for point in self._eligible(gap) if point.meets_ratio and not point.collapsed]
        met = [point for point in _unbeaten(allowed) if point.validation[0] <= gap]
        solved = [
            point for point in allowed if point.limit <= gap and point.just_misses(gap) and defined(point.utility)
        ]
        return max(met or solved, key=lambda point: (point.utility, point.limit), default=None)

    @cached_property
    def best(self) -> Point | None:
        return self.within(self.goal.within)

    @property
    def nearest(self) -> Point:
        """The setting that stands for the method: the best within the goal, or else the fairest."""
        return self.best or (_unbeaten(self._eligible(self.goal.within)) or self.chosen or self.points)[0]

    def _eligible(self, gap: float) -> list[Point]:
        """A rule that was solved for a looser limit is within this gap only by chance."""
        named = [point for point in self.points if self.goal.named and point.limit == gap == self.goal.within]
        return named or [point for point in self.points if not point.limit > gap]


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
    goal: Goal

    @property
    def points(self) -> list[Point]:
        return [point for front in self.fronts for point in front.points]

    @cached_property
    def rows(self) -> pd.DataFrame:
        return pd.concat([point.runs for point in self.points])

    @property
    def grouped(self) -> bool:
        return self.points[0].grouped

    @property
    def rare(self) -> bool:
        """Whether the outcome is so rare that accuracy says little."""
        base_rate = float(self.rows["test_base_rate"].mean())
        return not (self.rows["classes"] > 2).any() and is_rare({"base_rate": base_rate})

    @property
    def fixed_share(self) -> bool:
        return bool(self.rows["share"].count())

    @cached_property
    def metrics(self) -> list[str]:
        """The goal's metric, and then the others that are shown beside it where some run has them."""
        leading = ["precision", "recall"] if self.rare or self.fixed_share else []
        others = [*leading, "accuracy", *SITE_METRICS, *user_metrics(self.rows)]
        return list(dict.fromkeys([self.goal.metric, *(name for name in others if self.rows[f"test_{name}"].count())]))

    @cached_property
    def corner(self) -> Pair:
        """The widest gap of any setting, and the accuracy of always predicting the commonest class."""
        rate = self.rows["test_base_rate"].mean()
        widest = pd.Series([point.test[0] for point in self.points]).max()
        if (self.rows["classes"] > 2).any():
            return float(widest), rate
        return float(widest), 0.5 if math.isnan(rate) else max(rate, 1 - rate)

    def hypervolume(self, front: Front) -> float:
        """The area under the chosen settings' test accuracy, divided by the widest gap.

        That is the accuracy gained over a constant prediction, averaged over every gap that one might allow.
        """
        area = hypervolume([(point.test[0], point.mean("test_accuracy")) for point in front.chosen], self.corner)
        return area / self.corner[0] if self.corner[0] > 0 else math.nan

    @cached_property
    def ranking(self) -> list[Front]:
        """Those within the goal from the best down, then the others by rising gap, then the references."""

        def order(front: Front) -> tuple[bool, int, float]:
            point = front.nearest
            tier, rank = (0, -point.utility) if front.best else (1, point.validation[0]) if front.chosen else (2, 0)
            return front.reference is not None, tier, rank

        return sorted(self.fronts, key=order)

    def place(self, front: Front) -> int | None:
        """None for a reference, and for a method with no setting within the goal."""
        return self.ranking.index(front) + 1 if front.best and not front.reference else None

    @property
    def best(self) -> Point | None:
        return self.ranking[0].best


def compare(results: pd.DataFrame, goal: Goal, fairness: str | None = None) -> list[Panel]:
    """The finished rows as panels. `fairness` measures another gap than the one each run was trained for."""
    finished = results[results["status"] == "finished"].copy()
    if len(finished):
        goal.check(user_metrics(finished))
    for keys, column in (("grid", "cell"), ("tune", "tuned")):
        finished[column] = [tuple((key, row[key]) for key in row[keys].split()) for _, row in finished.iterrows()]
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
        fronts = _fronts(_with_gap(rows, gap), goal)
        panels.append(Panel(title, heading, source, partition, gap, dict(cell), fronts, goal))
    return panels


def front_table(panels: list[Panel]) -> pd.DataFrame:
    """`fronts.csv`: a row for each setting, with the mean and standard deviation over its seeds."""

    def statistics(point: Point, metrics: list[str]) -> dict[str, float]:
        columns = [f"{split}_{name}" for split in ("test", "validation") for name in metrics]
        means = {name: round(point.mean(name), 6) for name in columns}
        return means | {f"{name}_sd": round(point.deviation(name), 6) for name in columns}

    return pd.DataFrame(
        {"panel": panel.title, "label": front.label, "method": front.method, "setting": point.setting}
        | {"fairness": panel.fairness, "seeds": len(point.runs)}
        | statistics(point, ["accuracy", "gap"])
        | {"collapsed": point.collapsed, "on_front": point in front.chosen}
        | {"hypervolume": round(panel.hypervolume(front), 6)}
        | {"best": point is front.best, "place": panel.place(front) if point is front.best else None}
        | statistics(point, panel.metrics)
        for panel in panels
        for front in panel.fronts
        for point in front.points
    )


def _unbeaten(points: list[Point]) -> list[Point]:
    sound = [point for point in points if not point.collapsed]
    return [sound[index] for index in non_dominated([(point.validation[0], point.utility) for point in sound])]


def _with_gap(rows: pd.DataFrame, fairness: str) -> pd.DataFrame:
    """Add the gap that ranks. The one that was trained for leaves out the exempt groups, where a run stored that."""
    held = (rows["fairness"] == fairness) & rows["validation_held_gap"].notna()
    return rows.assign(
        trained_for=rows["fairness"] == fairness,
        **{
            name.format(""): rows[name.format("held_")].where(held, rows[name.format(f"{fairness}_")])
            for name in ("validation_{}gap", "test_{}gap", "test_{}gap_low", "test_{}gap_high")
        },
    )


def _fronts(rows: pd.DataFrame, goal: Goal) -> list[Front]:
    fronts = []
    for label, of_label in rows.groupby("label", sort=False):
        settings = of_label.sort_values("value", kind="stable").groupby(["value", "tuned"], sort=False, dropna=False)
        fronts.append(Front(label, of_label["method"].iloc[0], [Point(runs, goal) for _, runs in settings], goal))
    return fronts
