"""Results as short tables for the terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from afed_lightning.methods.base import registry
from afed_lightning.metrics.figures import NO_LABEL
from afed_lightning.terminal import make_console

_FIGURES = ("accuracy", "balanced_accuracy", "auc", "dp_gap", "eo_gap", "eodds_gap", "dp_ratio")
_UNLABELLED = ("selection_rate", "dp_gap", "dp_ratio")
_RATES = {"accuracy": "accuracy", "selection_rate": "selected", "true_positive_rate": "positives selected"}
_MOST_GROUPS = 12
_WIDE_GAP = 0.05


def console() -> Console:
    return make_console()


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
    """Side by side. The intervals, the groups and the verdicts are those of the last one."""
    *_, last = evaluations.values()
    undefined = last["undefined"] if last["rows"] else {}
    labelled = NO_LABEL not in undefined.values()
    figures = _table("", *evaluations, "95% interval")
    figures.add_row("rows", *(f"{found['rows']:,}" for found in evaluations.values()))
    for name in _FIGURES if labelled else _UNLABELLED:
        figures.add_row(name, *_figure(name, list(evaluations.values())))
    gaps = {limit["figure"]: None for limit in last.get("limits", [])}
    for column in last.get("by_attribute", {}):
        own = [found["by_attribute"][column] for found in evaluations.values()]
        for name in {"dp_gap": None, "dp_ratio": None} | gaps:
            figures.add_row(f"{name} by {column}", *_figure(name, own))
    out.print("", figures, "", _groups(last["by_group"], labelled), "", sep="\n")
    for name, reason in undefined.items():
        if reason != NO_LABEL:
            out.print(f"{name} is undefined: {reason}.")
    for message in dict.fromkeys(limit["message"] for limit in last.get("limits", [])):
        out.print(message, soft_wrap=True)


def _figure(name: str, evaluations: list[dict[str, Any]]) -> list[str]:
    interval = " to ".join(_number(name, end) for end in evaluations[-1]["intervals"][name] or [])
    return [*(_number(name, found[name]) for found in evaluations), interval]


def _groups(by_group: list[dict[str, Any]], labelled: bool) -> Table:
    rates = _RATES if labelled else {"selection_rate": _RATES["selection_rate"]}
    groups = _table("group", "rows", *rates.values())
    for row in by_group[:_MOST_GROUPS]:
        groups.add_row(row["group"], f"{row['rows']:,}", *(_number(name, row[name]) for name in rates))
    if len(by_group) > _MOST_GROUPS:
        groups.add_row(f"and {len(by_group) - _MOST_GROUPS} more")
    return groups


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
