"""The ranking and the answer, for the terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from afed_lightning.reports.answer import answer, predict_command
from afed_lightning.reports.comparison import Panel
from afed_lightning.reports.ranking import other_gaps, standings
from afed_lightning.reports.summaries import read_summary, warnings_of


def print_ranking(console: Console, panels: list[Panel], within: float) -> None:
    for panel in panels:
        console.print("\n" + (panel.title or ", ".join(filter(None, [panel.data, panel.partition]))), style="bold")
        if len(panel.points) > 1:
            limit = f", within a gap of {within:g}" if panel.grouped else ""
            console.print(f"Ranked on validation rows{limit}.", style="dim")
            console.print(_table(panel, within, wide=console.width >= 110))
        console.print(f"\n{' '.join(answer(panel, within))}", soft_wrap=True)
        if (best := panel.best(within)) and (command := predict_command(best, within)):
            console.print(f"Its best model: {best.best_run(within)['folder']}", soft_wrap=True)
            console.print(f"To use it: {command}", soft_wrap=True)
        # No run of a sweep prints its own warnings, and most are about the data.
        if folder := panel.ranking(within)[0].nearest(within).best_run(within)["folder"]:
            for warning in warnings_of(read_summary(Path(folder))):
                console.print(f"Note: {warning}", style="yellow", soft_wrap=True)


def _table(panel: Panel, within: float, wide: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    others = other_gaps(within) if wide else []
    figures = ["Test accuracy", f"Test {panel.fairness} gap", *(f"Within {gap:g}" for gap in others), "Hypervolume"]
    figures = figures if panel.grouped else figures[:1]
    for heading in ("", "Method", "Setting", *figures, ""):
        table.add_column(heading, overflow="fold", no_wrap=heading in figures)
    for line in standings(panel, within):
        cells = [line.accuracy, line.gap, *line.others[: len(others)], line.hypervolume][: len(figures)]
        table.add_row(
            line.place, line.front.label, line.setting, *cells, line.remark, style="" if line.place else "dim"
        )
    return table
