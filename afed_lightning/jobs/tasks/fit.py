"""`afed fit`, at a real site."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from afed_lightning.config.layers import Layer
from afed_lightning.data import requests as data_requests
from afed_lightning.data.images.features import read_ahead
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.spelling import name_key
from afed_lightning.diagnostics import Diagnostic
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Arguments, Dispatcher, Handler, Request, Response
from afed_lightning.jobs.callbacks import reading_progress
from afed_lightning.jobs.runtime import launch
from afed_lightning.jobs.tasks.task import Task
from afed_lightning.learners.neural.requests import RESTORE, SAVE_STATE, START, TRAIN
from afed_lightning.methods import registry
from afed_lightning.privacy.mechanism import GaussianMechanism
from afed_lightning.privacy.release_log import ReleaseLog
from afed_lightning.sites.handover import HAND_OVER, Handover
from afed_lightning.sites.job import Job, Refusal
from afed_lightning.sites.settings import site_config
from afed_lightning.sites.transport import say


class Fit(Task):
    setup: Collection[Request] = (START, RESTORE)
    withheld = (
        *Task.withheld,
        data_requests.REVIEW_ROWS.fields["notes"],
        TRAIN.fields["unstacked"],
        SAVE_STATE.fields["state"],
    )

    def __init__(self, job: Job, site: str, own: Layer, folder: Path, release_log: ReleaseLog | None) -> None:
        self.config = config = site_config(job.settings, own)
        try:
            learner = registry.learner_for(config)
            learner.check_at_real_sites()
        except InputError as error:
            raise Refusal(str(error)) from None
        self.purpose = f"Train one model by {config.method.name}, in {config.train.rounds} rounds. This site gets it."
        self._site, self._handover = site, Handover()
        self._files = files = Preprocessor(config, name=site, real=True)
        self.columns = _columns(files)

        self._kept_out = {name_key(column) for column in own["data.drop"]}
        self.handler = self
        worker = learner.worker(lambda: files.dataset, site, launch(lambda runtime: runtime, learner), folder)
        self._parts: Handler = Dispatcher(files, worker)
        schema_requests = data_requests.UNDER_PRIVACY if release_log else data_requests.AT_REAL_SITES
        self.requests = (*schema_requests, *learner.requests(), HAND_OVER)
        if release_log:
            self._parts = GaussianMechanism(self._parts, release_log, parts=job.min_sites)
            # The release log knows a noisy response by its request alone, and so must the rule on sets of sites.
            self.setup = [request for request in self.requests if not request.fields]

    def prepare(self) -> None:
        raw = self._files.raw
        if raw.container:
            with reading_progress(True) as progress:
                read_ahead(self.config, raw.container, raw.pictures, progress)

    def check(self, request: Request, arguments: Arguments) -> None:
        super().check(request, arguments)
        for column in (*arguments.get("columns", ()), *arguments.get("originals", ())):
            if name_key(column) in self._kept_out:
                raise Refusal(f"This site keeps out {column!r} (data.drop), which the job uses.")
        if request is TRAIN and arguments["factors"] and not registry.method_of(self.config.method.name).reweights():
            raise Refusal("The coordinator reweighted the sites, which this job's method does not do.")

    def handle(self, name: str, arguments: Arguments) -> Response:
        response = (Dispatcher(self._handover) if name == HAND_OVER.name else self._parts).handle(name, arguments)
        for reason in (Diagnostic(**why) for why in response.get("failure", {}).values()):
            say(f"In this round the site {reason}.")
            response["failure"] = {self._site: asdict(reason.redacted())}
        return response

    def save(self, folder: Path) -> dict[str, Any]:
        return self._handover.save(folder, self.config, self._site, self._files.dataset)


def _columns(files: Preprocessor) -> dict[str, list[str]]:
    """This reads the site's file, so that a fault in it shows before the site agrees."""
    data, names = files.raw.data, files.raw.table.names
    named = {"Label": data.label, "Unit": data.unit, "Time": data.time, "Pictures": data.image}
    columns = {use: [column] for use, column in named.items() if column} | {"Groups": data.sensitive}
    apart = [*filter(None, named.values()), *data.drop, *([] if data.sensitive_as_feature else data.sensitive)]
    others = names.keys() - map(name_key, [*apart, files.config.data.site or ""])
    return columns | ({"Inputs": [names[key] for key in names if key in others]} if data.kind == "table" else {})
