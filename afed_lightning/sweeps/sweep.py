"""A sweep from end to end: plan, train what is missing, and write the results, the fronts and the report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from afed_callbacks import latents, wandb_settings
from afed_callbacks.fronts import log_fronts
from afed_lightning.config.layers import Source
from afed_lightning.errors import InputError
from afed_lightning.files import write_text
from afed_lightning.reports.comparison import Panel, compare, front_table
from afed_lightning.reports.report import write_report
from afed_lightning.reports.results import Row, make_row, to_table, with_figures, write_table
from afed_lightning.reports.study import read_study
from afed_lightning.reports.terminal import make_console, print_ranking
from afed_lightning.reports.wording import counted, decimal, percent, slug
from afed_lightning.runs.folder import RunFolder
from afed_lightning.sweeps.design import read_design
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.plan import Job, Plan, make_plan
from afed_lightning.sweeps.pool import run_jobs
from afed_lightning.sweeps.progress import SweepProgress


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
    workers: int | None = None,
    progress: bool = True,
) -> SweepResult:
    """Train every method at each of its settings and seeds, and compare them.

    `sources` are sweep files, run configs, shipped names and dicts, weakest first. `out`, `methods`, `seeds`,
    `grid` and `within` override the keys of those names. `data` stands in for `data.path`. `workers` is one a
    GPU, or else one a core, by default; 0 trains in this process.

    Called again with the same `out`, it trains only what is missing or changed. A run that fails is recorded,
    and the others go on.
    """
    given = {"out": out, "methods": methods, "seeds": seeds, "grid": grid, "within": within}
    plan, folder = prepare([*sources, {key: value for key, value in given.items() if value is not None}], data)
    return carry_out(plan, folder, data, workers, make_console(quiet=not progress))


def prepare(sources: Sequence[Source], frame: pd.DataFrame | None = None) -> tuple[Plan, SweepFolder]:
    """The plan and its folder. Nothing is written."""
    design = read_design(sources)
    if resume := design.shared.get("resume"):
        if not SweepFolder(Path(resume)).design.exists():
            raise InputError(f"There is no sweep to resume in {resume}.")
        design = read_design([SweepFolder(Path(resume)).design, {"out": resume}, *sources])
    design.shared.pop("resume", None)
    out = design.shared.pop("out", None)
    files = [source for source in sources if isinstance(source, str | os.PathLike)]
    origin = files[-1] if files else design.shared.get("data.path") or design.shared.get("data.name", "table")
    design.own.name = design.own.name or (Path(out).resolve().name if out else Path(origin).stem)

    folder = SweepFolder(Path(out or Path("sweeps", slug(design.own.name) or "sweep")).expanduser())
    folder.read()
    plan = make_plan(design, frame)
    for job in plan.jobs:
        wandb_settings.check_ready(job.config.wandb)
        latents.check_ready(job.config.latents)
    return plan, folder


def carry_out(
    plan: Plan, folder: SweepFolder, frame: pd.DataFrame | None, workers: int | None, console: Console
) -> SweepResult:
    if workers is not None and workers < 0:
        raise InputError(f"workers must be at least 0, not {workers}.")
    with folder.locked():
        places = folder.place(plan.jobs)
        folder.record(plan, places)
        before = folder.results.read_bytes() if folder.report.exists() and folder.results.exists() else None
        folder.report.unlink(missing_ok=True)
        failed = _train(plan, folder, places, frame, workers, console)

        study = read_study([folder.path])
        panels = compare(study.results)
        fronts = front_table(panels)
        write_table(folder.fronts, fronts)
        settings = plan.jobs[0].config.wandb
        is_news = before != folder.results.read_bytes() or not (folder.path / "wandb").exists()
        if panels and settings.mode != "disabled" and is_news:
            settings = replace(settings, tags=[str(plan.design.own.name)])
            log_fronts(settings, folder.path, study.results.drop(columns="folder"), _chart_rows(panels))
        if panels:
            write_report(folder.report, study, panels)
    print_ranking(console, panels, study.within)
    return SweepResult(folder.path, study.results, fronts, failed)


def _train(
    plan: Plan,
    folder: SweepFolder,
    places: dict[Job, Path],
    frame: pd.DataFrame | None,
    workers: int | None,
    console: Console,
) -> dict[Path, str]:
    """Train the unfinished runs, keeping results.csv up to date. Returns the failures."""
    rows: list[Row] = [
        make_row(
            trial.label,
            trial.job.config,
            trial.value,
            trial.cell,
            trial.own,
            f"runs/{places[trial.job].name}",
        )
        for trial in plan.trials
    ]
    failed: dict[Path, str] = {}

    def fill(job: Job, summary: dict[str, Any] | None) -> None:
        for index, row in enumerate(rows):
            if plan.trials[index].job is job:
                rows[index] = with_figures(row, job.config, summary) if summary else row | {"status": "failed"}

    def listen(job: Job, message: int | str | None) -> None:
        run = places[job]
        if isinstance(message, int):
            return shown.advance(job, message)
        # A run whose worker died after the summary was written is finished all the same.
        summary = RunFolder(run).summary() if RunFolder(run).finished else None
        if summary:
            folder.failure(run).unlink(missing_ok=True)
        else:
            write_text(folder.failure(run), f"{message}\n")
            failed[run] = str(message).partition("\n")[0]
        fill(job, summary)
        write_table(folder.results, to_table(rows))
        return shown.end(job, _outcome(summary) if summary else f"failed: {failed[run]}", not summary)

    waiting = {job: run for job, run in places.items() if not RunFolder(run).finished}
    for job in places.keys() - waiting.keys():
        fill(job, RunFolder(places[job]).summary())
    write_table(folder.results, to_table(rows))

    done = f", {len(places) - len(waiting)} of them already finished" if len(waiting) < len(places) else ""
    for line in [*plan.notes, f"{counted(len(places), 'run')} in {folder.path}{done}."]:
        console.print(line, soft_wrap=True)
    if waiting:
        with SweepProgress(list(waiting), console) as shown:
            run_jobs(waiting, workers, frame, folder.logs, listen)
        for log in folder.logs.glob("worker-*.log"):
            if log.stat().st_size:
                console.print(f"A worker left messages in {log}.", style="yellow", soft_wrap=True)
    return failed


def _outcome(summary: dict[str, Any]) -> str:
    test = summary["test"] or {}
    figures = f"{percent(test.get('accuracy'))} at gap {decimal(test.get(summary['fairness'] + '_gap'))}"
    return figures + (", collapsed" if summary["collapsed"] else "")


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
