"""Small made-up tables. This imports no torch."""

import numpy as np
import pandas as pd


def applicants(sizes=(150, 90, 61, 40, 23), groups=("f", "m"), seed=0, favour=2):
    """`height` gives the group away, and the label favours the last group."""
    rng = np.random.default_rng(seed)
    rows = sum(sizes)
    group, skill = rng.integers(len(groups), size=rows), rng.normal(size=rows)
    lean = group / (len(groups) - 1) - 0.5
    return pd.DataFrame(
        {
            "skill": skill.round(3),
            "height": (4 * lean + rng.normal(size=rows)).round(3),
            "degree": rng.choice(["none", "school", "college"], rows),
            "sex": np.array(groups)[group],
            "office": np.repeat([f"office{number}" for number in range(len(sizes))], sizes),
            "hired": np.where(2 * skill + favour * lean + rng.normal(size=rows) > 0, "yes", "no"),
        }
    )


def graded(*sizes, **arguments):
    """Applicants whose label has three classes. The last group is more often `high`."""
    rows = applicants(*sizes, **arguments)
    merit = 2 * rows.skill + 0.4 * rows.height + np.random.default_rng(1).normal(size=len(rows))
    return rows.assign(hired=np.select([merit < -1, merit > 1], ["low", "high"], "middle"))
