"""`afed audit` and `afed evaluate`, at a real site."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from afed_lightning.config import Config
from afed_lightning.data.apply import read_tables
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Admitted, Arguments, Dispatcher, Request
from afed_lightning.files import write_json
from afed_lightning.jobs.tasks.task import Task, by_use
from afed_lightning.runs import audit, monitoring
from afed_lightning.sites.handover import EVALUATION
from afed_lightning.sites.job import Job


class Measuring(Task):
    """A job that counts predictions, and leaves the site its own evaluation."""

    @abstractmethod
    def _part(self) -> Any:
        """A new part for the dispatcher, which can also give the site's `own_evaluation`."""

    def tables(self) -> Iterator[Table]:
        data, names = self.config.data, [column for columns in self.columns.values() for column in columns]
        # A folder of images is no table. Any real fault in a file is raised when the job reads it.
        with suppress(InputError):
            yield from read_tables(Path(str(data.path)), Expected(names, data.columns, sheet=data.sheet))

    def restart(self) -> None:
        self._site = self._part()
        self.dispatcher = Dispatcher(self._site)

    def finish(self) -> None:
        self.results = {"this site": self._site.own_evaluation()}
        write_json(self.folder / EVALUATION, self.results["this site"])

    def _columns(self, **columns: Any) -> dict[str, list[str]]:
        data = self.config.data
        return by_use(**columns, Unit=data.unit, Weight=data.weight, Strata=data.control)


class Audit(Measuring):
    extras = {"prediction": str, "score": str | None, "selected": str | list[str] | None}  # noqa: RUF012
    purpose = "Measure the gaps of predictions that are already in the sites' files."
    requests = audit.REQUESTS

    def __init__(self, job: Job, site: str, config: Config, folder: Path) -> None:
        super().__init__(job, site, config, folder)
        self._audited = audited = audit.Audited(*map(job.settings.get, self.extras))
        data = self.config.data
        self.columns = self._columns(
            Prediction=audited.prediction, Score=audited.score, Label=data.label, Groups=data.sensitive
        )
        # This reads the site's file, so that a fault in it shows before the site agrees.
        self._unused: Any = audit.AuditSite(str(data.path), data, audited, site)

    def _part(self) -> Any:
        data, unused, self._unused = self.config.data, self._unused, None
        return unused or audit.AuditSite(str(data.path), data, self._audited, self.site)


class Evaluate(Measuring):
    extras = {"label": str, "groups": list[str], "inputs": list[str]}  # noqa: RUF012
    purpose = "Measure a model that the coordinator sends: its accuracy, its gaps, and the drift of its inputs."
    requests = monitoring.REQUESTS

    def __init__(self, job: Job, site: str, config: Config, folder: Path) -> None:
        super().__init__(job, site, config, folder)
        label, groups, inputs = map(job.settings.get, self.extras)
        groups = list(dict.fromkeys([*self.config.data.sensitive, *groups]))
        self.columns = self._columns(Label=label, Groups=groups, Inputs=inputs)

    def prepare(self) -> None:
        if self.config.model.backbone:
            Backbone.find(self.config.model.backbone)

    def admit(self, request: Request, arguments: Arguments) -> Admitted:
        admitted = super().admit(request, arguments)
        if request is monitoring.ADOPT_MODEL:
            schema = Schema.from_json(arguments["record"]["schema"])
            self.require_shown([schema.label], "Label")
            self.require_shown((column.name for column in schema.inputs), "Inputs")
        return admitted

    def _part(self) -> Any:
        data = self.config.data
        return monitoring.EvaluationSite(str(data.path), data, self.site, self.config.model.backbone)
