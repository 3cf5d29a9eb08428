"""`value_key` in reverse: for a category's key, an RE2 pattern that matches its spellings.

A model stores only keys, and ONNX has no operator that folds text as Python does.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

from afed_lightning.data.spelling import GAPS, value_key

_SPACE = r"[\s\pZ]"
_EDGE = r"[\s\pZ\p{Cf}]*"
#: Latin letters, punctuation and full-width forms.
_FOLDED = (range(0xA1, 0x250), range(0x2010, 0x2213), range(0xFF01, 0xFFA0))
#: RE2's fast matcher runs out of memory on much longer patterns.
_LONGEST = 8000


def patterns(keys: Iterable[str]) -> Iterator[str]:
    """One of them matches a whole cell when `value_key` gives one of these keys."""
    parts: dict[int, list[str]] = defaultdict(list)
    length = 0
    for spellings in map(_spellings, keys):
        length += len(spellings)
        parts[length // _LONGEST].append(spellings)
    return (rf"(?i){_EDGE}(?:{'|'.join(part)})\.?{_EDGE}" for part in parts.values())


def _spellings(key: str) -> str:
    if not key:
        return "|".join(map(_text, sorted(GAPS)))
    if not re.fullmatch(r"-?[0-9]+", key):
        return _text(key)
    digits = re.sub(r"(?<=\d)(?=(\d{3})+$)", "[, ]?", key.lstrip("-"))
    truths = [word for word in ("true", "false") if value_key(word) == key]
    return "|".join([rf"\+?{'-' * key.startswith('-')}0*{digits}(?:\.0+|,00?)?", *truths])


def _text(key: str) -> str:
    others, pieces = _folds()
    return "".join(
        f"{_SPACE}+" if piece == " " else _either(piece, unicodedata.normalize("NFD", piece), *others.get(piece, ()))
        for piece in pieces.findall(key)
    )


def _either(*texts: str) -> str:
    escaped = ["".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text) for text in dict.fromkeys(texts)]
    return f"(?:{'|'.join(escaped)})"


@cache
def _folds() -> tuple[dict[str, list[str]], re.Pattern[str]]:
    """The characters that fold to each piece of a key, as `ß` does to `ss`; and what cuts a key into such pieces."""
    others = defaultdict(list)
    for character in map(chr, chain(*_FOLDED)):
        piece = value_key(f"x{character}x")[1:-1]
        if piece.strip() and (len(piece) > 1 or piece != character.lower()):
            others[piece].append(character)
    longer = sorted((piece for piece in others if len(piece) > 1), key=len, reverse=True)
    return others, re.compile("|".join([*map(re.escape, longer), "."]), re.DOTALL)
