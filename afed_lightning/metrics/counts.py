"""The one metric that everything else is read from."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torchmetrics import Metric

from afed_lightning.metrics.rates import by_group, figures


class GroupCounts(Metric):
    """Counts of group × label × prediction, for any number of groups and classes. Counts add up over batches and sites.

    `compute()` gives accuracy, the gaps and the ratio of selection rates, with 95% intervals, overall and by group.
    A row whose group is not an index into `groups`, such as -1, counts towards accuracy and towards no gap.
    """

    full_state_update = False
    counts: Tensor

    def __init__(self, groups: int | Sequence[str], classes: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = [str(group) for group in (range(groups) if isinstance(groups, int) else groups)]
        self.classes = classes
        counts = torch.zeros(len(self.groups) + 1, classes, classes, dtype=torch.long)
        self.add_state("counts", counts, dist_reduce_fx="sum")

    def update(self, prediction: ArrayLike, label: ArrayLike, group: ArrayLike) -> None:
        """Count rows. All three are [rows] or [rows, 1]; `prediction` and `label` hold a class's index."""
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
        self.counts += cell.bincount(minlength=self.counts.numel()).view_as(self.counts)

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
        return figures(counts, self.groups) | {"by_group": by_group(counts, self.groups)}

    def _column(self, values: ArrayLike) -> Tensor:
        try:
            # As floats, a missing value in a Series becomes NaN, which is no group.
            column = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values, dtype=float))
        except (TypeError, ValueError):
            raise ValueError("prediction, label and group must be numbers. A group is its index in `groups`.") from None
        return column.to(self.counts.device).flatten()
