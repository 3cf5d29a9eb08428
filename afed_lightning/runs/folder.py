"""The files of a run. Reading them needs no torch."""

import json
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from afed_lightning.config import Config
from afed_lightning.config.layers import to_yaml
from afed_lightning.errors import InputError
from afed_lightning.files import locked, write_text
from afed_lightning.formats import check_format
from afed_lightning.runs.resolve import resolve

if TYPE_CHECKING:
    import pandas as pd

CONFIG, HISTORY, SUMMARY = "config.yaml", "history.csv", "summary.json"
MODEL, WEIGHTS = "model.json", "model.safetensors"
LATEST, PREVIOUS = "checkpoint.safetensors", "checkpoint-previous.safetensors"
BACKBONE = "backbone"
#: Of a cross-validation: its plan and its result, and in each fold's folder the test rows' counts.
FOLDS, VALIDATION, TOTALS = "folds.json", "validation.json", "totals.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser())

    @classmethod
    def create(cls, config: Config) -> Self:
        """Make `config.out`, or a new folder under `runs/`."""
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{config.data.name}-{config.method.name}"
        try:
            if config.out:
                folder = cls(Path(config.out))
                folder.path.mkdir(parents=True, exist_ok=True)
                return folder
            for number in count(1):
                path = Path("runs", name if number == 1 else f"{name}-{number}")
                try:
                    path.mkdir(parents=True)
                    break
                except FileExistsError:
                    continue
            return cls(path)
        except OSError as error:
            raise InputError(f"Cannot make the run folder {error.filename}: {error.strerror}. Set --out.") from None

    def check_unused(self) -> None:
        if (self.path / CONFIG).exists():
            raise InputError(
                f"{self.path} already holds a run. Choose another --out, or go on with --resume {self.path}."
            )
        if self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise InputError(f"{self.path} is not an empty folder. Choose another --out.")

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path, f"Another process is training in {self.path}.")

    @property
    def finished(self) -> bool:
        return (self.path / SUMMARY).exists()

    def write_config(self, config: Config) -> None:
        write_text(self.path / CONFIG, to_yaml(config))

    def config(self) -> Config:
        return resolve(self.file(CONFIG))

    def summary(self) -> dict[str, Any]:
        return self.read_json(SUMMARY)

    def history(self) -> "pd.DataFrame":
        import pandas as pd

        try:
            return pd.read_csv(self.file(HISTORY))
        except (pd.errors.EmptyDataError, pd.errors.ParserError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path / HISTORY} is damaged: {error}.") from None

    def read_json(self, name: str) -> dict[str, Any]:
        from afed_lightning.runs.shapes import misfit

        path = self.file(name)
        try:
            content = json.loads(text := path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}.") from None
        check_format(content, path)
        if place := misfit(name, text):
            raise InputError(f"{path} is damaged: its {place!r} is not what AFed writes.")
        return content

    def file(self, name: str) -> Path:
        """The path of a file that has to be there."""
        if (self.path / name).is_file():
            return self.path / name
        if not self.path.is_dir():
            raise InputError(f"There is no run folder {self.path}.")
        if (self.path / CONFIG).is_file() and not self.finished:
            raise InputError(f"The run in {self.path} has not finished. To go on: afed fit --resume {self.path}")
        raise InputError(f"{self.path} is not a whole run folder: it has no {name}.")
