"""Results as short tables for the terminal."""

import json
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from afed_lightning.cli.options import Parser, parse_with_config
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.config.scorecard import ScorecardConfig, changed_keys
from afed_lightning.errors import InputError
from afed_lightning.metrics.evaluation import is_rare
from afed_lightning.metrics.rates import DISPARITIES, NO_GROUPS, NO_LABEL, NO_POSITIVE, WITHOUT_LABEL
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.runs.resolve import resolve
from afed_lightning.terminal import make_console

_USUAL = ("accuracy", "balanced_accuracy", "auc")
_FOR_A_RARE_OUTCOME = ("precision", "recall", "auc", "selection_rate", "balanced_accuracy", "accuracy")
_HEADINGS = {"selection_rate": "selected", "true_positive_rate": "recall", "base_rate": "positive"}
_NEVER_DEFINED = (NO_LABEL, NO_GROUPS, NO_POSITIVE)
_MOST_GROUPS = 12
_SCORECARD = (
    "On a table, a scorecard is usually as accurate and far quicker. It meets a limit on the gap that you name, and "
    "its points can be read and defended."
)


def console() -> Console:
    return make_console()


def show_summary(out: Console, summary: dict[str, Any], argv: Sequence[str] = (), folder: Path | None = None) -> None:
    """`argv` is the words after `afed fit`. With them and the run's `folder`, advice comes as a whole command."""
    show_evaluations(out, {split: summary[split] for split in ("validation", "test")})
    if "budget" in summary and "limits" not in summary:
        out.print(summary["budget"]["message"])
    show_notes(out, summary)
    advices = [summary["advice"]] if summary.get("advice") else []
    named = any(advice["keys"].get("method.name") == "scorecard" for advice in advices)
    if folder and not named and len(summary["classes"]) == 2 and _names_no_method(argv):
        advices.append({"cause": _SCORECARD, "keys": {"method.name": "scorecard"}})
    for advice in advices:
        flags = [word for key, value in advice["keys"].items() for word in (f"--{key}", str(value))]
        command = ["afed", "fit", *_kept(argv, advice["keys"], folder), *flags] if folder else flags
        out.print(f"{advice['cause']} Try:\n  {shlex.join(command)}", soft_wrap=True)


def _names_no_method(argv: Sequence[str]) -> bool:
    """Whether a command trains on the user's own table, by the default method."""
    _, files, flags = parse_with_config(Parser("fit"), list(argv))
    keys = {key: value for file in files for key, value in to_layer(file).items()} | flags
    return not keys.keys() & {"method.name", "resume"} and keys.get("data.name", "table") == "table"


def _kept(argv: Sequence[str], changed: dict[str, Any], folder: Path) -> list[str]:
    """The words of a run's command that still apply once these keys have changed."""
    stored, kept, keeping = ["--config", str(folder / CONFIG)], [], True
    method = changed.get("method.name")
    of_any_method = ("method.fairness", "method.budget") if method == "scorecard" else ("method.fairness",)
    for word in argv:
        if word.startswith("--"):
            key = word[2:].partition("=")[0]
            of_old_method = method and key.startswith("method.") and key not in of_any_method
            of_networks = method == "scorecard" and not ScorecardConfig.takes(key)
            keeping = key not in (*changed, "out") and not of_old_method and not of_networks
        kept += [word] if keeping else []
    _, files, flags = parse_with_config(Parser("fit"), kept)
    with suppress(InputError):
        if kept and not resolve(*files, flags, changed).resume:
            return kept
    if method != "scorecard":
        # A config file holds settings of the old method, and does not name it as the run's own config does.
        return stored
    # A scorecard refuses a network's settings, which the run's own config lists. So only the data's are repeated.
    config, words = RunFolder(folder).config(), []
    for key, value in to_layer(to_dict(config)).items():
        if key in changed_keys(config) and key.startswith(("data.", "partition.", "privacy.", "serve.")):
            words += [f"--{key}", value if isinstance(value, str) else json.dumps(value)]
    return words


def show_evaluations(out: Console, evaluations: dict[str, dict[str, Any]]) -> None:
    """Side by side. The intervals, the groups and the verdicts are those of the last one."""
    *_, last = evaluations.values()
    undefined, names = last["undefined"] if last["rows"] else {}, _shown(last)
    labelled = NO_LABEL not in undefined.values()
    metrics = table("", *evaluations, "95% interval")
    for size in ("rows", "effective_rows"):
        if size in last:
            metrics.add_row(size, *(f"{evaluation[size]:,}" for evaluation in evaluations.values()))
    for name in names:
        metrics.add_row(name, *_side_by_side(name, list(evaluations.values())))
    gaps = {limit["figure"]: None for limit in last.get("limits", [])}
    for column in last.get("by_attribute", {}):
        of_column = [evaluation["by_attribute"][column] for evaluation in evaluations.values()]
        for name in {"dp_gap": None, "dp_ratio": None} | gaps:
            metrics.add_row(f"{name} by {column}", *_side_by_side(name, of_column))
    out.print("", metrics, "", sep="\n")
    if last["by_group"]:
        out.print(_groups(last), "", sep="\n")
    if "by_class" in last:
        compared = {"dp_gap": None} | gaps if last["by_group"] else {}
        out.print(_classes(last["by_class"], labelled, compared), "", sep="\n")
    if is_rare(last):
        constant = max(last["base_rate"], 1 - last["base_rate"])
        out.print(f"Accuracy says little here: one prediction for everyone would reach {constant:.1%}.")
    for name in names:
        if name in undefined:
            out.print(f"{name} is undefined: {undefined[name]}.")
    for message in dict.fromkeys(limit["message"] for limit in last.get("limits", [])):
        out.print(message, soft_wrap=True)


