"""The one counter. At a site, scored rows become sums that add up exactly. At the server, their total is `Totals`.

A run's summary, `afed audit`, `afed evaluate` and `afed validate` all count this way.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from afed_lightning.federation.transport import add
from afed_lightning.metrics.confusion import ROWS, ConfusionCounts, Grouping, tabulate
from afed_lightning.metrics.scores import BANDS, BINS, EDGES, ScoreSums, probabilities

#: Fractions travel as integers in these units, so their sums are exact in any order. Weights have a mean of about 1.
UNIT, _SQUARES_UNIT = 2.0**-32, 2.0**-24
#: Under privacy, rows are taken to be there only if their count is this many standard deviations clear of 0.
_CLEAR_OF_NOISE = 4

#: What `count` gives, by name:
#: - `counts` [3, groups + 1, strata, label + 1, prediction, other]. The first axis is `ROWS`, `WEIGHT` and `SQUARES`,
#:   and the last label is the rows that have none. The last axis is a second decision's prediction, if there is one.
#: - `front` [3, groups + 1, strata, label + 1, prediction, decisions], for any further decisions.
#: - `histogram` [label, groups + 1, bins], the weight by bin of score.
#: - `calibration` [4, groups + 1, bands]: rows, weight, Σ w·score and Σ w·label by band of score.
Sums = dict[str, np.ndarray]


@dataclass(frozen=True)
class Axes:
    """The names along the axes of some sums."""

    groups: list[str]
    classes: list[Any] = field(default_factory=lambda: [0, 1])
    #: Empty with no control column.
    strata: list[str] = field(default_factory=list)
    #: For each sensitive column, the groups that make up each of its values.
    attributes: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    #: Whether each attribute has a gap of its own.
    separate: bool = False
    #: What the weights were divided by before they were counted. None if the rows have no weights.
    weight_scale: float | None = None

    @classmethod
    def of(
        cls, grouping: Grouping, classes: Sequence[Any], strata: Sequence[str] = (), weight_scale: float | None = None
    ) -> Self:
        names = np.array(grouping.names, object)
        attributes = {
            column: {part: names[part_of_group == index].tolist() for index, part in enumerate(parts)}
            for column, parts, part_of_group in grouping.by_attribute()
        }
        return cls(grouping.names, list(classes), list(strata), attributes, grouping.separate, weight_scale)

    @property
    def dimensions(self) -> dict[str, int]:
        return {"groups+1": len(self.groups) + 1, "strata": len(self.strata) or 1, "classes": len(self.classes)}

    def divisions(self) -> dict[str, tuple[list[str], list[int]]]:
        """For each of several sensitive columns, its values and each group's value. That is -1 if it has none."""
        divisions = {}
        for column, parts in self.attributes.items() if len(self.attributes) > 1 else ():
            part_of = {group: index for index, members in enumerate(parts.values()) for group in members}
            divisions[column] = list(parts), [part_of.get(group, -1) for group in self.groups]
        return divisions

    def by_attribute(self, confusion: ConfusionCounts) -> dict[str, ConfusionCounts]:
        """The same rows by each sensitive column alone. Empty if there is only one."""
        return {column: confusion.merged(*division) for column, division in self.divisions().items()}

    def __or__(self, other: "Axes") -> "Axes":
        """With the names of both. Two classes are matched by their place, since the second is the selected one."""
        attributes = {
            column: {
                part: _union(parts.get(part, []), other.attributes[column].get(part, []))
                for part in parts | other.attributes[column]
            }
            for column, parts in self.attributes.items()
        }
        binary = len(self.classes) == len(other.classes) == 2
        return replace(
            self,
            groups=_union(self.groups, other.groups),
            classes=self.classes if binary else _union(self.classes, other.classes),
            strata=_union(self.strata, other.strata),
            attributes=attributes,
        )


