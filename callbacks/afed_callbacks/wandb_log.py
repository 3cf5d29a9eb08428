"""Logging a run to Weights & Biases. The run folder is the record, so no failure here ends a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from afed_callbacks import wandb_settings
from afed_callbacks.callback import Callback
from afed_callbacks.latents import PICTURES
from afed_lightning.config import Config, WandbConfig
from afed_lightning.config.layers import to_dict

if TYPE_CHECKING:
    import wandb

    from afed_lightning.federation.loop import Run

logger = logging.getLogger(__name__)

_FIGURES = ("accuracy", "balanced_accuracy", "selection_rate", "dp_gap", "eo_gap", "eodds_gap", "dp_ratio")
_GROUP_COLUMNS = ("group", "rows", "accuracy", "selection_rate", "true_positive_rate", "false_positive_rate")


class WandbLog(Callback):
    """Logs the config, each column of the history by round, and the final figures and tables.

    `validation_gap` and `test_gap` repeat the gap that `method.fairness` names, so one panel fits all.
    """

    _log: "wandb.Run | None" = None
    _failed = False

    def on_run_start(self, run: "Run") -> None:
        self._failed = False
        with self._at_no_cost():
            try:
                self._log = _start(run, run.config.wandb)
            except Exception as error:
                if run.config.wandb.mode != "online":
                    raise
                cause = str(error).partition("\n")[0].strip()
                logger.warning("W&B could not be reached (%s). This run is logged offline.", cause)
                self._log = _start(run, replace(run.config.wandb, mode="offline"))
            self._log.define_metric("round")
            self._log.define_metric("*", step_metric="round")
        for record in run.history:
            self.on_round_end(run, record)

    def on_round_end(self, run: "Run", record: dict[str, float | None]) -> None:
        if self._log is None or self._failed:
            return
        values = record | {"validation_gap": record.get(f"validation_{run.config.method.fairness}_gap")}
        with self._at_no_cost():
            self._log.log({name: value for name, value in values.items() if value is not None})

    def on_run_end(self, run: "Run", summary: dict[str, Any]) -> None:
        if self._log is None or self._failed:
            return
        with self._at_no_cost():
            wandb_settings.log_media(self._log, _tables(run, summary))
            self._log.summary.update(_figures(summary))

    def on_run_exit(self, run: "Run") -> None:
        if self._log is None:
            return
        with self._at_no_cost():
            # Pictures are picked up last, whichever order the callbacks are in.
            if pictures := _pictures(run):
                wandb_settings.log_media(self._log, pictures)
        with self._at_no_cost():
            wandb_settings.finish(self._log, whole=(run.folder / "summary.json").exists())
        self._log = None

    @contextmanager
    def _at_no_cost(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                logger.warning("W&B failed (%s). The run goes on, and its folder holds every result.", error)
            self._failed = True


def _start(run: "Run", settings: WandbConfig) -> "wandb.Run":
    method, setting = run.config.method.name, _setting(run.config)
    return wandb_settings.start(
        settings,
        run.folder,
        name=" ".join(filter(None, [method, setting, f"seed={run.config.seed}"])),
        job=method,
        tags=[method, setting],
        keys=to_dict(run.config),
    )


def _setting(config: Config) -> str:
    name = config.method.trade_off
    value = getattr(config.method, name) if name else None
    return "" if value is None else f"{name}={value:g}"


def _figures(summary: dict[str, Any]) -> dict[str, Any]:
    figures = {name: summary[name] for name in ("collapsed", "bytes_sent")}
    for split in ("validation", "test"):
        scores = summary[split] or {}
        figures |= {f"{split}_{name}": scores.get(name) for name in (*_FIGURES, "auc", "calibration_error")}
        figures[f"{split}_gap"] = scores.get(f"{summary['fairness']}_gap")
    return {name: value for name, value in figures.items() if value is not None}


def _tables(run: "Run", summary: dict[str, Any]) -> dict[str, Any]:
    import wandb

    def table(rows: list[dict[str, Any]], /, **columns: str) -> wandb.Table:
        return wandb.Table(list(columns), [[row.get(key) for key in columns.values()] for row in rows])

    gap, test = f"{summary['fairness']}_gap", summary["test"] or {}
    path = table(run.history, round="round", gap=f"validation_{gap}", accuracy="validation_accuracy")
    sites = table(test.get("by_site", []), site="site", rows="rows", gap=gap, **{n: n for n in _FIGURES})
    tables = {
        "path": wandb.plot.scatter(path, "gap", "accuracy", title="Accuracy against gap, round by round"),
        "by_site": wandb.plot.bar(sites, "site", "gap", title="Gap by site, on test rows"),
        "by_group": table(test.get("by_group", []), **{name: name for name in _GROUP_COLUMNS}),
    }
    if "front" in summary:
        points = [point["test"] | {"budget": point["budget"]} for point in summary["front"]]
        front = table(points, budget="budget", gap=gap, accuracy="accuracy")
        tables["front"] = wandb.plot.line(front, "gap", "accuracy", title="Every budget, on test rows")
    return tables


def _pictures(run: "Run") -> dict[str, Any]:
    import wandb

    paths = [run.folder / name for name in PICTURES]
    return {path.stem: wandb.Image(str(path)) for path in paths if path.exists()}
