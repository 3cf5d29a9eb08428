"""All that is said about a model on one set of rows: `test` and `validation` in a summary, and `afed evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from afed_lightning.metrics.figures import by_group, figures
from afed_lightning.metrics.scores import with_scores


def evaluation(
    counts: np.ndarray, histogram: np.ndarray, by_site: Mapping[str, np.ndarray], groups: Sequence[str]
) -> dict[str, Any]:
    """`counts` and each site's are [groups + 1, label, prediction]; `histogram` is the scores by [label, bin]."""
    return with_scores(figures(counts, groups), histogram) | {
        "by_group": by_group(counts, groups),
        "by_site": [{"site": site} | figures(own, groups) for site, own in by_site.items()],
    }
