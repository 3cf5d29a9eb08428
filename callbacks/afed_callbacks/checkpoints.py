"""Writing a checkpoint every so often."""

import time
from typing import TYPE_CHECKING, Any

from afed_callbacks.callback import Callback
from afed_lightning.runs.checkpoint import save_checkpoint

if TYPE_CHECKING:
    from afed_lightning.federation.loop import Run, Snapshot

#: However large the state, saving it takes no more than this share of a run.
_SHARE_OF_TIME = 0.05


class Checkpoints(Callback):
    """Asks for a snapshot every `train.checkpoint_seconds`, and saves every snapshot."""

    def on_run_start(self, run: "Run") -> None:
        self._due = time.monotonic() + run.config.train.checkpoint_seconds

    def on_round_end(self, run: "Run", record: dict[str, Any]) -> None:
        if time.monotonic() >= self._due:
            run.request_snapshot()

    def on_snapshot(self, run: "Run", snapshot: "Snapshot") -> None:
        started, pause = time.monotonic(), run.config.train.checkpoint_seconds
        save_checkpoint(run.folder, snapshot)
        self._due = started + (pause and max(pause, (time.monotonic() - started) / _SHARE_OF_TIME))
