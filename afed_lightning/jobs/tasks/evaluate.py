"""`afed evaluate`, at a real site."""

from pathlib import Path
from typing import Any

from afed_lightning.config.layers import Layer
from afed_lightning.data.columns.schema import Schema
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.federation.requests import Arguments, Dispatcher, Request
from afed_lightning.federation.wire import checked
from afed_lightning.files import write_json
from afed_lightning.jobs.tasks.task import EVALUATION, Task
from afed_lightning.runs.monitoring import ADOPT_MODEL, REQUESTS, EvaluationSite
from afed_lightning.sites.job import Job
from afed_lightning.sites.settings import site_config


class Evaluate(Task):
    purpose = "Measure a model that the coordinator sends: its accuracy, its gaps, and the drift of its inputs."
    requests = REQUESTS

    def __init__(self, job: Job, site: str, own: Layer, *_: Any) -> None:
        settings = dict(checked(job.settings, label=str, groups=[str], inputs=[str]))
        label, groups, inputs = (settings.pop(name) for name in ("label", "groups", "inputs"))
        config = site_config(settings, own)
        data, self._backbone = config.data, config.model.backbone
        self.columns = {"Label": [label], "Groups": data.sensitive or groups, "Inputs": inputs}
        self.columns |= {"Unit": [data.unit]} if data.unit else {}
        self._site = EvaluationSite(str(data.path), data, site, self._backbone)
        self.handler = Dispatcher(self._site)

    def prepare(self) -> None:
        if self._backbone:
            Backbone.find(self._backbone)

    def check(self, request: Request, arguments: Arguments) -> None:
        super().check(request, arguments)
        if request is ADOPT_MODEL:
            schema = Schema.from_json(arguments["record"]["schema"])
            self.allow([schema.label], "Label")
            self.allow((column.name for column in schema.inputs), "Inputs")

    def save(self, folder: Path) -> dict[str, Any]:
        write_json(folder / EVALUATION, found := self._site.own_evaluation())
        return {"this site": found}
