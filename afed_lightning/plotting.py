"""Drawing users' names with matplotlib. This import is light."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger(__name__)


@contextmanager
def drawing(names: Iterable[str], *styles: Any) -> Iterator[None]:
    """Make and save figures inside this block. `names` is the user's text in them, and `styles` are matplotlib's.

    A `$` starts no formula. Letters that the usual font lacks come from an installed one, or else get one note.
    """
    import matplotlib.style

    families, lacking = _fonts_for({letter for name in names for letter in name if letter.isprintable()})
    if lacking:
        logger.warning(
            "Note: no installed font has %s, so the figure shows boxes there. Install one that does, such as Noto, "
            "and empty matplotlib's cache folder, %s.",
            " ".join(sorted(lacking)[:5]),
            matplotlib.get_cachedir(),
        )
    plain = {"text.parse_math": False, "text.usetex": False, "font.family": families}
    with matplotlib.style.context([*styles, plain]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        yield


def _fonts_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """Font families to fall back through, and the letters that none of them has."""
    from matplotlib import font_manager, rcParams

    def lacking_in(path: str) -> set[str]:
        font = font_manager.get_font(path)
        return {letter for letter in letters if not font.get_char_index(ord(letter))}

    families = list(rcParams["font.family"])
    letters = lacking_in(font_manager.findfont(font_manager.FontProperties()))
    for font in font_manager.fontManager.ttflist:
        # Matplotlib's own "Last Resort" has a box for every letter.
        upright = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
        if letters and upright and (rest := lacking_in(font.fname)) != letters:
            families, letters = [*families, font.name], rest
    return families, letters
