"""Results as short tables for the terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from afed_lightning.methods.base import registry

_FIGURES = ("accuracy", "balanced_accuracy", "auc", "dp_gap", "eo_gap", "eodds_gap", "dp_ratio")
_RATES = ("accuracy", "selection_rate", "true_positive_rate")
_MOST_GROUPS = 12
_WIDE_GAP = 0.05


def console() -> Console:
    """One that reads no markup, so that users' names stay text."""
    return Console(markup=False, emoji=False, highlight=False)


def show_summary(out: Console, summary: dict[str, Any]) -> None:
    show_evaluations(out, {split: summary[split] for split in ("validation", "test")})
    if "budget" in summary:
        out.print(summary["budget"]["message"])
    show_warnings(out, [*summary["warnings"], *_advice(summary)])


def _advice(summary: dict[str, Any]) -> list[str]:
    """No one default for a trade-off setting closes the gap on every table."""
    setting, gap = registry.settings_of(summary["method"]).trade_off, f"{summary['fairness']}_gap"
    interval = summary["validation"]["intervals"][gap]
    if not setting or "budget" in summary or not interval or interval[0] <= _WIDE_GAP:
        return []
    return [
        f"A {gap} of {summary['validation'][gap]:.3f} remains. Compare stronger settings with `afed sweep`, "
        "or name the gap with `--method.name budget --method.budget 0.02`."
    ]


def show_evaluations(out: Console, evaluations: dict[str, dict[str, Any]]) -> None:
    """Side by side. The intervals and the groups are those of the last one."""
    *_, last = evaluations.values()
    figures = _table("", *evaluations, "95% interval")
    figures.add_row("rows", *(f"{found['rows']:,}" for found in evaluations.values()))
    for name in _FIGURES:
        interval = " to ".join(_number(name, end) for end in last["intervals"][name] or [])
        figures.add_row(name, *(_number(name, found[name]) for found in evaluations.values()), interval)
    groups = _table("group", "rows", "accuracy", "selected", "positives selected")
    for row in last["by_group"][:_MOST_GROUPS]:
        groups.add_row(row["group"], f"{row['rows']:,}", *(_number(name, row[name]) for name in _RATES))
    if len(last["by_group"]) > _MOST_GROUPS:
        groups.add_row(f"and {len(last['by_group']) - _MOST_GROUPS} more")
    out.print("", figures, "", groups, "", sep="\n")
    for name, reason in last["undefined"].items() if last["rows"] else []:
        out.print(f"{name} is undefined: {reason}.")


def show_warnings(out: Console, warnings: list[str]) -> None:
    for warning in warnings:
        out.print(f"Note: {warning}", style="yellow", soft_wrap=True)


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def _number(name: str, value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.1%}" if name.endswith(("accuracy", "rate")) else f"{value:.3f}"
