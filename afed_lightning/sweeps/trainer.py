"""Training one run of a sweep after another, so that rows which they share are read once."""

import shutil
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from afed_callbacks import Callback
from afed_lightning.config import Config
from afed_lightning.config.layers import Layer
from afed_lightning.data.dataset import Dataset
from afed_lightning.data.load import load_dataset
from afed_lightning.errors import InputError, Stopped, TrainingError
from afed_lightning.methods import registry
from afed_lightning.runs.folder import CONFIG
from afed_lightning.runs.identity import rows_identity
from afed_lightning.runs.resolve import resolve
from afed_lightning.sweeps.worker import OnRound

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, eq=False)
class Task:
    keys: Layer
    folder: Path


@dataclass
class Trainer:
    """All that a worker needs besides its tasks. It travels by value, with whatever a script or notebook defined."""

    #: The methods that are not built in, by name.
    methods: dict[str, Any]
    frame: pd.DataFrame | None
    extractor: "nn.Module | None"
    _datasets: dict[str, Dataset] = field(default_factory=dict)

    def __call__(self, task: Task, on_round: OnRound) -> str | None:
        """Start the run, or go on with it. Returns None, or why it failed: a line, and then any traceback."""
        from afed_lightning.jobs.fit import fit

        for name, method in self.methods.items():
            registry.adopt(name, method)
        try:
            if (task.folder / CONFIG).exists():
                sources = [{"resume": task.folder}]
            else:
                shutil.rmtree(task.folder, ignore_errors=True)
                sources = [task.keys, {"out": task.folder}]
            data = self._data(resolve(task.keys))
            fit(*sources, data=data, callbacks=[_Rounds(on_round)], extractor=self.extractor, progress=False)
        except Stopped:
            raise KeyboardInterrupt from None
        except (InputError, TrainingError) as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        return None

    def _data(self, config: Config) -> Dataset | pd.DataFrame | None:
        # A private run settles its columns itself, with its own noise.
        if config.privacy.epsilon is not None:
            return self.frame
        if (rows := rows_identity(config)) not in self._datasets:
            self._datasets.clear()
            self._datasets[rows] = load_dataset(config, self.frame)
        return self._datasets[rows]


@dataclass
class _Rounds(Callback):
    report: OnRound

    def on_round_end(self, run: Any, record: dict[str, float | None]) -> None:
        if self.report(len(run.history)):
            run.request_stop()
