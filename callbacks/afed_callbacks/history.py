"""`history.csv`: a row for each round."""

import csv
import io
from typing import TYPE_CHECKING, Any

from afed_callbacks.callback import Callback
from afed_lightning.files import write_text
from afed_lightning.runs.folder import HISTORY

if TYPE_CHECKING:
    from afed_lightning.federation.loop import Run


class History(Callback):
    """Appends as the run goes, so the file can be watched. It is written anew after a resume, or for a new column."""

    def __init__(self) -> None:
        self._columns: list[str] = []

    def on_run_start(self, run: "Run") -> None:
        if run.history:
            self._rewrite(run)

    def on_round_end(self, run: "Run", record: dict[str, Any]) -> None:
        if record.keys() - set(self._columns):
            self._rewrite(run)
            return
        with (run.folder / HISTORY).open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerow(record)

    def _rewrite(self, run: "Run") -> None:
        self._columns = list(dict.fromkeys(name for record in run.history for name in record))
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(run.history)
        write_text(run.folder / HISTORY, text.getvalue())
