"""Progress on standard error: a live bar on a terminal, and plain lines elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich import progress as bars
from rich.console import Console

from afed_callbacks.callback import Callback
from afed_lightning.config.methods import PostProcessingConfig
from afed_lightning.diagnostics import DROPPED_OUT
from afed_lightning.learners.additive.scorecard import share_for_rare
from afed_lightning.terminal import make_console

if TYPE_CHECKING:
    from afed_lightning.federation.loop import Run

_LINES = 10
#: With fewer positive rows than this share, a threshold of 0.5 may select next to nobody.
_RARE = 0.15


class Progress(Callback):
    """Shows each round's validation accuracy and gap, and the sites that are left out."""

    _bar: bars.Progress | None = None

    def on_run_start(self, run: "Run") -> None:
        config, profile = run.config, run.profile
        self._console = _console()
        self._left_out: dict[str, tuple[int, str]] = {}
        resumed = f", from round {run.round}" if run.round else ""
        rows, sites = int(profile.totals[0].sum()), len(profile.sites)
        self._console.print(f"Training {config.method.name} on {rows:,} rows at {sites:,} sites{resumed}.")
        self._pending = _pending(run)
        if self._console.is_terminal:
            self._bar = _bar(self._console)
            self._task = self._bar.add_task("round", total=config.train.rounds, completed=run.round, status="")
            self._bar.start()

    def on_client_dropped(self, run: "Run", site: str, reason: str) -> None:
        said, self._left_out[site] = self._left_out.get(site), (run.round, reason)
        if said != (run.round - 1, reason) and (reason != str(DROPPED_OUT) or len(run.dropped) <= _LINES):
            self._console.print(f"round {run.round + 1}: {site} {reason}, and is left out.")

    def on_round_end(self, run: "Run", record: dict[str, Any]) -> None:
        rounds, gap = run.config.train.rounds, f"{run.config.method.fairness}_gap"
        accuracy, value = record["validation_accuracy"], record[f"validation_{gap}"]
        status = "" if accuracy is None else f"validation accuracy {accuracy:.1%}"
        status += "" if value is None else f"  {gap} {value:.3f}"
        status += self._pending if status else ""
        if self._bar:
            total = run.round if run.algorithm.done else rounds
            self._bar.update(self._task, completed=run.round, total=total, status=status)
        elif run.config.method.learner == "additive" and run.config.privacy.epsilon is None:
            # Newton's method stops when it has converged, long before `train.rounds`.
            self._console.print(f"round {run.round}  {status}")
        elif run.round % max(rounds // _LINES, 1) == 0 or run.round == rounds:
            recent = [earlier["seconds"] for earlier in run.history[-10:]]
            left = timedelta(seconds=round(sum(recent) / len(recent) * (rounds - run.round)))
            self._console.print(f"round {run.round}/{rounds}  {status}  {left} left")

    def on_run_exit(self, run: "Run") -> None:
        if self._bar:
            self._bar.stop()


@contextmanager
def counter() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `report(what, done, total)`, for long work outside the rounds such as decoding images."""
    console = _console()
    tasks: dict[str, bars.TaskID] = {}
    lines: set[tuple[str, int]] = set()
    bar = _bar(console)

    def report(what: str, done: int, total: int) -> None:
        if console.is_terminal:
            if what not in tasks:
                tasks[what] = bar.add_task(what, status="")
                bar.start()
            bar.update(tasks[what], completed=done, total=total)
        elif (line := (what, done * _LINES // max(total, 1))) not in lines:
            lines.add(line)
            console.print(f"{what} {done:,}/{total:,}")

    try:
        yield report
    finally:
        if tasks:
            bar.stop()


def _pending(run: "Run") -> str:
    """What the rounds' metrics do not yet reflect. Without it, a model that selects nobody looks collapsed."""
    config, by_label = run.config, run.profile.totals[0].sum(0)
    limits = config.method.limits() if isinstance(config.method, PostProcessingConfig) else {}
    rate = float(by_label[1] / max(by_label.sum(), 1))
    rare = config.method.learner == "additive" and rate < _RARE and share_for_rare(config, 0, rate)[0]
    steps = ["the share"] if config.decision.share else ["the threshold for a rare outcome"] if rare else []
    steps += [] if limits in ({}, {"gap": 1}) else ["the limit"]
    return f" ({' and '.join(steps)} {'are' if steps[1:] else 'is'} applied after the last round)" if steps else ""


def _console() -> Console:
    return make_console(stderr=True, soft_wrap=True)


def _bar(console: Console) -> bars.Progress:
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.MofNCompleteColumn(),
        bars.BarColumn(20),
        bars.TextColumn("{task.fields[status]}", markup=False),
        bars.TimeRemainingColumn(),
        console=console,
        refresh_per_second=4,
    )
