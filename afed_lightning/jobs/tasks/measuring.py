"""`afed audit` and `afed evaluate`, at a real site."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from afed_lightning.config import Config
from afed_lightning.data.apply import read_tables
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Dispatcher, Request
from afed_lightning.files import write_json
from afed_lightning.jobs.tasks.task import Task
from afed_lightning.runs.audit import Audited, AuditSite
from afed_lightning.runs.counting import CountingSite, by_use
from afed_lightning.runs.monitoring import EvaluationSite
from afed_lightning.sites.handover import EVALUATION
from afed_lightning.sites.job import Job


class Measuring(Task):
    """A job that counts predictions, and leaves the site its own evaluation."""

    def __init__(self, job: Job, site: str, config: Config, folder: Path) -> None:
        super().__init__(job, site, config, folder)
        self._part, self._unused = self._new_part(), True
        self.requests, self.columns = self._part.requests, dict(self._part.columns)

    @abstractmethod
    def _new_part(self) -> CountingSite: ...

    def tables(self) -> Iterator[Table]:
        data, names = self.config.data, [column for columns in self.columns.values() for column in columns]
        # A folder of images is no table. Any real fault in a file is raised when the job reads it.
        with suppress(InputError):
            yield from read_tables(Path(str(data.path)), Expected(names, data.columns, sheet=data.sheet))

    def restart(self) -> None:
        if not self._unused:
            self._part = self._new_part()
        self._part.named, self._unused = self._named, False
        self.dispatcher = Dispatcher(self._part)

    def accumulates(self, broadcast: Request) -> bool:
        return True

    def finish(self) -> None:
        self.results = {"this site": self._part.own_evaluation()}
        write_json(self.folder / EVALUATION, self.results["this site"])


class Audit(Measuring):
    extras: ClassVar = {"prediction": str, "score": str | None, "selected": str | list[str] | None}
    purpose = "Measure the gaps of predictions that are already in the sites' files."

    def _new_part(self) -> CountingSite:
        data, settings = self.config.data, self.job.settings
        audited = Audited(settings["prediction"], settings.get("score"), settings.get("selected"))
        return AuditSite(str(data.path), data, audited, self.site, self.config.privacy)


class Evaluate(Measuring):
    extras: ClassVar = {"columns": dict[str, list[str]], "against": str | None}
    purpose = "Measure a model that the coordinator sends: its accuracy, its gaps, and the drift of its inputs."

    def __init__(self, job: Job, site: str, config: Config, folder: Path) -> None:
        super().__init__(job, site, config, folder)
        data = config.data
        # The coordinator lists the columns, and must not be able to leave out one that its settings name.
        named = [*data.sensitive, data.unit, data.weight, data.control, job.settings.get("against")]
        self.columns |= by_use(Also=[column for column in named if column and not self.uses_column(column)])

    def prepare(self) -> None:
        if self.config.model.backbone:
            Backbone.find(self.config.model.backbone)

    def _new_part(self) -> CountingSite:
        config, columns, against = self.config, self.job.settings["columns"], self.job.settings.get("against")
        return EvaluationSite(
            str(config.data.path), config.data, self.site, config.model.backbone, config.privacy, against, columns
        )
