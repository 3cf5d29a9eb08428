"""Whether an input's distribution has moved, from its counts by bin in training and now."""

import numpy as np

#: The population stability index from which a change is taken to matter, by the custom of credit scoring.
_MATTERS = 0.1
#: Under privacy, the share of the training rows whose bins must have emptied.
_BEYOND_NOISE = 0.25
#: The chance that rows of the training population raise an alarm for any input.
_FALSE_ALARMS = 0.001
_LEAST_SHARE, _LEAST_ROWS = 0.02, 10


def drift(
    trained: np.ndarray, new: np.ndarray, inputs: int, noisy_rows: int | None = None
) -> tuple[float | None, bool]:
    """The population stability index Σ (p − q)·ln(p / q), and whether the input has moved. None if rows are too few.

    It has moved if the index matters and a χ² test, with Bonferroni's rule over `inputs`, rules out chance.
    Noisy counts, which leave out some of `noisy_rows`, inflate the index. So then the change must be a large one too.
    """
    from scipy.stats import chi2_contingency

    counts = np.maximum([trained, new], 0)
    if not counts.sum(1).all() or (cells := _merged(counts)).shape[1] < 2:
        return None, False
    # Half a row in each cell keeps the logarithm finite.
    p, q = (cells + 0.5) / (cells + 0.5).sum(1, keepdims=True)
    index = float((p - q) @ np.log(p / q))
    large = not noisy_rows or np.maximum(cells[0] / noisy_rows - q, 0).sum() >= _BEYOND_NOISE
    return index, bool(large and index >= _MATTERS and chi2_contingency(cells).pvalue < _FALSE_ALARMS / inputs)


def _merged(counts: np.ndarray) -> np.ndarray:
    """[2, bins] → [2, cells], joining neighbours until each cell is large enough for the test."""
    rows = counts.sum(1)
    least = max(_LEAST_SHARE, _LEAST_ROWS / rows.min())
    ends, held = [], 0.0
    for end, share in enumerate((counts / rows[:, None]).mean(0), start=1):
        held += share
        if held >= least:
            ends.append(end)
            held = 0.0
    return np.add.reduceat(counts, [0, *ends[:-1]], axis=1)
