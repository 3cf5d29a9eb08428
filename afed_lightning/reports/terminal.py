"""The ranking and the answer, for the terminal."""

import shlex

from rich import box
from rich.console import Console
from rich.table import Table

from afed_lightning.reports.answer import answer, other_gaps, standings
from afed_lightning.reports.comparison import Panel, Point


def make_console(quiet: bool = False, stderr: bool = False) -> Console:
    """A console on which a user's text stays text."""
    console = Console(markup=False, emoji=False, highlight=False, quiet=quiet, stderr=stderr)
    if not console.is_terminal:
        console.width = 140
    return console


def print_ranking(console: Console, panels: list[Panel], within: float) -> None:
    for panel in panels:
        console.print(f"\n{panel.title or f'{panel.data}, {panel.partition}'}", style="bold")
        if len(panel.points) > 1:
            console.print(f"Ranked on validation rows, within a gap of {within:g}.", style="dim")
            console.print(_table(panel, within, wide=console.width >= 110))
        console.print(f"\n{' '.join(answer(panel, within))}", soft_wrap=True)
        if (best := panel.best(within)) and (command := predict_command(best, within)):
            console.print(f"Its best model: {best.best_run(within)['folder']}", soft_wrap=True)
            console.print(f"To use it: {command}", soft_wrap=True)


def _table(panel: Panel, within: float, wide: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    others = other_gaps(within) if wide else []
    figures = ["Test accuracy", f"Test {panel.fairness} gap", *(f"Within {gap:g}" for gap in others)]
    for heading in ("", "Method", "Setting", *figures, "Hypervolume", ""):
        table.add_column(heading, overflow="fold", no_wrap=heading in figures)
    for line in standings(panel, within):
        cells = [line.accuracy, line.gap, *line.others[: len(others)], line.hypervolume, line.remark]
        table.add_row(line.place, line.front.label, line.setting, *cells, style="" if line.place else "dim")
    return table


def predict_command(point: Point, within: float) -> str:
    """The command that applies the best of a setting's models; empty if its folder is not at hand."""
    run = point.best_run(within)
    budget = ["--budget", f"{point.value:g}"] if run["setting"] == "method.budget" else []
    words = ["afed", "predict", run["folder"], "INPUT", "--out", "predictions.csv", *budget]
    return shlex.join(words) if run["folder"] else ""
