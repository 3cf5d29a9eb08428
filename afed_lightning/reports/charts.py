"""What a chart shows and how each method looks in it, as plain data. A page draws it in SVG, `figures` in matplotlib.

The colours are Okabe and Ito's and Paul Tol's, made for colour-blind readers. There are too many methods to tell
apart by colour alone, so each has a shape as well.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from afed_lightning.metrics.fronts import Pair

Kind = Literal["trend", "front", "spread", "curve", "calibration", "points"]
State = Literal["chosen", "beaten", "collapsed", "line"]

#: Matplotlib's names for circle, square, diamond, four triangles and a plus.
_SHAPES = "osD^v<>P"
_DASHES: list[tuple[float, ...]] = [(), (4, 2), (1, 1.5), (6, 1.5, 1, 1.5)]
#: Each built-in method looks the same in every report.
_BUILT_IN = {
    "afed_gan": ("#d55e00", "o"),
    "afed_g": ("#e69f00", "s"),
    "budget": ("#0072b2", "D"),
    "fedavg": ("#222222", "P"),
    "fedreg": ("#009e73", "^"),
    "fairfed": ("#cc79a7", "v"),
    "fedfb": ("#882255", "<"),
    "fedgft": ("#56b4e9", ">"),
    "moon": ("#999933", "o"),
    "fedprox": ("#44aa99", "s"),
    "central": ("#332288", "^"),
    "local": ("#888888", "s"),
    "scorecard": ("#aa4499", "o"),
    "scaffold": ("#661100", "D"),
    "qffl": ("#117733", "v"),
}
_COLOURS = ["#ee3377", "#6655dd", *(colour for colour, _ in _BUILT_IN.values())]
#: For groups, which must not be mistaken for methods.
GROUPS = ("#4477aa", "#bb5566", "#ddaa33", "#228833", "#aa3377", "#33bbee", "#ee7733", "#225555")


@dataclass(frozen=True)
class Style:
    colour: str
    shape: str = "o"
    #: Lengths of dash and gap, in line widths; empty for a solid line.
    dash: tuple[float, ...] = ()


@dataclass(frozen=True)
class Axis:
    label: str
    percent: bool = False
    from_zero: bool = False
    #: Names for the positions 0, 1, 2…, if the axis is not one of numbers.
    names: list[str] = field(default_factory=list)
    #: Where to rule a line: the gap within which methods are ranked.
    limit: float | None = None


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    #: What hovering shows: a heading, and lines under it.
    tip: list[str]
    #: Chosen marks are filled and joined, beaten ones hollow, collapsed ones crosses. A line has no symbols.
    state: State = "chosen"
    x_bar: Pair | None = None
    y_bar: Pair | None = None


@dataclass(frozen=True)
class Series:
    label: str
    style: Style
    marks: list[Mark]


@dataclass(frozen=True)
class Chart:
    kind: Kind
    #: What it shows and for which panel, for its file's name.
    name: str
    #: Its panel in words; empty if there is only one.
    title: str
    x: Axis
    y: Axis
    series: list[Series]


def styles_of(methods: Mapping[str, str]) -> dict[str, Style]:
    """By label, from each label's method. Variants of one method keep its colour, and differ in shape and dash."""
    symbols, styles = _symbols(set(methods.values())), {}
    for label, method in methods.items():
        colour, shape = symbols[method]
        variants = sorted((other for other in methods if methods[other] == method), key=lambda name: name != method)
        turn = variants.index(label)
        shape = _SHAPES[(_SHAPES.index(shape) + turn) % len(_SHAPES)]
        styles[label] = Style(colour, shape, _DASHES[turn % len(_DASHES)])
    return styles


def _symbols(methods: set[str]) -> dict[str, tuple[str, str]]:
    """A user's method gets the colour furthest from all those beside it, and the shape that is least used."""
    symbols = {name: symbol for name, symbol in _BUILT_IN.items() if name in methods}
    for method in sorted(methods - symbols.keys()):
        colours, shapes = ([symbol[part] for symbol in symbols.values()] for part in (0, 1))
        room = [min((_distance(colour, used) for used in colours), default=0) for colour in _COLOURS]
        symbols[method] = _COLOURS[room.index(max(room))], min(_SHAPES, key=shapes.count)
    return symbols


def _distance(one: str, other: str) -> float:
    return math.dist(bytes.fromhex(one[1:]), bytes.fromhex(other[1:]))
