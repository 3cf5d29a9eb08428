"""What a private run asks after the survey. Each bound holds whatever the arguments are: see `site.py`."""

from afed_lightning.federation.requests import Field, declare
from afed_lightning.learners.additive.basis import STEPS

#: One row's gradient has a length of at most 1, which is this many whole units.
GRADIENT_UNITS = 2**19

TERM_COUNTS = declare(
    "term_counts",
    "Before the first round of a private run",
    rows=Field("Training rows by bin or category", unit=1 / STEPS, bound=lambda arguments: arguments["most"] ** 0.5),
)
GRADIENT = declare(
    "gradient",
    "Each round of a private run",
    sum=Field("The sum of the training rows' gradients", unit=1 / GRADIENT_UNITS, bound=lambda _: 1),
)
RULE_COUNTS = declare(
    "rule_counts",
    "Each step of a private run's search for its rule",
    rows=Field("Training rows by group, label and prediction", bound=lambda _: 1),
)
HELD_OUT_COUNTS = declare(
    "held_out_counts",
    "At the end of a private run",
    rows=Field("Validation and test rows by group, label and prediction", bound=lambda _: 1),
)

REQUESTS = (TERM_COUNTS, GRADIENT, RULE_COUNTS, HELD_OUT_COUNTS)
