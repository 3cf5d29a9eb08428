"""A made-up table of loans with a known truth, and a short way to fit a scorecard to it."""

import numpy as np
import pandas as pd

from afed_lightning import fit

KEYS = {
    "method.name": "scorecard",
    "method.alone": False,
    "data.label": "repaid",
    "data.sensitive": "sex",
    "data.bins": 12,
    "wandb.mode": "disabled",
}
BANDS = ["<20%", "20%-<30%", "30", "31", "32%-50%", ">50%"]


def loans(rows=3000, seed=0, intercept=0.0):
    """Income helps but for a dip, debt harms, and a nurse's age counts. `height` gives the group away."""
    rng = np.random.default_rng(seed)
    male, band = rng.integers(2, size=rows), rng.integers(len(BANDS), size=rows)
    level, age = rng.normal(size=rows) + 0.8 * male - 0.4, rng.integers(20, 70, rows)
    job = rng.choice(["clerk", "nurse", "driver"], rows)
    logit = intercept + 1.2 * level - 1.5 * (np.abs(level - 0.3) < 0.3) + np.array([1, 0.5, 0.8, 0, -0.5, -1])[band]
    logit += np.where(job == "nurse", 1.0, -0.5) * (age - 45) / 12
    return pd.DataFrame(
        {
            "income": np.where(rng.random(rows) < 0.05, np.nan, (50 + 10 * level).round(1)),
            "debt": np.array(BANDS)[band],
            "age": age,
            "job": job,
            "height": (165 + 14 * male + 6 * rng.normal(size=rows)).round(),
            "sex": np.array(["f", "m"])[male],
            "repaid": (rng.logistic(size=rows) < logit).astype(int),
        }
    )


def train(out, *layers, data=None, **arguments):
    return fit(KEYS, *layers, {"out": out}, data=loans() if data is None else data, progress=False, **arguments)


def gap(selected, group):
    return np.ptp(pd.Series(np.asarray(selected, float)).groupby(np.asarray(group)).mean())
