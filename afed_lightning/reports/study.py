"""A study: results to compare, from a sweep or from runs that no sweep planned, with their notes."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer
from afed_lightning.errors import InputError
from afed_lightning.reports.comparison import Goal
from afed_lightning.reports.results import Trial, to_table
from afed_lightning.reports.summaries import Recipe, gap_front, limits_of, read_summary
from afed_lightning.reports.wording import counted, describe
from afed_lightning.runs.folder import RunFolder
from afed_lightning.runs.identity import PLACEMENT, flat_keys, gives_front


@dataclass
class Study:
    name: str
    #: As in results.csv, with `folder`: the run's path from here, or empty if only the table is at hand.
    results: pd.DataFrame
    goal: Goal = field(default_factory=Goal)
    notes: list[str] = field(default_factory=list)
    recipes: list[Recipe] = field(default_factory=list)


def combine(parts: Sequence[Study]) -> Study:
    """One study of all these, with the first one's goal."""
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
        parts[0].goal,
        [note for part in parts for note in part.notes],
        [recipe for part in parts for recipe in part.recipes],
    )


def study_of_runs(runs: list[RunFolder]) -> Study:
    """Runs that differ only in their seed and trade-off setting become one front.

    They are ranked within the limits of the first run that names any.
    """
    for run in runs:
        if not run.finished:
            raise InputError(f"{run.path} is not finished. To go on: afed fit --resume {shlex.quote(str(run.path))}")
    configs, summaries = [run.config() for run in runs], [read_summary(run.path) for run in runs]
    whole = [s for c, s in zip(configs, summaries, strict=True) if gives_front(flat_keys(c)) and gap_front(s)]
    limits = sorted({point["budget"] for summary in whole for point in gap_front(summary)})
    rows = []
    for run, config, summary, keys in zip(runs, configs, summaries, _differences(configs), strict=True):
        method = config.method
        label = f"{method.name}, {describe(keys)}" if keys else method.name
        value = getattr(method, method.trade_off) if method.trade_off and not gives_front(flat_keys(config)) else None
        values = limits if summary in whole else [value]
        rows += [Trial(label, config, each, keys).finished_row(str(run.path), summary) for each in values]

    table = to_table([row | {"run": Path(row["run"]).name} for row in rows])
    table["folder"] = [row["run"] for row in rows]
    results = table.drop_duplicates(["label", "value", "seed", "data", "partition", "fairness"])
    repeats = sorted(set(table["folder"]) - set(results["folder"]))
    notes = [f"{folder} is left out: another run has its settings and its seed." for folder in repeats]
    name = runs[0].path.resolve().name if len(runs) == 1 else counted(len(runs), "run")
    named = {limit["kind"]: limit["limit"] for limit in next(filter(None, map(limits_of, [*whole, *summaries])), [])}
    goal = Goal(
        named.get("gap", 1 if "ratio" in named else Goal.within), ratio=named.get("ratio"), named="gap" in named
    )
    return Study(name, results, goal, notes, [Recipe.of(run.path) for run in runs])


def _differences(configs: list[Config]) -> Iterator[Layer]:
    """For each run, the keys that set it apart from others of its method and data, but have no column."""
    layers = [flat_keys(config) for config in configs]
    task = ("method.name", "data.name", "data.path", "data.label", "data.sensitive")
    shown = ("seed", "partition.", "method.fairness", "train.stack", *PLACEMENT)
    for config, keys in zip(configs, layers, strict=True):
        peers = [other for other in layers if all(other[key] == keys[key] for key in task)]
        varied = [key for key in keys if any(other[key] != keys[key] for other in peers)]
        trade_off = f"method.{config.method.trade_off}"
        yield {key: keys[key] for key in varied if key != trade_off and not key.startswith(shown)}
