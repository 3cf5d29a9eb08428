"""A sweep from end to end: plan, train what is missing, and write the fronts and the report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.console import Console

from afed_callbacks import latents, wandb_settings
from afed_callbacks.wandb_log import log_sweep
from afed_lightning.config.layers import Source
from afed_lightning.errors import InputError
from afed_lightning.reports.comparison import Panel, compare, front_table
from afed_lightning.reports.report import write_report
from afed_lightning.reports.results import write_table
from afed_lightning.reports.terminal import print_ranking
from afed_lightning.reports.wording import slug
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.format_1 import keep_defaults, kept_defaults
from afed_lightning.sweeps.inputs import Inputs
from afed_lightning.sweeps.plan import Plan, make_plan
from afed_lightning.sweeps.spending import privacy_spent
from afed_lightning.sweeps.study import read_study
from afed_lightning.sweeps.sweep_file import read_design
from afed_lightning.sweeps.training import Training
from afed_lightning.terminal import make_console

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class SweepResult:
    folder: Path
    #: results.csv: a row for each method, setting and seed. `folder` is the path of the row's run.
    results: pd.DataFrame
    #: fronts.csv: a row for each method and setting.
    fronts: pd.DataFrame
    #: Why each failed run failed, by its folder.
    failed: dict[Path, str]

    def best(self, within: float) -> pd.Series | None:
        """The row of the most accurate model within a gap, chosen on validation rows, if any is."""
        panels = compare(self.results)
        if len(panels) > 1:
            raise InputError("This sweep has a grid, and each cell has its own best model. See `fronts`.")
        point = panels[0].best(within) if panels else None
        return point.best_run(within) if point else None


def sweep(
    *sources: Source,
    out: str | os.PathLike[str] | None = None,
    methods: Sequence[str] | Mapping[str, Any] | None = None,
    seeds: Sequence[int] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    within: float | None = None,
    data: pd.DataFrame | None = None,
    extractor: "nn.Module | None" = None,
    workers: int | None = None,
    progress: bool = True,
) -> SweepResult:
    """Train every method at each of its settings and seeds, and compare them.

    `sources` are sweep files, run configs, shipped names and dicts, weakest first. `out`, `methods`, `seeds`,
    `grid` and `within` override the keys of those names. `data` stands in for `data.path`, and each run trains
    a copy of `extractor`. `workers` is one a GPU, or else one a core, by default; 0 trains in this process.

    Called again with the same `out`, it trains only what is missing or changed. A run that fails is recorded,
    and the others go on.
    """
    given = {"out": out, "methods": methods, "seeds": seeds, "grid": grid, "within": within}
    overrides = {key: value for key, value in given.items() if value is not None}
    plan, folder = prepare([*sources, overrides], Inputs(data, extractor))
    return run_sweep(plan, folder, workers, make_console(quiet=not progress))


def prepare(sources: Sequence[Source], inputs: Inputs) -> tuple[Plan, SweepFolder]:
    """The plan and its folder. Nothing is written."""
    design = read_design(sources)
    if resume := design.shared.get("resume"):
        stored = SweepFolder(Path(resume).expanduser())
        if not stored.design.exists():
            raise InputError(f"There is no sweep to resume in {resume}.")
        if stored.read().own_extractor and inputs.extractor is None:
            raise InputError(f"The sweep in {resume} trains an extractor of its own: pass it again to `sweep`.")
        design = read_design([stored.design, {"out": resume}, *sources])
    design.shared.pop("resume", None)
    out = design.shared.pop("out", None)
    files = [source for source in sources if isinstance(source, str | os.PathLike)]
    origin = files[-1] if files else design.shared.get("data.path") or design.shared.get("data.name", "table")
    name = design.options.name = design.options.name or (Path(out).resolve().name if out else Path(origin).stem)

    folder = SweepFolder(Path(out or Path("sweeps", slug(name) or "sweep")).expanduser())
    if kept := kept_defaults(folder):
        keep_defaults(design, kept)
    plan = make_plan(design, inputs)
    for run in plan.runs:
        wandb_settings.check_ready(run.config.wandb)
        latents.check_ready(run.config.latents)
    if any(run.config.privacy.epsilon for run in plan.runs):
        # Runs of earlier commands have spent their share, even if the results no longer list them.
        plan.notes += privacy_spent([run["keys"] for run in folder.runs_with(folder.assign(plan.runs)).values()])
    return plan, folder


def run_sweep(plan: Plan, folder: SweepFolder, workers: int | None, console: Console) -> SweepResult:
    if workers is not None and workers < 0:
        raise InputError(f"workers must be at least 0, not {workers}.")
    with folder.locked():
        folders = folder.assign(plan.runs)
        folder.record(plan, folders)
        before = folder.results.read_bytes() if folder.report.exists() and folder.results.exists() else None
        folder.report.unlink(missing_ok=True)
        training = Training(plan, folder, folders, console)
        training.run(workers)

        study = read_study([folder.path])
        panels = compare(study.results)
        fronts = front_table(panels)
        write_table(folder.fronts, fronts)
        settings = plan.runs[0].config.wandb
        changed = before != folder.results.read_bytes() or not (folder.path / "wandb").exists()
        if panels and settings.mode != "disabled" and changed:
            settings = replace(settings, tags=[str(plan.design.options.name)])
            log_sweep(settings, folder.path, study.results.drop(columns="folder"), _chart_rows(panels))
        if panels:
            write_report(folder.report, study, panels)
    print_ranking(console, panels, study.within)
    return SweepResult(folder.path, study.results, fronts, training.failed)


def _chart_rows(panels: list[Panel]) -> pd.DataFrame:
    return pd.DataFrame(
        [
            (", ".join(filter(None, [point.label, panel.title])), point.setting, *point.test)
            for panel in panels
            for front in panel.fronts
            for point in front.chosen
        ],
        columns=["method", "setting", "gap", "accuracy"],
    )
