"""Training the runs that a sweep still lacks, with results.csv kept up to date."""

from functools import partial
from pathlib import Path
from typing import Any

from loky import cpu_count
from rich.console import Console

from afed_lightning.files import write_text
from afed_lightning.methods import registry
from afed_lightning.reports.results import make_row, to_table, with_figures, write_table
from afed_lightning.reports.summaries import read_summary
from afed_lightning.reports.wording import counted, decimal, percent
from afed_lightning.runs.folder import RunFolder
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.plan import Plan, PlannedRun
from afed_lightning.sweeps.pool import run_in_workers, visible_gpus
from afed_lightning.sweeps.progress import SweepProgress
from afed_lightning.sweeps.trainer import Task, Trainer

#: Each worker holds torch and the data, so more than these have to be asked for.
_MOST_WORKERS = 8


class Training:
    def __init__(self, plan: Plan, folder: SweepFolder, folders: dict[PlannedRun, Path], console: Console) -> None:
        #: Why each failed run failed, by its folder.
        self.failed: dict[Path, str] = {}
        self._plan, self._folder, self._folders, self._console = plan, folder, folders, console
        self._rows = [
            make_row(t.label, t.run.config, t.value, t.cell, t.entry_keys, f"runs/{folders[t.run].name}")
            for t in plan.trials
        ]
        self._waiting = {Task(run.keys, path): run for run, path in folders.items() if not RunFolder(path).finished}
        self._progress = SweepProgress(list(self._waiting.values()), console)

    def run(self, workers: int | None) -> None:
        """No `workers` means one a GPU, or else one a core; 0 is this process."""
        finished = self._folders.keys() - self._waiting.values()
        for run in finished:
            self._fill(run, read_summary(self._folders[run]))
        write_table(self._folder.results, to_table(self._rows))
        done = f", {len(finished)} of them already finished" if finished else ""
        for line in [*self._plan.notes, f"{counted(len(self._folders), 'run')} in {self._folder.path}{done}."]:
            self._console.print(line, soft_wrap=True)
        if not self._waiting:
            return
        with self._progress:
            self._train(workers)
        for log in self._folder.logs.glob("worker-*.log"):
            if log.stat().st_size:
                self._console.print(f"A worker left messages in {log}.", style="yellow", soft_wrap=True)

    def advance(self, task: Task, rounds: int) -> None:
        self._progress.advance(self._waiting[task], rounds)

    def end(self, task: Task, failure: str | None) -> None:
        run, log = self._waiting[task], self._folder.failure(task.folder)
        # A run whose worker died after the summary was written is finished all the same.
        summary = read_summary(task.folder) if RunFolder(task.folder).finished else None
        if summary:
            log.unlink(missing_ok=True)
        else:
            write_text(log, f"{failure}\n")
            self.failed[task.folder] = str(failure).partition("\n")[0]
        self._fill(run, summary)
        write_table(self._folder.results, to_table(self._rows))
        self._progress.end(run, _outcome(summary) if summary else f"failed: {self.failed[task.folder]}", not summary)

    def _train(self, workers: int | None) -> None:
        configs, inputs = [run.config for run in self._waiting.values()], self._plan.inputs
        methods = registry.registered({config.method.name for config in configs})
        trainer = Trainer(methods, inputs.frame, inputs.extractor)
        if workers == 0:
            for task in self._waiting:
                self.end(task, trainer(task, partial(self.advance, task)))
            return
        gpus = visible_gpus() if any(config.fabric.accelerator != "cpu" for config in configs) else []
        workers = min(workers or len(gpus) or min(cpu_count(), _MOST_WORKERS), len(configs))
        devices = [gpus[index % len(gpus)] if gpus else None for index in range(workers)]
        run_in_workers(trainer, list(self._waiting), devices, self._folder.logs, self)

    def _fill(self, run: PlannedRun, summary: dict[str, Any] | None) -> None:
        for index, (trial, row) in enumerate(zip(self._plan.trials, self._rows, strict=True)):
            if trial.run is run:
                self._rows[index] = with_figures(row, run.config, summary) if summary else row | {"status": "failed"}


def _outcome(summary: dict[str, Any]) -> str:
    test = summary["test"] or {}
    gap = f" at gap {decimal(test.get(summary['fairness'] + '_gap'))}" if summary["groups"] else ""
    return percent(test.get("accuracy")) + gap + (", collapsed" if summary["collapsed"] else "")
