"""Training the runs that a sweep still lacks, with its progress shown and results.csv kept up to date."""

import logging
import shlex
import shutil
import time
import traceback
from copy import copy
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from loky import cpu_count
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

from afed_callbacks import Callback
from afed_callbacks.loggers import Loggers
from afed_lightning.config import Config
from afed_lightning.config.layers import Layer
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.files import write_text
from afed_lightning.jobs import fit as fitting
from afed_lightning.methods import registry
from afed_lightning.reports.results import make_row, to_table, with_metrics, write_table
from afed_lightning.reports.summaries import read_summary
from afed_lightning.reports.wording import counted, decimal, percent
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.runs.identity import rows_identity
from afed_lightning.runs.resolve import resolve
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.inputs import Inputs
from afed_lightning.sweeps.plan import Plan, PlannedRun
from afed_lightning.sweeps.pool import OnRound, run_in_workers, visible_gpus
from afed_lightning.terminal import printable

logger = logging.getLogger(__name__)

#: Each worker holds torch and the data, so more than these have to be asked for.
_MOST_WORKERS = 8


@dataclass(frozen=True, eq=False)
class _Task:
    keys: Layer
    folder: Path


class Training:
    """Trains a plan's unfinished runs, each in its folder of `folders`."""

    def __init__(self, plan: Plan, folder: SweepFolder, folders: dict[PlannedRun, Path], console: Console) -> None:
        #: Why each failed run failed, by its folder.
        self.failed: dict[Path, str] = {}
        self._plan, self._folder, self._folders, self._console = plan, folder, folders, console
        self._rows = [
            make_row(
                t.label, t.run.config, t.value, f"runs/{folders[t.run].name}", keys=t.keys, cell=t.cell, tuned=t.tuned
            )
            for t in plan.trials
        ]
        self._locked: set[Path] = set()
        self._waiting = {_Task(run.keys, path): run for run, path in folders.items() if not RunFolder(path).finished}
        self._progress = _Progress(list(self._waiting.values()), console)

    @property
    def results(self) -> pd.DataFrame:
        return to_table(self._rows)

    def write(self, path: Path, table: pd.DataFrame, last: bool = False) -> None:
        """A table that another program has locked, as Excel does, costs a warning and is written later."""
        try:
            write_table(path, table)
        except OSError:
            folder = shlex.quote(str(self._folder.path))
            later = f"Close it, and then: afed sweep --resume {folder}" if last else "It will be written later."
            if last or path not in self._locked:
                logger.warning("Cannot write %s. Is it open in another program? %s", path, later)
            self._locked.add(path)

    def run(self, workers: int | None) -> None:
        """No `workers` means one a GPU, or else one a core; 0 is this process."""
        finished = self._folders.keys() - self._waiting.values()
        for run in finished:
            self._fill(run, read_summary(self._folders[run]))
        self.write(self._folder.results, self.results)
        done = f", {len(finished)} of them already finished" if finished else ""
        for line in [*self._plan.notes, f"{counted(len(self._folders), 'run')} in {self._folder.path}{done}."]:
            self._console.print(line, soft_wrap=True)
        if not self._waiting:
            return
        with self._progress.bar:
            self._train(workers)
        for log in self._folder.logs.glob("worker-*.log"):
            if log.stat().st_size:
                self._console.print(f"A worker left messages in {log}.", style="yellow", soft_wrap=True)

    def advance(self, task: _Task, rounds: int) -> None:
        self._progress.advance(self._waiting[task], rounds)

    def end(self, task: _Task, failure: str | None) -> None:
        run, log = self._waiting[task], self._folder.failure(task.folder)
        # A run whose worker died after the summary was written is finished all the same.
        summary = read_summary(task.folder) if RunFolder(task.folder).finished else None
        if summary:
            log.unlink(missing_ok=True)
        else:
            write_text(log, f"{failure}\n")
            self.failed[task.folder] = str(failure).partition("\n")[0]
        self._fill(run, summary)
        self.write(self._folder.results, self.results)
        self._progress.end(run, _outcome(summary) if summary else f"failed: {self.failed[task.folder]}", not summary)

    def _train(self, workers: int | None) -> None:
        configs, inputs = [run.config for run in self._waiting.values()], self._plan.inputs
        methods = registry.registered({config.method.name for config in configs})
        trainer = _Trainer(methods, inputs)
        # A worker has a copy of each callback, so what one gathers there never comes back.
        if workers == 0 or (workers is None and inputs.callbacks):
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
                self._rows[index] = with_metrics(row, run.config, summary) if summary else row | {"status": "failed"}


