"""Results as short tables for the terminal."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from afed_lightning.cli.options import Parser, parse_with_config
from afed_lightning.errors import InputError
from afed_lightning.metrics.rates import NO_GROUPS, NO_LABEL, NO_POSITIVE
from afed_lightning.runs.folder import CONFIG
from afed_lightning.runs.resolve import resolve
from afed_lightning.terminal import make_console

_FIGURES = ("accuracy", "balanced_accuracy", "auc", "dp_gap", "eo_gap", "eodds_gap", "dp_ratio")
_UNLABELLED = ("selection_rate", "dp_gap", "dp_ratio")
_RATES = {"accuracy": "accuracy", "selection_rate": "selected", "true_positive_rate": "positives selected"}
_NEVER_DEFINED = (NO_LABEL, NO_GROUPS, NO_POSITIVE)
_MOST_GROUPS = 12


def console() -> Console:
    return make_console()


def show_summary(out: Console, summary: dict[str, Any], argv: Sequence[str] = (), folder: Path | None = None) -> None:
    """`argv` is the words after `afed fit`. With them and the run's `folder`, advice comes as a whole command."""
    show_evaluations(out, {split: summary[split] for split in ("validation", "test")})
    if "budget" in summary and "limits" not in summary:
        out.print(summary["budget"]["message"])
    if "privacy" in summary:
        out.print(summary["privacy"]["message"], soft_wrap=True)
    show_warnings(out, summary["warnings"])
    if advice := summary.get("advice"):
        flags = [word for key, value in advice["keys"].items() for word in (f"--{key}", str(value))]
        command = ["afed", "fit", *_kept(argv, advice["keys"], folder), *flags] if folder else flags
        out.print(f"{advice['cause']} Try:\n  {shlex.join(command)}", soft_wrap=True)


def _kept(argv: Sequence[str], changed: dict[str, Any], folder: Path) -> list[str]:
    """The words of a run's command that still apply once these keys have changed."""
    stored, kept, keeping = ["--config", str(folder / CONFIG)], [], True
    for word in argv:
        if word.startswith("--"):
            key = word[2:].partition("=")[0]
            of_old_method = "method.name" in changed and key.startswith("method.") and key != "method.fairness"
            keeping = key not in (*changed, "out") and not of_old_method
        kept += [word] if keeping else []
    _, files, flags = parse_with_config(Parser("fit"), kept)
    try:
        return stored if not kept or resolve(*files, flags, changed).resume else kept
    except InputError:
        # A config file holds settings of the old method, and does not name it as the run's own config does.
        return stored


def show_evaluations(out: Console, evaluations: dict[str, dict[str, Any]]) -> None:
    """Side by side. The intervals, the groups and the verdicts are those of the last one."""
    *_, last = evaluations.values()
    undefined = last["undefined"] if last["rows"] else {}
    labelled = NO_LABEL not in undefined.values()
    figures = _table("", *evaluations, "95% interval")
    figures.add_row("rows", *(f"{found['rows']:,}" for found in evaluations.values()))
    for name in _FIGURES if labelled else _UNLABELLED:
        if undefined.get(name) not in _NEVER_DEFINED:
            figures.add_row(name, *_figure(name, list(evaluations.values())))
    gaps = {limit["figure"]: None for limit in last.get("limits", [])}
    for column in last.get("by_attribute", {}):
        own = [found["by_attribute"][column] for found in evaluations.values()]
        for name in {"dp_gap": None, "dp_ratio": None} | gaps:
            figures.add_row(f"{name} by {column}", *_figure(name, own))
    out.print("", figures, "", sep="\n")
    if last["by_group"]:
        out.print(_groups(_compared(last), labelled, "by_class" in last), "", sep="\n")
    if "by_class" in last:
        out.print(
            _classes(last["by_class"], labelled, {"dp_gap": None} | gaps if last["by_group"] else {}), "", sep="\n"
        )
    for name, reason in undefined.items():
        if reason not in _NEVER_DEFINED:
            out.print(f"{name} is undefined: {reason}.")
    for message in dict.fromkeys(limit["message"] for limit in last.get("limits", [])):
        out.print(message, soft_wrap=True)


def _figure(name: str, evaluations: list[dict[str, Any]]) -> list[str]:
    interval = " to ".join(_number(name, end) for end in evaluations[-1]["intervals"][name] or [])
    return [*(_number(name, found[name]) for found in evaluations), interval]


def _compared(found: dict[str, Any]) -> list[dict[str, Any]]:
    """The groups that the limits compare: each attribute's own, if they are separate."""
    columns = dict.fromkeys(limit["attribute"] for limit in found.get("limits", []) if limit["attribute"])
    rows = [
        row | {"group": f"{column} {row['group']}"}
        for column in columns
        for row in found["by_attribute"][column]["by_group"]
    ]
    return rows or found["by_group"]


def _groups(by_group: list[dict[str, Any]], labelled: bool, many_classes: bool) -> Table:
    shown = {
        "accuracy": labelled,
        "selection_rate": not many_classes,
        "true_positive_rate": labelled and not many_classes,
    }
    rates = {name: heading for name, heading in _RATES.items() if shown[name]}
    groups = _table("group", "rows", *rates.values())
    for row in by_group[:_MOST_GROUPS]:
        groups.add_row(row["group"], f"{row['rows']:,}", *(_number(name, row[name]) for name in rates))
    if len(by_group) > _MOST_GROUPS:
        groups.add_row(f"and {len(by_group) - _MOST_GROUPS} more")
    return groups


def _classes(by_class: list[dict[str, Any]], labelled: bool, gaps: Iterable[str]) -> Table:
    columns = {"selection_rate": "predicted"} | ({"true_positive_rate": "found"} if labelled else {})
    columns |= {gap: gap for gap in gaps}
    classes = _table("class", *["rows"] * labelled, *columns.values())
    for row in by_class[:_MOST_GROUPS]:
        rows = [f"{row['positives']:,}"] if labelled else []
        classes.add_row(str(row["class"]), *rows, *(_number(name, row[name]) for name in columns))
    if len(by_class) > _MOST_GROUPS:
        classes.add_row(f"and {len(by_class) - _MOST_GROUPS} more")
    return classes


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