@dataclass(frozen=True)
class ScoredRows:
    """Rows with a model's decisions. Each array has an entry for each row."""

    #: A class's index, or -1 for none.
    label: np.ndarray
    #: A group's index, or the number of groups for none.
    group: np.ndarray
    #: Class indices, [rows, decisions]. The first is evaluated, the second is paired with it, and the rest are a front.
    predicted: np.ndarray
    #: NaN for a row that has none.
    score: np.ndarray | None = None
    #: With more than two classes, the class whose probability `score` is. By default, the predicted one.
    scored_class: np.ndarray | None = None
    #: Already divided by `Axes.weight_scale`.
    weight: np.ndarray | None = None
    stratum: np.ndarray | None = None
    #: A number that the rows of one unit share.
    unit: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        label: np.ndarray,
        group: np.ndarray,
        predicted: np.ndarray,
        logit: np.ndarray | None = None,
        **columns: np.ndarray | None,
    ) -> Self:
        """From a model's logits. Of more than two classes, the likeliest one's calibration stands for all."""
        score = None if logit is None else probabilities(logit)
        if score is not None and score.ndim > 1:
            score, columns["scored_class"] = score.max(1), score.argmax(1)
        return cls(label, group, predicted[:, None] if predicted.ndim == 1 else predicted, score, **columns)

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items() if column is not None})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [name for name, column in vars(parts[0]).items() if column is not None]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def paired_with(self, other: Self) -> Self:
        """With another model's decisions on the same rows as the second."""
        return replace(self, predicted=np.column_stack([self.predicted[:, 0], other.predicted[:, 0]]))

    def weights(self) -> np.ndarray:
        """[3, rows]: 1, the weight, and the weight times that of the row's whole unit within its group."""
        weight = of_unit = np.ones(len(self)) if self.weight is None else self.weight
        if self.unit is not None and len(self):
            unit = np.unique(self.unit, return_inverse=True)[1] * (int(self.group.max()) + 1) + self.group
            unit = np.unique(unit, return_inverse=True)[1]
            of_unit = np.bincount(unit, weight)[unit]
        return np.stack([np.ones(len(self)), weight, weight * of_unit])


def shapes(
    dimensions: Mapping[str, int], decisions: int = 1, bins: int = BINS, calibrated: bool = True
) -> dict[str, tuple[int, ...]]:
    """Those of `count`'s sums. `bins` is 0 for rows that have no scores."""
    groups, classes = dimensions["groups+1"], dimensions["classes"]
    cells = (3, groups, dimensions["strata"], classes + 1, classes)
    optional = {
        "front": (*cells, max(decisions - 2, 0)),
        "histogram": (2, groups, bins if classes == 2 else 0),
        "calibration": (4, groups, BANDS if bins and calibrated else 0),
    }
    return {"counts": (*cells, classes if decisions > 1 else 1)} | {k: v for k, v in optional.items() if v[-1]}


def count(rows: ScoredRows, axes: Axes, edges: np.ndarray = EDGES[1:-1], calibrated: bool = True) -> Sums:
    """The rows' sums as integers, which add up exactly over sites.

    Args:
        rows: The rows.
        axes: What their indices stand for.
        edges: Where one bin of the scores' histogram ends and the next begins.
        calibrated: Whether the scores are probabilities.
    """
    bins, decisions = 0 if rows.score is None else len(edges) + 1, rows.predicted.shape[1]
    shape, classes = shapes(axes.dimensions, decisions, bins, calibrated), len(axes.classes)
    weights = rows.weights()
    whole = _whole(weights, [1, UNIT, _SQUARES_UNIT])
    cell = (rows.group, 0 if rows.stratum is None else rows.stratum, np.where(rows.label < 0, classes, rows.label))
    paired = rows.predicted[:, 1] if decisions > 1 else 0
    sums = {"counts": tabulate((*cell, rows.predicted[:, 0], paired), shape["counts"][1:], whole)}
    if "front" in shape:
        further = [tabulate((*cell, predicted), shape["front"][1:-1], whole) for predicted in rows.predicted.T[2:]]
        sums["front"] = np.stack(further, axis=-1)
    if rows.score is None:
        return sums

    known = (rows.label >= 0) & ~np.isnan(rows.score)
    score, label, group, weight = rows.score[known], rows.label[known], rows.group[known], weights[1, known]
    if "histogram" in shape:
        cell = (label, group, np.searchsorted(edges, score, side="right"))
        sums["histogram"] = tabulate(cell, shape["histogram"], whole[1, known])
    if "calibration" in shape:
        scored = rows.predicted[:, 0] if rows.scored_class is None else rows.scored_class
        outcome = label == (1 if classes == 2 else scored[known])
        # A score that is written as 0.7 belongs to the band that begins there, whichever way it was rounded.
        band = (score * BANDS + 1e-9).clip(0, BANDS - 1)
        values = np.stack([np.ones(len(score)), weight, weight * score, weight * outcome])
        sums["calibration"] = tabulate((group, band), shape["calibration"][1:], _whole(values, [1, UNIT, UNIT, UNIT]))
    return sums


