"""A table for a paper: a row for each method and setting, and the ranking metric and gap under each panel."""

import csv
import io
import re
from dataclasses import dataclass

from afed_lightning.files import spreadsheet_text
from afed_lightning.reports.comparison import Panel, Point
from afed_lightning.reports.ranking import limits_in_words
from afed_lightning.reports.wording import GAPS, MISSING, decimal, defined, heading, in_words, is_share

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # After a row's end, LaTeX would read either as an argument of `\\`.
    **{sign: f"{{{sign}}}" for sign in "[*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"\textpm{}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "–": "--",
    **{
        letter: f"$\\{name}$"
        for letter, name in zip("αβελμ", ("alpha", "beta", "varepsilon", "lambda", "mu"), strict=True)
    },
}


@dataclass(frozen=True)
class Cell:
    text: str
    best: bool = False


@dataclass(frozen=True)
class Table:
    #: Each panel's heading, which stands over its columns: the metric, and if there are groups, the gap.
    panels: list[str]
    #: Those of the two columns that name a row, and then of each panel's.
    headings: list[str]
    rows: list[list[Cell]]
    note: str

    @property
    def width(self) -> int:
        """The columns of each panel."""
        return (len(self.headings) - 2) // len(self.panels)


def make_table(panels: list[Panel]) -> Table:
    """The panels side by side, with the metric that ranks them."""
    goal = panels[0].goal
    columns = [_cells(panel) for panel in panels]
    names = list(dict.fromkeys(name for column in columns for name in column))
    width = 2 if any(panel.grouped for panel in panels) else 1
    labels = [label for label, _ in names]
    rows = [
        [*map(Cell, name), *(cell for column in columns for cell in column.get(name, [Cell(MISSING)] * 2)[:width])]
        for name in sorted(names, key=lambda name: labels.index(name[0]))
    ]
    metric = f"{heading(goal.metric)} (%)" if is_share(goal.metric) else heading(goal.metric)
    metrics = [name for panel in panels for name in (metric, GAPS[panel.fairness].capitalize())[:width]]
    limit = f" {limits_in_words(goal)}" if width == 2 else ""
    note = (
        "Test rows, as the mean ± standard deviation over seeds. The best of each column is in bold, references and "
        f"collapsed models (†) aside. ‡ marks the choice{limit}, made on validation rows."
    )
    return Table([panel.heading for panel in panels], ["Method", "Setting", *metrics], rows, note)


def to_markdown(table: Table) -> str:
    def shown(cell: Cell) -> str:
        text = re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", _one_line(cell.text))
        return f"**{text}**" if cell.best else text

    head, *body = ("| " + " | ".join(map(shown, row)) + " |" for row in [_flat_headings(table), *table.rows])
    return "\n".join([head, "|---|---|" + "---:|" * table.width * len(table.panels), *body, "", table.note, ""])


def to_csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_text(cell.text) + (" (best)" if cell.best else "") for cell in row]
        for row in [_flat_headings(table), *table.rows]
    )
    return text.getvalue()


def to_latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return _one_line(text).translate(str.maketrans(_LATEX))

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    spans = [rf"\multicolumn{{{table.width}}}{{c}}{{{escaped(title)}}}" for title in table.panels]
    lines = [
        r"% Needs \usepackage{booktabs}. For the caption:",
        f"% {escaped(table.note)}",
        rf"\begin{{tabular}}{{ll{'r' * table.width * len(table.panels)}}}",
        r"\toprule",
        *([line(["", "", *spans])] if any(table.panels) else []),
        line([escaped(title) for title in table.headings]),
        r"\midrule",
        *(line([rf"\textbf{{{escaped(c.text)}}}" if c.best else escaped(c.text) for c in row]) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


WRITERS = {".tex": to_latex, ".md": to_markdown, ".csv": to_csv}


def _cells(panel: Panel) -> dict[tuple[str, str], list[Cell]]:
    """By label and setting. Numbers that read the same are equally the best."""
    rivals = [point for point in panel.points if not point.collapsed and not point.settings.reference]
    best_value = (max if panel.goal.sign > 0 else min)((p.test[1] for p in rivals if defined(p.test[1])), default=None)
    best_gap = min((point.test[0] for point in rivals if defined(point.test[0])), default=None)
    chosen, metric = panel.best, panel.goal.metric

    def cell(point: Point, column: str, best: float | None, mark: str = "") -> Cell:
        show = _points if is_share(column.removeprefix("test_")) else decimal
        mean, deviation = show(point.mean(column)), point.deviation(column)
        text = f"{mean} ± {show(deviation)}" if defined(deviation) else mean
        return Cell(text + mark, point in rivals and best is not None and mean == show(best))

    return {
        (point.label, in_words(point.keys)): [
            cell(point, f"test_{metric}", best_value, " †" if point.collapsed else " ‡" if point is chosen else ""),
            cell(point, "test_gap", best_gap),
        ]
        for point in panel.points
    }


def _points(share: float) -> str:
    return f"{100 * share:.1f}" if defined(share) else MISSING


def _flat_headings(table: Table) -> list[Cell]:
    above = ["", "", *(title for title in table.panels for _ in range(table.width))]
    return [Cell(": ".join(filter(None, pair))) for pair in zip(above, table.headings, strict=True)]


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
