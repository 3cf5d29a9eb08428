"""Counting a run's predictions at the sites, for its summary."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Counted:
    """What the sites say of one split. Counts are [groups + 1, label, prediction]."""

    counts: np.ndarray
    histogram: np.ndarray | None = None
    by_site: dict[str, np.ndarray] = field(default_factory=dict)
    #: The counts at each point of the front.
    front: np.ndarray | None = None
    #: Under a rule: [groups + 1, label, its prediction, the plain threshold's].
    changes: np.ndarray | None = None
    #: The mean size of a row's unit by group, and the standard deviation of the noise on each count.
    unit_size: np.ndarray | float = 1
    noise: float = 0
