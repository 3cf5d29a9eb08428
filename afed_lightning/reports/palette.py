"""How each method is drawn, on a page and in every figure.

The colours are Okabe and Ito's and Paul Tol's, made for colour-blind readers. Twelve are too many to tell
apart by colour alone, so each method has a shape as well.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from afed_lightning.methods import registry

#: Matplotlib's names for circle, square, diamond, four triangles and a plus.
_SHAPES = "osD^v<>P"
_DASHES: list[tuple[float, ...]] = [(), (4, 2), (1, 1.5), (6, 1.5, 1, 1.5)]
#: In the order of the built-in methods, so that each looks the same in every report.
_BUILT_IN = [
    ("#d55e00", "o"),
    ("#e69f00", "s"),
    ("#0072b2", "D"),
    ("#222222", "P"),
    ("#009e73", "^"),
    ("#cc79a7", "v"),
    ("#882255", "<"),
    ("#56b4e9", ">"),
    ("#999933", "o"),
    ("#44aa99", "s"),
    ("#332288", "^"),
    ("#888888", "s"),
]
_COLOURS = ["#aa4499", "#117733", "#661100", "#ee3377", "#6655dd", *(colour for colour, _ in _BUILT_IN)]
#: For groups, which must not be mistaken for methods.
GROUPS = ("#4477aa", "#bb5566", "#ddaa33", "#228833", "#aa3377", "#33bbee", "#ee7733", "#225555")


@dataclass(frozen=True)
class Style:
    colour: str
    shape: str = "o"
    #: Lengths of dash and gap, in line widths; empty for a solid line.
    dash: tuple[float, ...] = ()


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
    symbols = {name: symbol for name, symbol in zip(registry.built_in(), _BUILT_IN, strict=False) if name in methods}
    for method in sorted(methods - symbols.keys()):
        colours, shapes = ([symbol[part] for symbol in symbols.values()] for part in (0, 1))
        room = [min((_distance(colour, used) for used in colours), default=0) for colour in _COLOURS]
        symbols[method] = _COLOURS[room.index(max(room))], min(_SHAPES, key=shapes.count)
    return symbols


def _distance(one: str, other: str) -> float:
    return math.dist(bytes.fromhex(one[1:]), bytes.fromhex(other[1:]))
