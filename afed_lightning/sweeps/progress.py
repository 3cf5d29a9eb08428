"""A sweep's progress: a line for each run that ends, under a live bar where there is a terminal."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

from afed_lightning.sweeps.plan import PlannedRun
from afed_lightning.terminal import printable


class SweepProgress:
    def __init__(self, runs: list[PlannedRun], console: Console) -> None:
        self._console = console
        self._rounds = dict.fromkeys(runs, 0)
        self._total = sum(run.config.train.rounds for run in runs)
        self._ended = 0
        # Time left goes by the rounds seen, which leaves out the start of the workers and resumed rounds.
        self._seen = 0
        self._since: float | None = None
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting the workers", total=self._total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._bar.stop()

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
        self._bar.update(self._task, completed=sum(self._rounds.values()), description=description)

    def _time_left(self) -> str:
        if self._since is None or self._seen < 2:
            return ""
        pace = (time.monotonic() - self._since) / (self._seen - 1)
        return f" (about {timedelta(seconds=round(pace * (self._total - sum(self._rounds.values()))))} left)"
