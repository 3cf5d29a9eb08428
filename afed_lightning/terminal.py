"""Printing to a terminal so that a user's text stays text: no markup is read, and no escape code is obeyed."""

import os
import re
from typing import Any

from rich.console import Console
from rich.text import Text

#: Control characters but the newline, and the marks that reverse the direction of what follows.
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPE_WIDTH = 140


def printable(text: str) -> str:
    r"""Text with each control character spelt out, as `\x1b`."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)

    def on_broken_pipe(self) -> None:
        """rich would exit, and `afed audit --out FILE | head` would then never write its file."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def make_console(**options: Any) -> Console:
    """A rich console that escapes every string, in tables too. A `Text` is printed as it is."""
    console = _PlainConsole(markup=False, emoji=False, highlight=False, **options)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console
