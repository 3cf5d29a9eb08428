"""What the server asks and tells the sites before training, in the order in which it does.

A holder is a real site, or a process that holds simulated ones. Under differential privacy the server asks only
the questions that have bounds.
"""

import math
from collections.abc import Callable

from afed_lightning.data.images.encoder import UNIT
from afed_lightning.federation.requests import Arguments, Field, declare

#: What one row adds to the spellings of all its values, as an L2 norm in whole numbers.
SPELLING_LENGTH = 4096

_FIRST = "Settling the columns"
_SIMULATION = "Settling the columns, in simulation"


def _public(arguments: Arguments) -> float:
    return 0


def _one_count(arguments: Arguments) -> float:
    return 1


def _in_each_column(norm: float) -> Callable[[Arguments], float]:
    return lambda arguments: norm * math.sqrt(max(len(arguments["columns"]), 1))


INTRODUCE = declare(
    "introduce",
    _FIRST,
    holder=Field("The names of its columns, and which of them it keeps out.", "site", bound=_public),
)
COMPARE_FILES = declare("compare_files", _SIMULATION, digests=Field("The SHA-256 of each file.", "site"))
START_SURVEY = declare("start_survey", _FIRST)

DESCRIBE_CELLS = declare(
    "describe_cells",
    _FIRST,
    kinds=Field("For each column, its cells by how numbers and dates are written.", bound=_in_each_column(5**0.5)),
)
INSPECT_QUANTITIES = declare(
    "inspect_quantities",
    _FIRST,
    numbers=Field("For each numeric column, how many of its numbers are fractions, and how many repeat."),
    years=Field("For each column of dates, its rows by year."),
)
COUNT_INTERVALS = declare(
    "count_intervals",
    _FIRST,
    counts=Field("For each numeric column, its training rows between round numbers.", bound=_in_each_column(1)),
)
SUM_MOMENTS = declare(
    "sum_moments",
    "Settling the columns, under `data.numeric: standard`",
    moments=Field("For each numeric column, the sum of its training values, and of their squares.", unit=2**-26),
)
COUNT_HASHES = declare(
    "count_hashes",
    _FIRST,
    counts=Field("For each column of categories, its rows by a hash of their value.", bound=_in_each_column(1)),
)
NAME_VALUES = declare(
    "name_values",
    _FIRST,
    common=Field("The names of its values whose hash is in `data.min_count` rows over all sites. No counts.", "site"),
    rare=Field("The names of rarer labels and groups. A real site never sends them.", "shared"),
)
SPELL_VALUES = declare(
    "spell_values",
    "Settling the columns, under differential privacy",
    letters=Field("For each common hash, its rows by the letters of their value.", bound=lambda _: SPELLING_LENGTH),
)
COUNT_VALUES = declare(
    "count_values", _FIRST, counts=Field("Its rows by each value that the server names.", bound=_in_each_column(1))
)
COUNT_GROUPS = declare(
    "count_groups", _FIRST, counts=Field("Its rows by intersection of the sensitive columns.", bound=_one_count)
)
SUM_WEIGHTS = declare("sum_weights", _FIRST, sums=Field("The sum of its rows' weights, and the number of those rows."))
FIND_COPIES = declare(
    "find_copies", _FIRST, differs=Field("For each column, whether it differs from the label, groups and site.")
)
SKETCH_NUMBERS = declare(
    "sketch_numbers",
    "Repeating a run of format 1, in simulation",
    sketches=Field("Each site's numbers, thinned to about 1,000 a column, with its least and greatest.", "site"),
)
ADOPT_LABEL = declare("adopt_label", _FIRST)
ADOPT_GROUPS = declare("adopt_groups", _FIRST)

NAME_SITES = declare("name_sites", _SIMULATION, sites=Field("The names of its sites.", "site", bound=_public))
ADOPT_SITES = declare("adopt_sites", _SIMULATION)
COUNT_UNITS = declare("count_units", _FIRST, counts=Field("Its rows by 16 bits of a hash of `data.unit`."))
SPLIT_ROWS = declare("split_rows", _FIRST)
COUNT_SITES = declare(
    "count_sites",
    _SIMULATION,
    trained=Field("Training rows by site, group and label.", bound=_one_count),
    held=Field("How many rows it holds of each site.", "site"),
)
SHARE_OUT = declare("share_out", _SIMULATION)

COUNT_ROWS = declare("count_rows", _FIRST, totals=Field("Its rows by split, group and label.", bound=_one_count))
COUNT_DEPTHS = declare(
    "count_depths", _FIRST, counts=Field("Its training pictures by their range of grey levels.", bound=lambda _: 2)
)
SUM_FEATURES = declare(
    "sum_features",
    "Settling the columns, under a frozen `model.backbone`",
    # Rounding lengthens a row by far less than a thousandth.
    total=Field("The sum of its training pictures' features, each at length 1.", unit=UNIT, bound=lambda _: 1.001),
)
ADOPT_SCHEMA = declare("adopt_schema", _FIRST)
REVIEW_ROWS = declare(
    "review_rows",
    "Once the columns are settled",
    by_label=Field("For each input, its training rows by bin or category, and label."),
    by_group=Field("For each input, its training rows by bin or category, and group."),
    unreadable=Field("For each input, the cells that hold no number or date."),
    left_out=Field("The rows left out, by reason."),
    sizes=Field("The number of its training rows.", "site"),
    counts=Field("Its own rows by split, group and label.", "shared"),
    digests=Field("The SHA-256 of its encoded rows.", "shared"),
    notes=Field("Remarks on its files, which may quote a cell. A real site never sends them.", "shared"),
)

#: Enough to settle a label and groups, as an audit does.
FOR_OUTCOMES = (DESCRIBE_CELLS, INSPECT_QUANTITIES, COUNT_HASHES, NAME_VALUES, COUNT_VALUES, COUNT_GROUPS, SUM_WEIGHTS)
#: All that a survey may ask of a real site, without differential privacy and with it.
_ALWAYS = (INTRODUCE, START_SURVEY, ADOPT_LABEL, ADOPT_GROUPS, SPLIT_ROWS, COUNT_ROWS, ADOPT_SCHEMA, COUNT_INTERVALS)
_PICTURES = (COUNT_DEPTHS, SUM_FEATURES)
AT_REAL_SITES = (*_ALWAYS, *FOR_OUTCOMES, FIND_COPIES, SUM_MOMENTS, COUNT_UNITS, *_PICTURES, REVIEW_ROWS)
UNDER_PRIVACY = (*_ALWAYS, DESCRIBE_CELLS, COUNT_HASHES, SPELL_VALUES, COUNT_VALUES, COUNT_GROUPS, *_PICTURES)
