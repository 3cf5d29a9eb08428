"""`history.csv`: a row for each round."""

import csv
import io
import logging
import shlex
from typing import TYPE_CHECKING, Any

from afed_callbacks.callback import Callback
from afed_lightning.files import write_text
from afed_lightning.runs.folder import HISTORY

if TYPE_CHECKING:
    from afed_lightning.federation.loop import Run

logger = logging.getLogger(__name__)


class History(Callback):
    """Appends as the run goes, so the file can be watched. It is written anew after a resume, or for a new column.

    A file that another program has locked, as Excel does, costs a warning, and is written once it is free.
    """

    def __init__(self) -> None:
        self._columns: list[str] = []
        self._behind = False

    def on_run_start(self, run: "Run") -> None:
        if run.history:
            self._write(run)

    def on_round_end(self, run: "Run", record: dict[str, Any]) -> None:
        self._write(run, record)

    def on_run_exit(self, run: "Run") -> None:
        if self._behind:
            self._write(run)
        if self._behind:
            folder = shlex.quote(str(run.folder))
            logger.warning("%s still lacks rounds. Close it, and then: afed fit --resume %s", HISTORY, folder)

    def _write(self, run: "Run", record: dict[str, Any] | None = None) -> None:
        """Append the record if the file has all before it and its columns. Otherwise write every round."""
        path = run.folder / HISTORY
        try:
            if record and not self._behind and record.keys() <= set(self._columns):
                with path.open("a", encoding="utf-8", newline="") as file:
                    csv.DictWriter(file, self._columns, lineterminator="\n").writerow(record)
                return
            self._columns, text = list(dict.fromkeys(name for row in run.history for name in row)), io.StringIO()
            writer = csv.DictWriter(text, self._columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(run.history)
            write_text(path, text.getvalue())
            self._behind = False
        except OSError:
            if not self._behind:
                logger.warning("Cannot write %s. Is it open in another program? It will be written later.", path)
            self._behind = True