def show_comparison(out: Console, evaluation: dict[str, Any]) -> None:
    """The evaluation beside its `against`, and the rows on which they differ."""
    against, differences = evaluation["against"], evaluation["against"]["differences"]
    metrics = table("", "challenger", against["name"], "difference", "95% interval")
    for name in dict.fromkeys([*_shown(evaluation), "selection_rate"]):
        if differences.get(name) is not None:
            ends = " to ".join(number(name, end, "+") for end in differences["intervals"][name])
            values = (number(name, evaluation[name]), number(name, against[name]), number(name, differences[name], "+"))
            metrics.add_row(name, *values, ends)
    counts = ["rows", "swapped_in", "swapped_out"] if "swapped_in" in against["swaps"][0] else ["rows", "changed"]
    swaps = table("group", *(name.replace("_", " ") for name in counts))
    _add_rows(swaps, [[_group(row), *(f"{row[name]:,}" for name in counts)] for row in against["swaps"]])
    out.print("", metrics, "", swaps, "", sep="\n")


def show_notes(out: Console, result: dict[str, Any]) -> None:
    """What a summary or an evaluation says of its privacy, and its warnings."""
    if "privacy" in result:
        out.print(result["privacy"]["message"], soft_wrap=True)
    show_warnings(out, result["warnings"])


def show_warnings(out: Console, warnings: list[str]) -> None:
    for warning in warnings:
        out.print(f"Note: {warning}", style="yellow", soft_wrap=True)


def table(first: str, *others: str) -> Table:
    """With a first column of names, and others of numbers."""
    made = Table(first, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=len(others) > 5)
    for heading in others:
        made.add_column(heading, justify="right")
    return made


def number(name: str, value: float | None, sign: str = "") -> str:
    """The value of the metric `name`: a rate as a percentage, and anything else to three decimals."""
    if value is None:
        return "–"
    return format(value, f"{sign}.1%" if name.endswith(("accuracy", "rate", "precision", "recall")) else f"{sign}.3f")


def _shown(evaluation: dict[str, Any]) -> list[str]:
    """The metrics that say something of these rows, the most telling first."""
    undefined = evaluation["undefined"] if evaluation["rows"] else {}
    names = [*(_FOR_A_RARE_OUTCOME if is_rare(evaluation) else _USUAL), *DISPARITIES, "conditional_gap"]
    names = list(WITHOUT_LABEL) if NO_LABEL in undefined.values() else names
    return [name for name in names if name in evaluation and undefined.get(name) not in _NEVER_DEFINED]


def _side_by_side(name: str, evaluations: list[dict[str, Any]]) -> list[str]:
    interval = " to ".join(number(name, end) for end in evaluations[-1]["intervals"].get(name) or [])
    return [*(number(name, evaluation.get(name)) for evaluation in evaluations), interval]


def _groups(evaluation: dict[str, Any]) -> Table:
    """The groups that the limits compare: each attribute's own, if they are separate. Then the rows that have none."""
    columns = dict.fromkeys(limit["attribute"] for limit in evaluation.get("limits", []) if limit["attribute"])
    rows = [
        row | {"group": f"{column} {row['group']}"}
        for column in columns
        for row in evaluation["by_attribute"][column]["by_group"]
    ] or evaluation["by_group"]
    no_group = [evaluation["no_group"]] if "no_group" in evaluation else []
    names = ["precision" if is_rare(evaluation) else "accuracy", "selection_rate", "true_positive_rate"]
    names += ["base_rate", "mean_score"] if evaluation.get("mean_score") is not None else []
    names = [name for name in names if any(row.get(name) is not None for row in rows)]
    groups = table("group", "rows", *(_HEADINGS.get(name, name.replace("_", " ")) for name in names))
    for part in (rows, no_group):
        # A mean score is a probability, to be read against the share of positives beside it.
        _add_rows(groups, [[_group(r), f"{r['rows']:,}", *(number("rate", r.get(n)) for n in names)] for r in part])
    return groups


def _classes(by_class: list[dict[str, Any]], labelled: bool, gaps: Iterable[str]) -> Table:
    columns = {"selection_rate": "predicted"} | ({"true_positive_rate": "recall"} if labelled else {})
    columns |= {gap: gap for gap in gaps}
    classes, rows = table("class", *["rows"] * labelled, *columns.values()), []
    for row in by_class:
        size = [f"{row['positives']:,}"] if labelled else []
        rows.append([str(row["class"]), *size, *(number(name, row[name]) for name in columns)])
    _add_rows(classes, rows)
    return classes


def _group(row: dict[str, Any]) -> str:
    return "(no group)" if row["group"] is None else row["group"]


def _add_rows(to: Table, rows: list[list[str]]) -> None:
    for row in rows[:_MOST_GROUPS]:
        to.add_row(*row)
    if len(rows) > _MOST_GROUPS:
        to.add_row(f"and {len(rows) - _MOST_GROUPS} more")
