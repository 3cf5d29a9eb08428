"""What can be told before training about a run with this much noise."""

import math
from collections.abc import Iterator, Sequence

from afed_lightning.config import Config
from afed_lightning.data.spelling import listing
from afed_lightning.fairness.constraints import Constraint
from afed_lightning.metrics.limits import named
from afed_lightning.privacy.coverage import idle_keys

#: Training rows for each unit of noise. With fewer, parts of Adult and ACS lost two points of accuracy or more.
_ENOUGH = 2500
#: Noise on a rate is worth a word from this size on, however tight the limit.
_NOTICEABLE = 0.01


def cautions(config: Config, rows: float, noise: float, limits: Sequence[Constraint]) -> Iterator[str]:
    """`noise` is what a count would get if it took the whole budget."""
    if rows < _ENOUGH * noise:
        yield (
            f"privacy.epsilon {config.privacy.epsilon:g} is small for about {_rounded(rows)} training rows, and may "
            f"cost several points of accuracy. Raise it, or bring about {_rounded(_ENOUGH * noise)} rows."
        )
    for own in limits:
        error = own.noise / own.rows[own.held].min(initial=math.inf)
        room = 1 - own.value if own.kind == "ratio" else own.value
        if error > max(room / 2, _NOTICEABLE):
            yield (
                f"At this ε, noise alone moves the smallest group's rate by about {error:.3f}, which is much for the "
                f"{named(own.limit)}. Raise privacy.epsilon, or merge small groups with data.groups."
            )
    if idle := idle_keys(config):
        yield f"Under privacy.epsilon no client trains a network, so these have no effect: {listing(idle, 10)}."


def _rounded(rows: float) -> str:
    return f"{float(f'{rows:.2g}'):,.0f}"
