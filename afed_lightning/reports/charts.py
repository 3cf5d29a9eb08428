"""What a chart shows, as plain data. A page draws it in SVG, and `figures` with matplotlib."""

from dataclasses import dataclass, field
from typing import Literal

from afed_lightning.metrics.fronts import Pair
from afed_lightning.reports.palette import Style

Kind = Literal["trend", "front", "spread", "curve", "calibration"]
State = Literal["chosen", "beaten", "collapsed", "line"]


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
