"""`afed fit` and `afed validate`, at a real site."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from afed_lightning.config import Config
from afed_lightning.data import readers
from afed_lightning.data import requests as data_requests
from afed_lightning.data.images.features import read_ahead
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Table
from afed_lightning.diagnostics import Diagnostic
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.arguments import BadRequest, Count
from afed_lightning.federation.requests import Arguments, Dispatcher, Request, Response
from afed_lightning.files import write_json
from afed_lightning.jobs.callbacks import reading_progress
from afed_lightning.jobs.runtime import launch
from afed_lightning.jobs.tasks.task import Task
from afed_lightning.methods import registry
from afed_lightning.runs import folder as run_folder
from afed_lightning.runs.counting import by_use
from afed_lightning.sites.handover import FOLD, HAND_OVER, VALIDATION, Handover
from afed_lightning.sites.job import Job, Refusal
from afed_lightning.sites.transport import START_AGAIN, say


class Fit(Task):
    def __init__(self, job: Job, site: str, config: Config, folder: Path) -> None:
        super().__init__(job, site, config, folder)
        try:
            learner = registry.learner_for(config)
            learner.check_at_real_sites()
        except InputError as error:
            raise Refusal(str(error)) from None
        self.purpose = (
            f"Train one model by {config.method.name}, in up to {config.train.rounds} rounds. "
            "Every site receives the finished model."
        )
        self._schema_requests = _schema_requests(config)
        self.requests = (START_AGAIN, *self._schema_requests, *learner.requests(), HAND_OVER)
        self._runtime: Any = launch(lambda runtime: runtime, learner)
        self._set_up(config, folder)
        self._unused = True

        # This reads the site's file, so that a fault in it shows before the site agrees.
        data, names = self._files.raw.data, self._files.raw.table.names
        self.columns = by_use(
            Label=data.label,
            Groups=data.sensitive,
            Unit=data.unit,
            Time=data.time,
            Weight=data.weight,
            Strata=data.control,
            Scores=config.model.base,
            Images=data.image,
        )
        no_inputs = [data.label, data.unit, data.time, data.weight, config.model.base, config.data.site, *data.drop]
        no_inputs += [] if data.sensitive_as_feature else data.sensitive
        inputs = names.keys() - map(name_key, filter(None, no_inputs)) if data.kind == "table" else set()
        self.columns |= by_use(Inputs=[name for key, name in names.items() if key in inputs])
        # The sites' column is compared with the inputs, to find a copy of it.
        compared = {name_key(config.data.site or "")}
        self._kept_out = {key for key in names if not Task.uses_column(self, key)} - compared

    def tables(self) -> list[Table]:
        return [self._files.raw.table]

    def prepare(self) -> None:
        raw = self._files.raw
        if raw.container:
            with reading_progress(True) as progress:
                read_ahead(self.config, raw.container, raw.pictures, progress)

    def restart(self) -> str:
        if not self._unused:
            self._set_up(self.config, self.folder)
        self._unused, table = False, self._files.raw.table
        return hashlib.sha256(repr([readers.digest(file, table) for file in table.files]).encode()).hexdigest()

    def accumulates(self, broadcast: Request) -> bool:
        return broadcast.setup or broadcast in self._schema_requests

    def uses_column(self, column: str) -> bool:
        """A column that only other sites have is no secret here, and its absence is reported later."""
        return name_key(column) not in self._kept_out

    def handle(self, name: str, arguments: Arguments) -> Response:
        response = super().handle(name, arguments)
        for reason in (Diagnostic(**why) for why in response.get("failure", {}).values()):
            say(f"In this round the site {reason}.")
            response["failure"] = {self.site: asdict(reason.redacted())}
        return response

    def start_again(self, attempt: Count) -> None:
        """Like any broadcast, this makes the requests after it new ones, which other sites may sum."""

    def finish(self) -> None:
        self._summary, self._predictor = self._handover.save(self.folder, self.config)
        self.results = {"all sites": self._summary["all_sites"]["test"], "this site": self._summary["test"]}

    def conclude(self) -> None:
        if getattr(self.config.method, "alone", False):
            from afed_lightning.jobs import alone

            self._summary["alone"] = alone.compare(self.config, self._files.dataset, self.site, self._predictor)
            write_json(self.folder / run_folder.SUMMARY, self._summary)
            say(self._summary["alone"]["message"])

    def _set_up(self, config: Config, state: Path) -> None:
        """Start afresh. The worker saves its own state in the folder `state`."""
        self._files = files = Preprocessor(config, name=self.site, real=True)
        files.named = self._named
        worker = registry.learner_for(config).worker(lambda: files.dataset, self.site, self._runtime, state)
        self._handover = Handover(worker)
        self.dispatcher = Dispatcher(self._handover, files, worker, self)


class Validate(Fit):
    """A fit for each fold, under one consent. The site gets the evaluation of all folds, and no model."""

    extras: ClassVar = {"folds": Annotated[int, Ge(2)]}

    def __init__(self, job: Job, site: str, config: Config, folder: Path) -> None:
        super().__init__(job, site, config, folder)
        self.runs = job.settings["folds"]
        self.purpose = (
            f"Cross-validate {self.config.method.name} in {self.runs} folds. Every site receives the evaluation, "
            "and no model."
        )
        self.requests = (FOLD, *(request for request in self.requests if request is not HAND_OVER), VALIDATION)

    def admit_adopt_fold(self, fold: int) -> None:
        if fold > self.runs:
            raise BadRequest(f"The job has {self.runs} folds.")

    def adopt_fold(self, fold: Annotated[int, Ge(1)]) -> None:
        self.run = f"fold-{fold}"
        (self.folder / self.run).mkdir(exist_ok=True)
        self._set_up(
            replace(self.config, data=replace(self.config.data, fold=[fold, self.runs])), self.folder / self.run
        )

    def adopt_validation(self, validation: dict[str, Any]) -> None:
        self.results = {"all sites": validation}

    def accumulates(self, broadcast: Request) -> bool:
        return broadcast is FOLD or super().accumulates(broadcast)

    def finish(self) -> None:
        if not hasattr(self, "results"):
            raise TrainingError("The coordinator ended the job without sending the evaluation.")
        write_json(self.folder / run_folder.VALIDATION, self.results["all sites"])

    def conclude(self) -> None:
        """There is no joint model to compare with."""


def _schema_requests(config: Config) -> list[Request]:
    """Only those that this job has a use for, so that the consent lists nothing else."""
    data, images = config.data, config.data.kind == "images"
    needed = {
        data_requests.COUNT_DEPTHS: images,
        data_requests.SUM_FEATURES: images and bool(config.model.backbone),
        data_requests.SUM_WEIGHTS: bool(data.weight),
        data_requests.COUNT_UNITS: data.unit_split == "counts" if data.unit else images and bool(data.as_format),
    }
    requests = data_requests.AT_REAL_SITES if config.privacy.epsilon is None else data_requests.UNDER_PRIVACY
    return [request for request in requests if needed.get(request, True)]
