"""The requests and broadcasts of schema inference, in the order in which the server makes them.

A worker is a real site, or a process that holds simulated ones. Under differential privacy the server makes only the
requests that have bounds. Their names and arguments never change, since a private run stores responses by their hash.
"""

import math
from collections.abc import Callable
from typing import Any

from afed_lightning.data.images import depth
from afed_lightning.data.images.encoder import UNIT
from afed_lightning.data.placement.rows import LEFT_OUT, UNIT_BUCKETS
from afed_lightning.federation.arguments import Scope
from afed_lightning.federation.requests import Arguments, Field, Shape, declare

#: What one row adds to the spellings of all its values, as an L2 norm in whole numbers.
SPELLING_LENGTH = 4096
#: A name is spelt in hexadecimal digits, and closed by a seventeenth symbol. That fits 48 bytes.
SPELLING_SHAPE = (97, 17)
#: Followed by an input's name, this is the dimension of its bins or categories.
SLOTS = "slots of "

_SCHEMA = "Schema inference"
_SIMULATION = "Schema inference, in simulation"


def _in_each_column(norm: float) -> Callable[[Arguments], float]:
    return lambda arguments: norm * math.sqrt(max(len(arguments["columns"]), 1))


def _by_column(*shape: int, key: str = "columns") -> Callable[[Arguments, Scope], Shape]:
    return lambda arguments, _: dict.fromkeys(arguments[key], shape)


def _by_entry(length: Callable[[Any, Arguments], int], *rest: int) -> Callable[[Arguments, Scope], Shape]:
    """A shape for each column, whose first axis follows from what is asked of that column."""
    return lambda arguments, _: {name: (length(v, arguments), *rest) for name, v in arguments["columns"].items()}


def _of_type(type: str, length: int) -> Callable[[Arguments, Scope], Shape]:
    return lambda arguments, _: {name: (length,) for name, v in arguments["columns"].items() if v["type"] == type}


def _by_input(axis: str) -> Callable[[Arguments, Scope], Shape]:
    return lambda _, scope: {k.removeprefix(SLOTS): (k, axis) for k in scope.dimensions() if k.startswith(SLOTS)}


INTRODUCE = declare(
    "introduce", _SCHEMA, holder=Field("The names of its columns, and which it keeps out.", "site", bound=lambda _: 0)
)
COMPARE_FILES = declare("compare_files", _SIMULATION, digests=Field("The SHA-256 of each file.", "site"))
START_SURVEY = declare("start_survey", _SCHEMA)

_KINDS = "For each column, its cells by how numbers and dates are written."
DESCRIBE_CELLS = declare(
    "describe_cells", _SCHEMA, kinds=Field(_KINDS, bound=_in_each_column(5**0.5), shape=_by_column(14))
)
INSPECT_COLUMNS = declare(
    "inspect_columns",
    _SCHEMA,
    kinds=Field(_KINDS, shape=_by_column(14, key="described")),
    differs=Field(
        "For each column, whether it differs from the label, groups and site.",
        shape=lambda arguments, _: dict.fromkeys(arguments["columns"], (len(arguments["originals"]) + 1,)),
    ),
    identifies=Field("For each column, its filled rows, and whether it looks like an identifier.", shape=_by_column(3)),
)
INSPECT_QUANTITIES = declare(
    "inspect_quantities",
    _SCHEMA,
    numbers=Field(
        "For each numeric column, how many of its numbers are fractions, and how many repeat.",
        shape=_of_type("number", 3),
    ),
    years=Field("For each column of dates, its rows by year.", shape=_of_type("date", 300)),
)
COUNT_INTERVALS = declare(
    "count_intervals",
    _SCHEMA,
    counts=Field(
        "For each numeric column, its training rows between round numbers.",
        bound=_in_each_column(1),
        shape=_by_entry(lambda asked, _: max(len(asked["grid"]), 1)),
    ),
)
SUM_MOMENTS = declare(
    "sum_moments",
    "Schema inference, under `data.numeric: standard`",
    moments=Field(
        "For each numeric column, the sum of its training values, and of their squares.",
        unit=2**-26,
        shape=_by_column(2),
    ),
)
COUNT_HASHES = declare(
    "count_hashes",
    _SCHEMA,
    counts=Field(
        "For each column of categories, its rows by a hash of their value. A column of identifiers is left out, "
        "except under differential privacy.",
        bound=_in_each_column(1),
        shape=_by_entry(lambda buckets, arguments: len(buckets["residues"]) * arguments["parts"] + 1),
    ),
)
NAME_VALUES = declare(
    "name_values",
    _SCHEMA,
    common=Field("The names of its values whose hash is in `data.min_count` rows over all sites. No counts.", "site"),
    rare=Field("The names of rarer labels and groups. A real site never sends them.", "shared", simulated=True),
)
SPELL_VALUES = declare(
    "spell_values",
    "Schema inference, under differential privacy",
    letters=Field(
        "For each common hash, its rows by the letters of their value.",
        bound=lambda _: SPELLING_LENGTH,
        shape=_by_entry(lambda buckets, _: len(buckets["residues"]), *SPELLING_SHAPE),
    ),
)
COUNT_VALUES = declare(
    "count_values",
    _SCHEMA,
    counts=Field(
        "Its rows by each value that the server names.",
        bound=_in_each_column(1),
        shape=_by_entry(lambda values, _: len(values)),
    ),
)
PAIR_LABELS = declare(
    "pair_labels",
    "Schema inference, if the label has more than two values",
    together=Field(
        "For each two values of the label, whether it has both.",
        shape=lambda arguments, _: (len(arguments["keys"]),) * 2,
    ),
    varied=Field("Whether it has more than two common values of the label.", shape=(1,)),
)
FIND_OTHER_LABELS = declare(
    "find_other_labels",
    "Schema inference, if sites seem to write the label in different ways",
    sites=Field("Whether some or all of its labels are written unlike the other sites'. No values.", "site"),
)
COUNT_GROUPS = declare(
    "count_groups",
    _SCHEMA,
    counts=Field(
        "Its rows by intersection of the sensitive columns.",
        bound=lambda _: 1,
        shape=lambda arguments, _: (math.prod(len(a["parts"]) + 1 for a in arguments["grouping"]["attributes"]),),
    ),
)
SUM_WEIGHTS = declare(
    "sum_weights",
    "Schema inference, under `data.weight`",
    sums=Field("The sum of its rows' weights, and the number of those rows.", shape=(7,)),
)
SKETCH_NUMBERS = declare(
    "sketch_numbers",
    "Repeating a run of format 1, in simulation",
    sketches=Field("Each site's numbers, thinned to about 1,000 a column, with its least and greatest.", "site"),
)
ADOPT_LABEL = declare("adopt_label", _SCHEMA)
ADOPT_GROUPS = declare("adopt_groups", _SCHEMA)