def count_site(rows: ScoredRows, axes: Axes, edges: np.ndarray = EDGES[1:-1], calibrated: bool = True) -> Sums:
    """What one site may show of its own rows: fewer and coarser sums, so that few of them count only a row or two.

    They are `counts` with one stratum and one decision, `scores` as `ScoreSums`, and the weight of the rows that each
    decision of the front gets `correct`.
    """
    axes, first = replace(axes, strata=[]), replace(rows, predicted=rows.predicted[:, :1], stratum=None)
    together = replace(axes, groups=[])
    pooled = Totals.of(together, count(replace(first, group=0 * first.group), together, edges, calibrated))
    sums, scores = count(replace(first, score=None), axes), ScoreSums.of(pooled.confusion(), 0)
    correct = (rows.predicted[:, 2:] == rows.label[:, None]).T @ rows.weights()[1] * (axes.weight_scale or 1)
    return {"counts": sums["counts"], "scores": np.array(scores, float), "correct": correct}


@dataclass(frozen=True)
class Totals:
    """The sums of one set of rows over all sites, in the rows' own weights."""

    axes: Axes
    sums: Sums
    #: What `count_site` gave, for each site that shares it.
    by_site: dict[str, Sums] = field(default_factory=dict)
    #: Under differential privacy, the standard deviation of the noise on each value of `counts`.
    noise: float = 0

    @classmethod
    def of(cls, axes: Axes, sums: Sums, by_site: Mapping[str, Sums] | None = None) -> Self:
        """From the integers that the sites sent."""
        scale = axes.weight_scale or 1
        weighted = [1, UNIT * scale, _SQUARES_UNIT * scale**2]
        units = {"counts": weighted, "front": weighted, "histogram": [UNIT * scale]}
        units["calibration"] = [1, *[UNIT * scale] * 3]

        def scaled(whole: Sums) -> Sums:
            return {name: (array.T * np.array(units.get(name, 1), float)).T for name, array in whole.items()}

        return cls(axes, scaled(sums), {site: scaled(shared) for site, shared in (by_site or {}).items()})

    @classmethod
    def noisy(cls, axes: Axes, counts: np.ndarray, noise: float) -> Self:
        """From counts of rows with noise: [groups + 1, label, prediction], or `counts` without its first axis."""
        if counts.ndim == 3:
            counts = np.pad(counts, [(0, 0), (0, 1), (0, 0)])[:, None, ..., None]
        counts = counts.astype(float)
        # Clipped at 0, noise would pass for rows. So rows with or without a label or a group must stand clear of it.
        for cells in (counts[-1, :, :-1], counts[-1, :, -1], counts[:, :, :-1], counts[:, :, -1]):
            cells *= cells.sum() > _CLEAR_OF_NOISE * noise * math.sqrt(cells.size)
        return cls(axes, {"counts": np.stack([counts] * 3)}, noise=noise)

    @property
    def rows(self) -> tuple[int, int]:
        """How many have a label, and how many have none."""
        by_label = self.sums["counts"][ROWS].sum((0, 1, 3, 4))
        return round(by_label[:-1].sum()), round(by_label[-1])

    @property
    def labelled(self) -> bool:
        """The rows that have a label are the ones evaluated, unless no row has one."""
        return self.rows[0] > 0 or not self.rows[1]

    def paired(self) -> np.ndarray:
        """The rows that are evaluated: [3, groups + 1, strata, label, prediction, the second decision's]."""
        return self._evaluated(self.sums["counts"])

    def confusion(self) -> ConfusionCounts:
        scores: Sums = {name: self.sums[name] for name in ("histogram", "calibration") if name in self.sums}
        return replace(self._confusion(self.paired()), scores=scores)

    def swapped(self) -> Self:
        """Those of the decision that is paired with the first."""
        return replace(self, sums={"counts": self.sums["counts"].swapaxes(-1, -2)}, by_site={})

    def front(self) -> list[ConfusionCounts]:
        front = self._evaluated(self.sums["front"]) if "front" in self.sums else np.empty(0)
        return [self._confusion(front[..., point : point + 1]) for point in range(front.shape[-1])]

    def at_site(self, site: str) -> ConfusionCounts:
        return self._confusion(self._evaluated(self.by_site[site]["counts"]))

    def __add__(self, other: "Totals") -> "Totals":
        """Those of both sets of rows, such as two folds. Groups, classes, strata and sites are matched by name."""
        axes = self.axes | other.axes
        sums: Sums = {}
        by_site: dict[str, Sums] = {}
        for totals in (self, other):
            sums = add(sums, _aligned(totals.sums, totals.axes, axes))
            by_site = add(
                by_site, {site: _aligned(shared, totals.axes, axes) for site, shared in totals.by_site.items()}
            )
        variance = sum(totals.noise**2 * totals.sums["counts"].shape[-1] for totals in (self, other))
        return Totals(axes, sums, by_site, math.sqrt(variance))

    def to_json(self) -> dict[str, Any]:
        def listed(sums: Sums) -> dict[str, Any]:
            return {name: array.tolist() for name, array in sums.items()}

        by_site = {site: listed(sums) for site, sums in self.by_site.items()}
        return {"axes": asdict(self.axes), "sums": listed(self.sums), "by_site": by_site, "noise": self.noise}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        def arrays(sums: Mapping[str, Any]) -> Sums:
            return {name: np.array(values, float) for name, values in sums.items()}

        by_site = {site: arrays(sums) for site, sums in stored["by_site"].items()}
        return cls(Axes(**stored["axes"]), arrays(stored["sums"]), by_site, stored["noise"])

    def _evaluated(self, sums: np.ndarray) -> np.ndarray:
        """Without the last label. If no row has a label, they all stand under the first."""
        return sums[:, :, :, :-1] if self.labelled else np.roll(sums, 1, axis=3)[:, :, :, :-1]

    def _confusion(self, sums: np.ndarray) -> ConfusionCounts:
        # A group whose counts were set to 0 has lost its noise too.
        variance = self.noise**2 * sums.shape[-1]
        return ConfusionCounts(self.axes.groups, sums.sum(-1), variance * sums.any((0, 2, 3, 4, 5)))


