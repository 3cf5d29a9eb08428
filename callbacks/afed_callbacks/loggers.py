"""Feeding Lightning's loggers. This module does not import Lightning: the caller who made the loggers has."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from afed_callbacks.callback import Callback
from afed_lightning.config.layers import to_dict, to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.folder import RunFolder

if TYPE_CHECKING:
    from lightning.fabric.loggers import Logger

    from afed_lightning.federation.loop import Run


class Loggers(Callback):
    """Logs a run's config, each round's record, and its final metrics, and then finalizes the loggers.

    The step is the round. A resumed run logs its earlier rounds again, so that each log is whole. The final metrics
    are named `test_NAME` and `final_validation_NAME`, which keeps them out of the curves by round.

    Args:
        loggers: One or more loggers of `lightning.fabric` or `lightning.pytorch`, such as `CSVLogger`.
    """

    def __init__(self, loggers: "Logger | Iterable[Logger]") -> None:
        self.loggers = list(loggers) if isinstance(loggers, Iterable) and not isinstance(loggers, str) else [loggers]
        for logger in self.loggers:
            if isinstance(logger, type) or not hasattr(logger, "log_metrics"):
                raise InputError(f"loggers takes Lightning's loggers, such as CSVLogger('logs'), and not {logger!r}.")

    def on_run_start(self, run: "Run") -> None:
        for logger in self.loggers:
            # Fabric's CSVLogger takes no hyperparameters.
            with suppress(NotImplementedError):
                logger.log_hyperparams(to_layer(to_dict(run.config)))
        for record in run.history:
            self.on_round_end(run, record)

    def on_round_end(self, run: "Run", record: dict[str, Any]) -> None:
        for logger in self.loggers:
            logger.log_metrics(numbers_in(record), step=record["round"])

    def on_run_end(self, run: "Run", summary: dict[str, Any]) -> None:
        metrics = final_metrics(summary, "test") | final_metrics(summary, "validation", prefix="final_")
        for logger in self.loggers:
            logger.log_metrics(metrics, step=run.round)

    def on_run_exit(self, run: "Run") -> None:
        for logger in self.loggers:
            logger.finalize("success" if RunFolder(run.folder).finished else "failed")


def numbers_in(record: Mapping[str, Any]) -> dict[str, float]:
    """The entries that a logger can plot. An undefined metric is None, and is left out."""
    return {name: value for name, value in record.items() if isinstance(value, int | float)}


def final_metrics(summary: Mapping[str, Any], split: str, prefix: str = "") -> dict[str, float]:
    """Every number of one split's evaluation, the user's metrics included. `gap` is the one that the run closes."""
    evaluation = summary[split] or {}
    metrics = evaluation | evaluation.get("metrics", {}) | {"gap": evaluation.get(f"{summary['fairness']}_gap")}
    return {f"{prefix}{split}_{name}": value for name, value in numbers_in(metrics).items() if name != "collapsed"}