NAME_SITES = declare("name_sites", _SIMULATION, sites=Field("The names of its sites.", "site", bound=lambda _: 0))
ADOPT_SITES = declare("adopt_sites", _SIMULATION)
COUNT_UNITS = declare(
    "count_units",
    "Repeating a run of format 1 or 2, or under `data.unit_split: counts`",
    counts=Field("Its rows by 16 bits of a hash of `data.unit`, or of the image.", shape=(UNIT_BUCKETS,)),
)
SPLIT_ROWS = declare("split_rows", _SCHEMA)
COUNT_SITES = declare(
    "count_sites",
    _SIMULATION,
    trained=Field("Training rows by site, group and label.", bound=lambda _: 1),
    held=Field("How many rows it holds of each site.", "site"),
)
SHARE_OUT = declare("share_out", _SIMULATION)

COUNT_ROWS = declare(
    "count_rows",
    _SCHEMA,
    totals=Field("Its rows by split, group and label.", bound=lambda _: 1, shape=(3, "groups+1", "classes")),
)
COUNT_DEPTHS = declare(
    "count_depths",
    _SCHEMA,
    counts=Field("Its training images by their range of grey levels.", bound=lambda _: 2, shape=(depth.COUNTS,)),
)
SUM_FEATURES = declare(
    "sum_features",
    "Schema inference, under a frozen `model.backbone`",
    # Rounding lengthens a row by far less than a thousandth.
    total=Field(
        "The sum of its training images' features, each at length 1.",
        unit=UNIT,
        bound=lambda _: 1.001,
        shape=("features",),
    ),
)
ADOPT_SCHEMA = declare("adopt_schema", _SCHEMA)
REVIEW_ROWS = declare(
    "review_rows",
    "Once the schema is inferred",
    by_label=Field("For each input, its training rows by bin or category, and label.", shape=_by_input("classes")),
    by_group=Field("For each input, its training rows by bin or category, and group.", shape=_by_input("groups")),
    unreadable=Field("For each input, the cells that hold no number or date.", shape=("inputs",)),
    left_out=Field("The rows left out, by reason.", shape=(len(LEFT_OUT),)),
    unlike=Field(
        "The names of the columns in which it seems to use other units or codes than the other sites.", "site"
    ),
    sizes=Field("The number of its training rows.", "site"),
    counts=Field("Its own rows by split, group and label.", "shared"),
    digests=Field("The SHA-256 of its encoded rows.", "shared"),
    notes=Field(
        "Remarks on its files, which may quote a cell. A real site never sends them.", "shared", simulated=True
    ),
)

#: Enough to infer a label, groups, strata and weights, as an audit does: without differential privacy, and with it.
FOR_OUTCOMES = (
    DESCRIBE_CELLS,
    INSPECT_QUANTITIES,
    COUNT_HASHES,
    NAME_VALUES,
    COUNT_VALUES,
    PAIR_LABELS,
    FIND_OTHER_LABELS,
    COUNT_GROUPS,
    SUM_WEIGHTS,
)
FOR_PRIVATE_OUTCOMES = (DESCRIBE_CELLS, COUNT_HASHES, SPELL_VALUES, COUNT_VALUES, COUNT_GROUPS)
#: All that schema inference may request of a real site: without differential privacy, and with it.
_ALWAYS = (INTRODUCE, START_SURVEY, ADOPT_LABEL, ADOPT_GROUPS, SPLIT_ROWS, COUNT_ROWS, ADOPT_SCHEMA, COUNT_INTERVALS)
_IMAGES = (COUNT_DEPTHS, SUM_FEATURES)
AT_REAL_SITES = (*_ALWAYS, *FOR_OUTCOMES, INSPECT_COLUMNS, SUM_MOMENTS, COUNT_UNITS, *_IMAGES, REVIEW_ROWS)
UNDER_PRIVACY = (*_ALWAYS, *FOR_PRIVATE_OUTCOMES, *_IMAGES)
