"""Logging a run, or a sweep's results, to Weights & Biases. The folder is the record, so no failure here ends a run.

`wandb` is imported only when a run starts, and nothing here imports torch or Lightning.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from afed_callbacks import wandb_settings
from afed_callbacks.callback import Callback
from afed_callbacks.latents import PLOTS
from afed_callbacks.loggers import final_metrics, numbers_in
from afed_lightning.config import WandbConfig
from afed_lightning.config.layers import to_dict
from afed_lightning.runs.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    import wandb

    from afed_lightning.federation.loop import Run

logger = logging.getLogger(__name__)

_RATES = ("rows", "accuracy", "selection_rate", "precision", "auc", "mean_score", "calibration_error")
_GROUP_COLUMNS = ("group", *_RATES, "true_positive_rate", "false_positive_rate")
_SITE_COLUMNS = ("site", *_RATES, "balanced_accuracy", "dp_gap", "eo_gap", "eodds_gap", "dp_ratio")


class WandbLog(Callback):
    """Logs the config, each column of the history by round, and the final metrics and tables.

    `validation_gap` and `test_gap` repeat the gap that `method.fairness` names, so one panel fits all.
    """

    _log: "wandb.Run | None" = None
    _failed = False
    #: The last round that W&B's server has from before a resume.
    _uploaded = 0

    def on_run_start(self, run: "Run") -> None:
        self._failed, method = False, run.config.method
        value = getattr(method, method.trade_off) if method.trade_off else None
        tags = [method.name] if value is None else [method.name, f"{method.trade_off}={value:g}"]
        name = " ".join([*tags, f"seed={run.config.seed}"])
        with self._never_failing():
            self._log = wandb_settings.start(run.config.wandb, run.folder, name, tags, to_dict(run.config))
            self._log.define_metric("round")
            self._log.define_metric("*", step_metric="round")
            self._uploaded = self._log.summary.get("round", 0) if self._log.resumed else 0
        for record in run.history:
            self.on_round_end(run, record)

    def on_round_end(self, run: "Run", record: dict[str, Any]) -> None:
        if self._log is None or self._failed or record["round"] <= self._uploaded:
            return
        gap = record.get(f"validation_{run.config.method.fairness}_gap")
        with self._never_failing():
            self._log.log(numbers_in(record | {"validation_gap": gap}))

    def on_run_end(self, run: "Run", summary: dict[str, Any]) -> None:
        if self._log is None or self._failed:
            return
        metrics = final_metrics(summary, "validation") | final_metrics(summary, "test")
        with self._never_failing():
            # Scalars reach the local log with no server. A table needs one, and raises if it has gone.
            self._log.summary.update(metrics | {name: summary[name] for name in ("collapsed", "bytes_sent")})
            wandb_settings.log_media(self._log, _tables(run, summary))

    def on_run_exit(self, run: "Run") -> None:
        if self._log is None:
            return
        with self._never_failing():
            import wandb

            # Plots are picked up last, whichever order the callbacks are in.
            if plots := [path for name in PLOTS if (path := run.folder / name).exists()]:
                wandb_settings.log_media(self._log, {path.stem: wandb.Image(str(path)) for path in plots})
        with self._never_failing():
            wandb_settings.finish(self._log, succeeded=RunFolder(run.folder).finished)
        self._log = None

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                cause = str(error) or type(error).__name__
                logger.warning("W&B failed (%s). The run goes on, and its folder holds every result.", cause)
            self._failed = True


def log_sweep(config: WandbConfig, folder: Path, results: "pd.DataFrame", fronts: "pd.DataFrame") -> None:
    """Log the W&B run that sums up a sweep, under `folder/wandb`.

    Args:
        config: Where to log.
        folder: The sweep's folder.
        results: The rows of `results.csv`.
        fronts: A row for each setting on a front: its `method`, its `gap`, and last the metric that ranks it.
    """
    try:
        log = wandb_settings.start(config, folder, f"{config.group} summary", ["summary"], {})
        import wandb

        def table(frame: "pd.DataFrame") -> wandb.Table:
            return wandb.Table(list(frame), frame.astype(object).where(frame.notna(), None).values.tolist())

        with log:
            chart = wandb.plot.line(table(fronts), "gap", fronts.columns[-1], "method", title="Fronts, on test rows")
            wandb_settings.log_media(log, {"results": table(results), "fronts": chart})
    except Exception as error:
        logger.warning("W&B failed (%s). results.csv and the report hold every result.", error)


def _tables(run: "Run", summary: dict[str, Any]) -> dict[str, Any]:
    import wandb

    def table(rows: list[dict[str, Any]], *names: str, **renamed: str) -> wandb.Table:
        return wandb.Table([*names, *renamed], [[row.get(key) for key in (*names, *renamed.values())] for row in rows])

    gap, test = f"{summary['fairness']}_gap", summary["test"] or {}
    path = table(run.history, "round", gap=f"validation_{gap}", accuracy="validation_accuracy")
    sites = table(test.get("by_site", []), *_SITE_COLUMNS, gap=gap)
    tables = {
        "path": wandb.plot.scatter(path, "gap", "accuracy", title="Accuracy against gap, round by round"),
        "by_site": wandb.plot.bar(sites, "site", "gap", title="Gap by site, on test rows"),
        "by_group": table(test.get("by_group", []), *_GROUP_COLUMNS),
    }
    if "front" in summary:
        points = [point["test"] | {"budget": point["budget"]} for point in summary["front"]]
        front = table(points, "budget", "accuracy", "precision", gap=gap)
        tables["front"] = wandb.plot.line(front, "gap", "accuracy", title="Every budget, on test rows")
    return tables
