"""Users' names stay text in a terminal and in a picture."""

import io
import warnings

import pytest
from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure
from rich.table import Table

from afed_lightning.plotting import drawing
from afed_lightning.terminal import make_console


@pytest.mark.parametrize("code", ["\x1b[2J", "\x1b]0;title\x07", "\x9b31m", "\r", "\u202e"])
def test_a_console_spells_out_escape_codes_in_lines_and_tables(code):
    console, table = make_console(file=io.StringIO()), Table(f"head{code}")
    table.add_row(f"[bold]女{code}")
    console.print(f"line{code}", table)
    shown = console.file.getvalue()
    assert code[0] not in shown
    assert shown.count(repr(code)[1:-1]) == 3
    assert "[bold]女" in shown


@pytest.fixture
def bundled_fonts(monkeypatch):
    fonts = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)


def draw(name):
    with warnings.catch_warnings(action="error"), drawing([name]):
        figure = Figure(figsize=(1, 1))
        figure.text(0, 0, name)
        figure.savefig(io.BytesIO(), format="png")
        return rcParams["font.family"]


def test_letters_that_no_font_has_get_one_note_and_no_warning(bundled_fonts, caplog):
    draw("男 女 $\\nope$")
    (note,) = caplog.messages
    assert note.startswith("Note: no installed font has 女 男,")


def test_letters_that_the_usual_font_lacks_come_from_another(bundled_fonts, caplog):
    assert len(draw("é")) == 1
    assert len(draw("Ⓐ")) == 2
    assert not caplog.messages
