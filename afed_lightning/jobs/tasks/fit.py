"""`afed fit`, at a real site."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from afed_lightning.config.layers import Layer
from afed_lightning.data import requests as profile
from afed_lightning.data.images.features import read_ahead
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.dispatch import Dispatcher, Handler
from afed_lightning.federation.requests import Arguments, Request, Response
from afed_lightning.jobs import private
from afed_lightning.jobs.callbacks import reading_progress
from afed_lightning.jobs.cluster import Cluster
from afed_lightning.jobs.processes import launch
from afed_lightning.jobs.tasks.task import Task
from afed_lightning.learners.neural.method import Method
from afed_lightning.learners.neural.requests import RESTORE, SAVE_STATE, START, TRAIN, requests_of
from afed_lightning.learners.neural.site import Site
from afed_lightning.methods import registry
from afed_lightning.privacy.release_log import ReleaseLog
from afed_lightning.sites.handover import HAND_OVER, Handover
from afed_lightning.sites.job import Job, Refusal
from afed_lightning.sites.settings import check_method, site_config
from afed_lightning.sites.transport import say


class Fit(Task):
    setup: Collection[Request] = (START, RESTORE)
    withheld = (
        *Task.withheld,
        profile.REVIEW_ROWS.fields["notes"],
        TRAIN.fields["unstacked"],
        SAVE_STATE.fields["state"],
    )

    def __init__(self, job: Job, site: str, own: Layer, folder: Path, release_log: ReleaseLog | None) -> None:
        self.config = config = site_config(job.settings, own)
        try:
            check_method(config)
        except InputError as error:
            raise Refusal(str(error)) from None
        self.purpose = f"Train one model by {config.method.name}, in {config.train.rounds} rounds. This site gets it."
        self._site, self._handover = site, Handover()
        self._files = files = Preprocessor(config, name=site, real=True)
        self.columns = _columns(files)

        self._kept_out = {name_key(column) for column in own["data.drop"]}
        self.handler = self
        if release_log:
            self._parts: Handler = private.guarded(files, release_log, parts=job.min_sites)
            self.requests = (*private.requests(), HAND_OVER)
            # The journal knows a noisy answer by its question alone, and so must the rule on sets of sites.
            self.setup = [request for request in self.requests if not request.fields]
            return

        torch.set_num_threads(config.train.threads or (1 if config.data.kind == "table" else torch.get_num_threads()))
        fabric = launch(lambda fabric: fabric, config.fabric, Cluster(1, 1, "auto", leads=True), [])
        self._parts = Dispatcher(files, Site(fabric, config, lambda: files.dataset, name=site, folder=folder))
        self.requests = (*profile.AT_REAL_SITES, *requests_of(config), HAND_OVER)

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
        by_size = registry.method_for(self.config).weigh is Method.weigh
        if request is TRAIN and by_size and arguments["factors"]:
            raise Refusal("The coordinator reweighted the sites, which this job's method does not do.")

    def handle(self, name: str, arguments: Arguments) -> Response:
        response = (Dispatcher(self._handover) if name == HAND_OVER.name else self._parts).handle(name, arguments)
        for reason in response.get("failure", {}).values():
            say(f"In this round the site {reason}.")
            if reason.startswith("raised"):
                return {"failure": {self._site: "met an error that is shown only at the site"}}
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
