"""A study made of runs that no sweep planned."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from afed_lightning.config import Config
from afed_lightning.config.layers import Layer
from afed_lightning.errors import InputError
from afed_lightning.reports.results import make_row, to_table, with_figures
from afed_lightning.reports.study import Recipe, Study
from afed_lightning.reports.summaries import gap_front, read_summary
from afed_lightning.reports.wording import counted, describe
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.runs.identity import PLACEMENT, flat_keys, gives_front


def study_of_runs(runs: list[RunFolder], within: float) -> Study:
    """Runs that differ only in their seed and trade-off setting become one front.

    They are ranked within the limit of the first run that has a whole front, or else `within`.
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
        for each in limits if summary in whole else [value]:
            rows.append(with_figures(make_row(label, config, each, {}, keys, str(run.path)), config, summary))

    table = to_table([row | {"run": Path(row["run"]).name} for row in rows])
    table["folder"] = [row["run"] for row in rows]
    results = table.drop_duplicates(["label", "value", "seed", "data", "partition", "fairness"])
    repeats = sorted(set(table["folder"]) - set(results["folder"]))
    notes = [f"{folder} is left out: another run has its settings and its seed." for folder in repeats]
    name = runs[0].path.resolve().name if len(runs) == 1 else counted(len(runs), "run")
    recipes = [Recipe.of(run.path.resolve().name, "fit", run.path / CONFIG) for run in runs]
    return Study(name, results, whole[0]["budget"]["limit"] if whole else within, notes, recipes)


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
