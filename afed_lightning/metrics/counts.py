"""The one metric that everything else is read from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from afed_lightning.metrics.figures import by_group, figures


class GroupCounts(Metric):
    """Counts of group × label × prediction, for any number of groups. Counts add up over batches and sites.

    `compute()` gives accuracy, the gaps and the ratio of selection rates, with 95% intervals, overall and by group.
    A row whose group is not an index into `groups`, such as -1, counts towards accuracy and towards no gap.
    """

    full_state_update = False
    counts: Tensor

    def __init__(self, groups: int | Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = [str(group) for group in (range(groups) if isinstance(groups, int) else groups)]
        self.add_state("counts", torch.zeros(len(self.groups) + 1, 2, 2, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, prediction: Tensor, label: Tensor, group: Tensor) -> None:
        """Count rows. All three are [rows]; `prediction` and `label` hold 0 or 1."""
        if any(((values != 0) & (values != 1)).any() for values in (prediction, label)):
            raise ValueError("prediction and label must hold only 0 and 1: threshold the scores first.")
        group = group.long().where((group >= 0) & (group < len(self.groups)), len(self.groups))
        cell = (group * 2 + label.long()) * 2 + prediction.long()
        self.counts += cell.bincount(minlength=self.counts.numel()).view_as(self.counts)

    def compute(self) -> dict[str, Any]:
        counts = self.counts.cpu().numpy()
        return figures(counts, self.groups) | {"by_group": by_group(counts, self.groups)}
