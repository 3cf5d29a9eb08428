"""Training the runs that a sweep still lacks, with its progress shown and results.csv kept up to date."""

import logging
import math
import shlex
import shutil
import traceback
from contextlib import nullcontext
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
from rich.progress import Progress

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
from afed_lightning.reports.results import to_table, write_table
from afed_lightning.reports.summaries import read_summary
from afed_lightning.reports.wording import counted, decimal, percent
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.runs.identity import rows_identity
from afed_lightning.runs.resolve import resolve
from afed_lightning.sweeps.folder import SweepFolder
from afed_lightning.sweeps.inputs import Inputs
from afed_lightning.sweeps.plan import Plan, PlannedRun
from afed_lightning.sweeps.pool import OnRound, run_in_workers, visible_gpus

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
        self._rows = {trial: trial.row(f"runs/{folders[run].name}") for trial, run in plan.trials.items()}
        self._locked: set[Path] = set()
        self._waiting = {_Task(run.keys, path): run for run, path in folders.items() if not RunFolder(path).finished}
        self._rounds = dict.fromkeys(self._waiting, 0)
        self._ended = 0
        live = console.is_terminal
        self._bar = Progress(console=console, transient=True, disable=not live, speed_estimate_period=math.inf)
        self._task = self._bar.add_task("runs", total=sum(run.config.train.rounds for run in self._waiting.values()))

    @property
    def results(self) -> pd.DataFrame:
        return to_table(list(self._rows.values()))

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
        with self._bar:
            self._train(workers)
        for log in self._folder.logs.glob("worker-*.log"):
            if log.stat().st_size:
                self._console.print(f"A worker left messages in {log}.", style="yellow", soft_wrap=True)

    def _advance(self, task: _Task, rounds: int) -> None:
        self._rounds[task] = rounds
        description = f"{self._ended} of {len(self._waiting)} runs"
        self._bar.update(self._task, completed=sum(self._rounds.values()), description=description)

    def _end(self, task: _Task, failure: str | None) -> None:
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
        self._ended += 1
        self._advance(task, run.config.train.rounds)
        outcome = _outcome(summary) if summary else f"failed: {self.failed[task.folder]}"
        seconds = self._bar.tasks[0].time_remaining
        left = f" (about {timedelta(seconds=seconds)} left)" if seconds and not self._console.is_terminal else ""
        line = f"[{self._ended}/{len(self._waiting)}] {run.title}: {outcome}{left}"
        self._console.print(line, style="" if summary else "red", soft_wrap=True)

    def _train(self, workers: int | None) -> None:
        configs, inputs = [run.config for run in self._waiting.values()], self._plan.inputs
        methods = registry.registered({config.method.name for config in configs})
        trainer = _Trainer(methods, inputs)
        # A worker has a copy of each callback, so what one gathers there never comes back.
        if workers == 0 or (workers is None and inputs.callbacks):
            for task in self._waiting:
                self._end(task, trainer(task, partial(self._advance, task)))
            return
        gpus = visible_gpus() if any(config.fabric.accelerator != "cpu" for config in configs) else []
        workers = min(workers or len(gpus) or min(cpu_count(), _MOST_WORKERS), len(configs))
        devices = [gpus[index % len(gpus)] if gpus else None for index in range(workers)]
        run_in_workers(trainer, list(self._waiting), devices, self._folder.logs, self._advance, self._end)

    def _fill(self, run: PlannedRun, summary: dict[str, Any] | None) -> None:
        name = f"runs/{self._folders[run].name}"
        for trial, its_run in self._plan.trials.items():
            if its_run is run:
                self._rows[trial] = trial.finished_row(name, summary) if summary else trial.row(name, "failed")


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
            callbacks = [_Rounds(on_round), *self.inputs.callbacks]
            data, loggers = self._data(resolve(task.keys)), self._loggers(task.folder)
            fitting.fit(
                *sources, data=data, callbacks=callbacks, loggers=loggers, progress=False, **vars(self.inputs.code)
            )
        except Stopped:
            raise KeyboardInterrupt from None
        except (InputError, TrainingError) as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        return None

    def _loggers(self, folder: Path) -> list[Any]:
        """A run's loggers are fresh copies, so that each takes the next version."""
        given = self.inputs.loggers
        loggers = Loggers(given(folder) if callable(given) else map(copy, given)).loggers
        # A logger claims its version when `experiment` is first read, and two workers must not claim the same.
        with FileLock(folder.parent.parent / ".loggers.lock") if loggers else nullcontext():
            for fresh in loggers:
                getattr(fresh, "experiment", None)
        return loggers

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


def _outcome(summary: dict[str, Any]) -> str:
    test = summary["test"] or {}
    gap = f" at gap {decimal(test.get(summary['fairness'] + '_gap'))}" if summary["groups"] else ""
    return percent(test.get("accuracy")) + gap + (", collapsed" if summary["collapsed"] else "")
