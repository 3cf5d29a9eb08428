"""The W&B run that sums up a sweep: its results table, and one chart of every method's front."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from afed_callbacks import wandb_settings
from afed_lightning.config import WandbConfig

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

#: The W&B job type of this run. A training run's is its method's name.
SUMMARY = "summary"


def log_fronts(config: WandbConfig, folder: Path, results: "pd.DataFrame", fronts: "pd.DataFrame") -> None:
    """Log into `folder/wandb`. `fronts` has a row a chosen setting, with `method`, `gap` and `accuracy`."""
    wandb_settings.silence_error_reporting()
    try:
        import wandb

        def table(frame: "pd.DataFrame") -> wandb.Table:
            return wandb.Table(list(frame), frame.astype(object).where(frame.notna(), None).values.tolist())

        chart = wandb.plot.line(table(fronts), "gap", "accuracy", "method", title="Fronts, on test rows")
        with wandb_settings.start(
            config, folder, name=f"{config.group} {SUMMARY}", job=SUMMARY, tags=[SUMMARY], keys={}
        ) as log:
            wandb_settings.log_media(log, {"results": table(results), "fronts": chart})
    except Exception as error:
        logger.warning("W&B failed (%s). results.csv and the report hold every result.", error)