@dataclass
class _Trainer:
    """All that a worker needs besides its tasks. It travels by value, with whatever a script or notebook defined."""

    #: The methods that are not built in, by name.
    methods: dict[str, Any]
    inputs: Inputs
    _datasets: dict[str, Dataset] = field(default_factory=dict)

    def __call__(self, task: _Task, on_round: OnRound) -> str | None:
        """Start the run, or go on with it. Returns None, or why it failed: a line, and then any traceback."""
        for name, method in self.methods.items():
            registry.adopt(name, method)
        try:
            if (task.folder / CONFIG).exists():
                sources = [{"resume": task.folder}]
            else:
                shutil.rmtree(task.folder, ignore_errors=True)
                sources = [task.keys, {"out": task.folder}]
            callbacks = [_Rounds(on_round), *self.inputs.callbacks, *self._loggers(task.folder)]
            data = self._data(resolve(task.keys))
            fitting.fit(*sources, data=data, callbacks=callbacks, progress=False, **vars(self.inputs.code))
        except Stopped:
            raise KeyboardInterrupt from None
        except (InputError, TrainingError) as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        return None

    def _loggers(self, folder: Path) -> list[Loggers]:
        """A run's loggers are copies that have not started, so each takes the next version and logs apart."""
        given = self.inputs.loggers
        if not given:
            return []
        return [_OneStartAtATime(given(folder) if callable(given) else map(copy, Loggers(given).loggers))]

    def _data(self, config: Config) -> Any:
        # A private run infers its schema itself, with noise.
        if config.privacy.epsilon is not None:
            return self.inputs.data
        if (rows := f"{rows_identity(config)} {config.model.base}") not in self._datasets:
            self._datasets.clear()
            self._datasets[rows] = load_dataset(config, self.inputs.data)
        return self._datasets[rows]


@dataclass
class _Rounds(Callback):
    report: OnRound

    def on_round_end(self, run: Any, record: dict[str, float | None]) -> None:
        if self.report(len(run.history)):
            run.request_stop()


class _OneStartAtATime(Loggers):
    def on_run_start(self, run: Any) -> None:
        """Two workers' loggers that started together would find the same version free."""
        with FileLock(run.folder.parent.parent / ".loggers.lock"):
            super().on_run_start(run)
            for started in self.loggers:
                getattr(started, "experiment", None)


class _Progress:
    """A line for each run that ends, under a live bar where there is a terminal."""

    def __init__(self, runs: list[PlannedRun], console: Console) -> None:
        self._console = console
        self._rounds = dict.fromkeys(runs, 0)
        self._total = sum(run.config.train.rounds for run in runs)
        self._ended = 0
        # Time left goes by the rounds seen, which leaves out the start of the workers and resumed rounds.
        self._seen = 0
        self._since: float | None = None
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=2,
        )
        self._task = self.bar.add_task("starting the workers", total=self._total)

    def advance(self, run: PlannedRun, rounds: int) -> None:
        self._since = self._since or time.monotonic()
        self._seen += 1
        self._show(run, rounds)

    def end(self, run: PlannedRun, outcome: str, failed: bool) -> None:
        self._ended += 1
        self._show(run, run.config.train.rounds)
        left = "" if self._console.is_terminal or self._ended == len(self._rounds) else self._time_left()
        count = f"[{self._ended}/{len(self._rounds)}] "
        title, outcome = printable(run.title), printable(outcome)
        line = Text.assemble((count, "dim"), f"{title}: ", (outcome, "red" if failed else ""), (left, "dim"))
        self._console.print(line, soft_wrap=True)

    def _show(self, run: PlannedRun, rounds: int) -> None:
        self._rounds[run] = rounds
        description = f"{self._ended} of {len(self._rounds)} runs{self._time_left()}"
        self.bar.update(self._task, completed=sum(self._rounds.values()), description=description)

    def _time_left(self) -> str:
        if self._since is None or self._seen < 2:
            return ""
        pace = (time.monotonic() - self._since) / (self._seen - 1)
        return f" (about {timedelta(seconds=round(pace * (self._total - sum(self._rounds.values()))))} left)"


def _outcome(summary: dict[str, Any]) -> str:
    test = summary["test"] or {}
    gap = f" at gap {decimal(test.get(summary['fairness'] + '_gap'))}" if summary["groups"] else ""
    return percent(test.get("accuracy")) + gap + (", collapsed" if summary["collapsed"] else "")
