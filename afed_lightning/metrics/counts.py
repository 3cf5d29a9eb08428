"""Confusion counts by group, as a torchmetrics metric."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torchmetrics import Metric

from afed_lightning.metrics.confusion import ConfusionCounts
from afed_lightning.metrics.counter import Axes
from afed_lightning.metrics.evaluation import by_group, overall


class GroupCounts(Metric):
    """Counts of group × label × prediction, for any number of groups and classes. Counts add up over batches and sites.

    `compute()` gives accuracy, the gaps and the ratio of selection rates, with 95% intervals, overall and by group.
    A row whose group is not an index into `groups`, such as -1, counts towards accuracy and towards no gap.

    Args:
        groups: The groups' names, or how many there are.
        classes: How many classes there are. Of two, class 1 is the selected one.
        kwargs: Those of `torchmetrics.Metric`.
    """

    full_state_update = False
    counts: Tensor

    def __init__(self, groups: int | Sequence[str], classes: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = [str(group) for group in (range(groups) if isinstance(groups, int) else groups)]
        self.classes = classes
        counts = torch.zeros(len(self.groups) + 1, classes, classes, dtype=torch.long)
        self.add_state("counts", counts, dist_reduce_fx="sum")

    def update(
        self, prediction: ArrayLike, label: ArrayLike, group: ArrayLike, weight: ArrayLike | None = None
    ) -> None:
        """Count rows. Each argument is [rows] or [rows, 1].

        Args:
            prediction: The index of the predicted class.
            label: The index of the true class.
            group: An index into `groups`.
            weight: Whole numbers: how many times each row counts. By default, once.
        """
        prediction, label, group = (self._column(values) for values in (prediction, label, group))
        if not len(prediction) == len(label) == len(group):
            sizes = ", ".join(str(len(values)) for values in (prediction, label, group))
            raise ValueError(f"prediction, label and group must have one value for each row, but have {sizes}.")
        if any((values != values.long().clamp(0, self.classes - 1)).any() for values in (prediction, label)):
            allowed = "0 and 1" if self.classes == 2 else f"0 to {self.classes - 1}"
            raise ValueError(
                f"prediction and label must hold only {allowed}: threshold the scores first, or set `classes`."
            )
        group = group.long().where((group >= 0) & (group < len(self.groups)), len(self.groups))
        cell = (group * self.classes + label.long()) * self.classes + prediction.long()
        times = torch.ones_like(cell) if weight is None else self._column(weight)
        if len(times) != len(cell) or (times != times.long().clamp(min=0)).any():
            raise ValueError("weight must hold a whole number of 0 or more for each row.")
        self.counts += torch.zeros_like(self.counts).flatten().index_add_(0, cell, times.long()).view_as(self.counts)

    def add(self, counts: Tensor) -> None:
        """Take in counts that are already summed, [groups + 1, label, prediction]."""
        # An update with no rows tells torchmetrics that its last result is out of date.
        self.update(*torch.zeros(3, 0, dtype=torch.long))
        self.counts += counts.to(self.counts)

    def compute(self) -> dict[str, Any]:
        counts = self.counts.cpu().numpy()
        if counts[-1].any() and not counts[0].any():
            warnings.warn(
                f"Group 0 has no rows, while {counts[-1].sum():,} rows have no group and count towards no gap. "
                f"Groups are numbered from 0 to {len(self.groups) - 1}.",
                stacklevel=3,
            )
        confusion = ConfusionCounts.of(counts, self.groups)
        return overall(confusion, Axes(self.groups)) | by_group(confusion)

    def _column(self, values: ArrayLike) -> Tensor:
        try:
            # As floats, a missing value in a Series becomes NaN, which is no group.
            column = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values, dtype=float))
        except (TypeError, ValueError):
            raise ValueError("prediction, label and group must be numbers. A group is its index in `groups`.") from None
        return column.to(self.counts.device).flatten()
