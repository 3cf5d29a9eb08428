"""The events of a run."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from afed_lightning.federation.loop import Run, Snapshot


class Callback:
    """Override the hooks that you need. They are called on rank 0 only, with their arguments by keyword.

    Each hook gets the `run`, which has `config`, `folder`, `round` and `history`, and can `request_snapshot()` or
    `request_stop()`.
    """

    def on_run_start(self, run: "Run") -> None:
        """Before the first round. After a resume, `run.history` already holds the earlier rounds."""

    def on_client_dropped(self, run: "Run", site: str, reason: str) -> None:
        """A site raised, sent non-finite numbers or dropped out, and is left out of this round, for this `reason`."""

    def on_round_end(self, run: "Run", record: dict[str, Any]) -> None:
        """`record` is this round's row of `history.csv`."""

    def on_snapshot(self, run: "Run", snapshot: "Snapshot") -> None:
        """All state of the run: after `run.request_snapshot()`, before a stop, and after the last round."""

    def on_run_end(self, run: "Run", summary: dict[str, Any]) -> None:
        """The model is saved, and `summary` is the content of `summary.json`."""

    def on_run_exit(self, run: "Run") -> None:
        """Last of all, whether the run finished, was stopped or failed."""
