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
    trained: np.ndarray, new: np.ndarray, inputs: int, noisy_rows: int | None = None, noise: float = 0
) -> tuple[float | None, bool]:
    """The population stability index Σ (p − q)·ln(p / q), and whether the input has moved. None if rows are too few.

    It has moved if the index matters and a χ² test rules out chance.

    Args:
        trained: The training rows by bin.
        new: The new rows by bin.
        inputs: How many inputs are tested together, for Bonferroni's rule.
        noisy_rows: For a private model, about how many rows it was trained on. Its noisy counts leave some of them
            out, which inflates the index. So then the change must be a large one too.
        noise: The standard deviation of the noise on each of the new counts.
    """
    from scipy.special import chdtrc

    counts = np.stack([trained.clip(min=0), new])
    if (counts.sum(1) <= 4 * noise * np.sqrt(len(new))).any() or len(starts := _cell_starts(counts, noise)) < 2:
        return None, False
    cells, rows = np.add.reduceat(counts, starts, axis=1).clip(min=0), counts.sum(1)
    # Half a row in each cell keeps the logarithm finite.
    p, q = (cells + 0.5) / (cells + 0.5).sum(1, keepdims=True)
    index = float((p - q) @ np.log(p / q))
    large = not noisy_rows or np.maximum(cells[0] / noisy_rows - q, 0).sum() >= _BEYOND_NOISE

    # Pearson's test, with Yates's correction for two cells, and with the noise added to each cell's variance.
    change = np.abs(cells[0] / rows[0] - cells[1] / rows[1]) - (len(starts) == 2) * (1 / rows).sum() / 2
    variance = cells.sum(0) / rows.prod() + np.diff([*starts, len(new)]) * (noise / rows[1]) ** 2
    chance = chdtrc(len(starts) - 1, (change.clip(min=0) ** 2 / variance).sum())
    return index, bool(large and index >= _MATTERS and chance < _FALSE_ALARMS / inputs)


def _cell_starts(counts: np.ndarray, noise: float) -> list[int]:
    """Where each cell begins, once neighbours in [2, bins] are joined until each is large enough for the test."""
    rows = counts.sum(1)
    least = max(_LEAST_SHARE, _LEAST_ROWS / rows.min(), _LEAST_ROWS * noise / rows[1])
    starts, held = [0], 0.0
    for end, share in enumerate((counts / rows[:, None]).mean(0), start=1):
        held += share
        if held >= least:
            starts.append(end)
            held = 0.0
    return starts[:-1]
