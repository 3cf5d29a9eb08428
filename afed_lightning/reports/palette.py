"""How each method looks, on the page and in every figure.

The colours are Okabe and Ito's and Paul Tol's, made for colour-blind readers. Twelve are too many to tell
apart by colour alone, so each method has a shape as well.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from afed_lightning.reports.comparison import Front

#: Matplotlib's names for circle, square, diamond, four triangles and a plus.
_SHAPES = "osD^v<>P"
_DASHES: list[tuple[float, ...]] = [(), (4, 2), (1, 1.5), (6, 1.5, 1, 1.5)]
_METHODS = {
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
}
_PLUG_INS = ("#aa4499", "#117733", "#661100", "#cc6677")
#: For groups, which must not be mistaken for methods.
GROUPS = ("#4477aa", "#bb5566", "#ddaa33", "#228833", "#aa3377", "#33bbee", "#ee7733", "#225555")


@dataclass(frozen=True)
class Look:
    colour: str
    shape: str
    #: Lengths of dash and gap, in line widths; empty for a solid line.
    dash: tuple[float, ...]


def looks(fronts: Iterable[Front]) -> dict[str, Look]:
    """By label. Variants of one method keep its colour, and differ in shape and dash."""
    methods = {front.label: front.method for front in fronts}
    chosen = {}
    for label, method in methods.items():
        code = zlib.crc32(method.encode())
        colour, shape = _METHODS.get(method, (_PLUG_INS[code % len(_PLUG_INS)], _SHAPES[code % 7]))
        variants = sorted((other for other in methods if methods[other] == method), key=lambda name: name != method)
        turn = variants.index(label)
        shape = _SHAPES[(_SHAPES.index(shape) + turn) % len(_SHAPES)]
        chosen[label] = Look(colour, shape, _DASHES[turn % len(_DASHES)])
    return chosen