def _whole(values: np.ndarray, units: Sequence[float]) -> np.ndarray:
    """[sums, rows] as integers. Rounding each row makes a sum the same however the rows are spread over sites."""
    whole = np.rint(values / np.array(units)[:, None]).astype(np.int64)
    # A row that has any weight keeps some, or its square would vanish and leave an interval with no width.
    return np.maximum(whole, values > 0)


def _union(names: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys([*names, *others]))


def _aligned(sums: Sums, old: Axes, new: Axes) -> Sums:
    """The sums of the first decision alone, with each entry moved to the place that its name has in `new`."""
    groups = [*map(new.groups.index, old.groups), len(new.groups)]
    classes = [0, 1] if len(new.classes) == 2 else [*map(new.classes.index, old.classes)]
    counts = sums["counts"].sum(-1, keepdims=True)
    strata = [*map(new.strata.index, old.strata)] if counts.shape[2] > 1 else [0]
    shape = shapes(new.dimensions | ({} if counts.shape[2] > 1 else {"strata": 1}))["counts"]
    aligned = {"counts": np.zeros(shape)}
    aligned["counts"][np.ix_(range(3), groups, strata, [*classes, len(new.classes)], classes)] = counts
    for name in sums.keys() & {"histogram", "calibration"}:
        aligned[name] = np.zeros((len(sums[name]), len(new.groups) + 1, sums[name].shape[-1]))
        aligned[name][:, groups] = sums[name]
    return aligned | ({"scores": sums["scores"]} if "scores" in sums else {})
