"""Gathering sweeps, results tables and single runs into one study."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer, to_dict, to_layer
from afed_lightning.errors import InputError
from afed_lightning.reports.results import make_row, read_results, to_table, with_figures
from afed_lightning.reports.wording import counted, describe
from afed_lightning.runs.folder import RunFolder
from afed_lightning.sweeps.design import SweepKeys
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.plan import PLACEMENT


@dataclass(frozen=True)
class Recipe:
    """A config file, and the command that repeats what it made."""

    name: str
    command: str
    config: str


@dataclass
class Study:
    name: str
    #: As in results.csv, with `folder`: the run's path from here, or empty if only the table is at hand.
    results: pd.DataFrame
    within: float = SweepKeys.within
    notes: list[str] = field(default_factory=list)
    recipes: list[Recipe] = field(default_factory=list)


def read_study(paths: Sequence[Path]) -> Study:
    """Each path is a sweep's folder, a results table or a run's folder."""
    parts, runs = [], []
    for path in {path.resolve(): path for path in paths}.values():
        if path.is_file():
            name = path.resolve().parent.name if path.stem == "results" else path.stem
            parts.append(Study(name, read_results(path).assign(folder="")))
        elif SweepFolder(path).manifest.exists():
            parts.append(_read_sweep(SweepFolder(path)))
        elif (path / "config.yaml").exists():
            runs.append(RunFolder(path))
        elif path.exists():
            raise InputError(f"{path} is neither a run's folder nor a sweep's. For all runs in it, give {path}/*.")
        else:
            raise InputError(f"There is no file or folder {path}.")
    parts += [_read_runs(runs)] if runs else []

    tables = [part.results for part in parts]
    # The same label on the same data, from two sources, would be averaged as if it were one method's seeds.
    lines = [
        set(zip(table["label"], table["data"], table["partition"], table["fairness"], strict=True)) for table in tables
    ]
    names = [part.name for part in parts]
    for index, table in enumerate(tables):
        shared = {line[0] for other in lines if other is not lines[index] for line in other & lines[index]}
        source = names[index] if names.count(names[index]) == 1 else f"{names[index]} {index + 1}"
        table.loc[table["label"].isin(shared), "label"] += f" [{source}]"
    return Study(
        ", ".join(dict.fromkeys(names)),
        pd.concat(tables, ignore_index=True),
        parts[0].within,
        [note for part in parts for note in part.notes],
        [recipe for part in parts for recipe in part.recipes],
    )


def _read_sweep(folder: SweepFolder) -> Study:
    manifest = folder.read()
    if not folder.results.exists():
        raise InputError(f"The sweep in {folder.path} has no results yet.")
    results = read_results(folder.results)
    runs = [folder.runs / Path(run).name for run in results["run"]]
    results["folder"] = [str(run) if RunFolder(run).finished else "" for run in runs]

    notes = list(manifest["notes"])
    for run in dict.fromkeys(run for run, status in zip(runs, results["status"], strict=True) if status == "failed"):
        log = folder.failure(run)
        cause = log.read_text(encoding="utf-8").partition("\n")[0] if log.exists() else "its log is gone."
        notes.append(f"{run.name} failed: {cause}")
    if waiting := results.loc[results["status"] == "waiting", "run"].nunique():
        notes.append(f"The sweep is not finished: {counted(waiting, 'run')} to go.")
    recipes = [_recipe(manifest["name"], "sweep", folder.design)] if folder.design.exists() else []
    return Study(manifest["name"], results, manifest["within"], notes, recipes)


def _read_runs(runs: list[RunFolder]) -> Study:
    """Runs that differ only in their seed and trade-off setting become one front."""
    for run in runs:
        if not run.finished:
            raise InputError(f"{run.path} is not finished. To go on: afed fit --resume {shlex.quote(str(run.path))}")
    configs, summaries = [run.config() for run in runs], [run.summary() for run in runs]
    budgeted = [summary for summary in summaries if summary.get("budget", {}).get("kind") == "gap"]
    budgets = sorted({point["budget"] for summary in budgeted for point in summary["front"]})
    rows = []
    for run, config, summary, own in zip(runs, configs, summaries, _differences(configs), strict=True):
        method = config.method
        label = f"{method.name}, {describe(own)}" if own else method.name
        value = getattr(method, method.trade_off) if method.trade_off and "budget" not in summary else None
        for each in budgets if summary in budgeted else [value]:
            rows.append(with_figures(make_row(label, config, each, {}, own, str(run.path)), config, summary))

    table = to_table([row | {"run": Path(row["run"]).name} for row in rows])
    table["folder"] = [row["run"] for row in rows]
    results = table.drop_duplicates(["label", "value", "seed", "data", "partition", "fairness"])
    repeats = sorted(set(table["folder"]) - set(results["folder"]))
    notes = [f"{folder} is left out: another run has its settings and its seed." for folder in repeats]
    within = budgeted[0]["budget"]["limit"] if budgeted else SweepKeys.within
    name = runs[0].path.resolve().name if len(runs) == 1 else counted(len(runs), "run")
    recipes = [_recipe(run.path.resolve().name, "fit", run.path / "config.yaml") for run in runs]
    return Study(name, results, within, notes, recipes)


def _differences(configs: list[Config]) -> Iterator[Layer]:
    """For each run, the keys that set it apart from others of its method and data, but have no column."""
    layers = [to_layer(to_dict(config)) for config in configs]
    task = ("method.name", "data.name", "data.path", "data.label", "data.sensitive")
    shown = ("seed", "partition.", "method.fairness", "train.stack", *PLACEMENT)
    for config, keys in zip(configs, layers, strict=True):
        fellows = [other for other in layers if all(other[key] == keys[key] for key in task)]
        varied = [key for key in keys if any(other[key] != keys[key] for other in fellows)]
        trade_off = f"method.{config.method.trade_off}"
        yield {key: keys[key] for key in varied if key != trade_off and not key.startswith(shown)}


def _recipe(name: str, command: str, config: Path) -> Recipe:
    words = ["afed", command, "--config", str(config), "--out", f"{config.parent}-again"]
    return Recipe(name, shlex.join(words), config.read_text(encoding="utf-8"))
