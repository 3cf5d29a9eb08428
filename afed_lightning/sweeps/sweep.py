"""A sweep from end to end: plan, train what is missing, and write the fronts and the report."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.console import Console

from afed_callbacks import Callback, latents, wandb_settings
from afed_callbacks.loggers import Loggers
from afed_callbacks.wandb_log import log_sweep
from afed_lightning.config.layers import Source
from afed_lightning.errors import InputError
from afed_lightning.jobs.fit import in_memory
from afed_lightning.learners.base import UserCode
from afed_lightning.reports.comparison import Goal, Panel, compare, front_table
from afed_lightning.reports.ranking import print_ranking
from afed_lightning.reports.report import write_report
from afed_lightning.reports.wording import slug
from afed_lightning.sweeps.design import read_design
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.former_defaults import former_defaults, keep_defaults
from afed_lightning.sweeps.inputs import Inputs
from afed_lightning.sweeps.plan import Plan, make_plan, privacy_spent, with_limited_baselines
from afed_lightning.sweeps.training import Training
from afed_lightning.terminal import make_console

if TYPE_CHECKING:
    from lightning.fabric.loggers import Logger
    from torch import nn
    from torchmetrics import Metric


@dataclass(frozen=True)
class SweepResult:
    """A finished sweep.

    Attributes:
        folder: Where its files are.
        results: results.csv, a row for each method, setting and seed. `folder` is the path of the row's run.
        fronts: fronts.csv, a row for each method and setting. `best` marks each method's choice, and `place` ranks it.
        failed: Why each failed run failed, by its folder.
    """

    folder: Path
    results: pd.DataFrame
    fronts: pd.DataFrame
    failed: dict[Path, str]
    _goal: Goal = field(default_factory=Goal, repr=False)

    def best(self, within: float | None = None, rank_by: str | None = None) -> pd.Series | None:
        """The row of the best model, chosen on validation rows, or None if no model is within the limits.

        Args:
            within: The largest gap allowed. By default it is the sweep's.
            rank_by: The metric to choose by. By default it is the sweep's.
        """
        panels = compare(self.results, self._goal.but(within, rank_by))
        if len(panels) > 1:
            raise InputError("This sweep has a grid, and each cell has its own best model. See `fronts`.")
        return panels[0].best.best_run if panels and panels[0].best else None


def sweep(
    *sources: Source,
    out: str | os.PathLike[str] | None = None,
    methods: Sequence[str] | Mapping[str, Any] | None = None,
    seeds: Sequence[int] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    tune: Mapping[str, Sequence[Any]] | None = None,
    within: float | None = None,
    rank_by: str | None = None,
    data: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None,
    extractor: "nn.Module | Mapping[str, nn.Module] | None" = None,
    model: "nn.Module | None" = None,
    client: type | None = None,
    metrics: "Mapping[str, Metric] | None" = None,
    loggers: "Logger | Sequence[Logger] | Callable[[Path], Any]" = (),
    callbacks: Sequence[Callback] = (),
    workers: int | None = None,
    progress: bool = True,
) -> SweepResult:
    """Train every method at each of its settings and seeds, and compare them.

    Called again with the same `out`, it trains only what is missing or changed, in keys, rows or the user's code. A
    run that fails is recorded, and the others go on.

    Args:
        sources: Sweep files, run configs, shipped names and dicts, weakest first. The next seven arguments win over
            the keys of their names.
        out: The sweep's folder.
        methods: Names, or a map from labels to trade-off values or to config keys.
        seeds: For one seed, all methods get the same sites and splits.
        grid: Lists of values by config key. The comparison is repeated for each combination.
        tune: Lists of values by config key, of which each method gets its best on validation rows, in equal trials.
        within: The gap within which methods are ranked. By default it is `method.budget`, or else 0.05.
        rank_by: The metric that ranks, such as `worst_site_accuracy` or one of `metrics`. By default it is accuracy.
        data: Rows to use in place of `data.path`: a DataFrame, or a dict of them by site.
        extractor: As for `fit`. Each run trains a copy.
        model: As for `fit`. Each run trains a copy.
        client: As for `fit`.
        metrics: As for `fit`. They reach the results and the fronts as `validation_NAME` and `test_NAME`.
        loggers: Lightning's loggers, of which each run gets a copy, or a function that makes them for a run's folder.
        callbacks: Called in every run. In a worker process they are copies.
        workers: Runs at once; 0 trains in this process. By default that is 0 with `callbacks`, and otherwise one a
            GPU, or else one a core.
        progress: Whether to print progress and the ranking.
    """
    given: dict[str, Any] = {"out": out, "methods": methods, "seeds": seeds, "grid": grid, "tune": tune}
    given |= {"within": within, "rank_by": rank_by}
    overrides = {key: value for key, value in given.items() if value is not None}
    if not callable(loggers):
        loggers = Loggers(loggers).loggers
    inputs = Inputs(data, UserCode(extractor, model, client, dict(metrics or {})), callbacks, loggers)
    plan, folder = prepare([*sources, overrides], inputs)
    return run_sweep(plan, folder, workers, make_console(quiet=not progress))


def prepare(sources: Sequence[Source], inputs: Inputs) -> tuple[Plan, SweepFolder]:
    """The plan and its folder. Nothing is written."""
    design = read_design(sources)
    if resume := design.shared.get("resume"):
        stored = SweepFolder(Path(resume).expanduser())
        if not stored.design.exists():
            raise InputError(f"There is no sweep to resume in {resume}.")
        if lacking := [name for name in stored.read().objects if name not in inputs.code.given]:
            raise InputError(f"The sweep in {resume} was given `{lacking[0]}=`: pass it again to `sweep`.")
        design = read_design([stored.design, {"out": resume}, *sources])
    [design.shared], data = in_memory([design.shared], inputs.data)
    inputs = replace(inputs, data=data)
    design.shared.pop("resume", None)
    out = design.shared.pop("out", None)
    files = [source for source in sources if isinstance(source, str | os.PathLike)]
    origin = files[-1] if files else design.shared.get("data.path") or design.shared.get("data.name", "table")
    name = design.options.name = design.options.name or (Path(out).resolve().name if out else Path(origin).stem)

    folder = SweepFolder(Path(out or Path("sweeps", slug(name) or "sweep")).expanduser())
    if kept := former_defaults(folder):
        keep_defaults(design, kept, folder.read().within)
    else:
        design.entries = list(with_limited_baselines(design))
    plan = make_plan(design, inputs)
    for run in plan.runs:
        wandb_settings.check_ready(run.config.wandb)
        latents.check_ready(run.config.latents)
    if any(run.config.privacy.epsilon for run in plan.runs):
        # Runs of earlier commands have spent their share, even if the results no longer list them.
        plan.notes += privacy_spent([run["keys"] for run in folder.runs_with(folder.assign(plan.runs)).values()])
    return plan, folder


def run_sweep(plan: Plan, folder: SweepFolder, workers: int | None, console: Console) -> SweepResult:
    """Train what the folder lacks of the plan, and write the results, the fronts and the report."""
    if workers is not None and workers < 0:
        raise InputError(f"workers must be at least 0, not {workers}.")
    with folder.locked():
        folders = folder.assign(plan.runs)
        folder.record(plan, folders)
        before = _content(folder.fronts) if folder.report.exists() and (folder.path / "wandb").exists() else None
        folder.report.unlink(missing_ok=True)
        training = Training(plan, folder, folders, console)
        training.run(workers)

        study = folder.study(training.results)
        panels = compare(study.results, study.goal)
        fronts = front_table(panels)
        training.write(folder.results, training.results, last=True)
        training.write(folder.fronts, fronts, last=True)
        settings = replace(plan.runs[0].config.wandb, tags=[study.name])
        if panels and settings.mode != "disabled" and (before is None or before != _content(folder.fronts)):
            log_sweep(settings, folder.path, training.results, _chart_rows(panels))
        if panels:
            write_report(folder.report, study, panels)
    print_ranking(console, panels)
    return SweepResult(folder.path, study.results, fronts, training.failed, study.goal)


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None


def _chart_rows(panels: list[Panel]) -> pd.DataFrame:
    return pd.DataFrame(
        [
            (", ".join(filter(None, [point.label, panel.title])), point.setting, *point.test)
            for panel in panels
            for front in panel.fronts
            for point in front.chosen
        ],
        columns=["method", "setting", "gap", panels[0].goal.metric],
    )
