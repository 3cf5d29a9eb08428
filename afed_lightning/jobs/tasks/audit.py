"""`afed audit`, at a real site."""

from pathlib import Path
from typing import Any

from afed_lightning.config.layers import Layer
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.files import write_json
from afed_lightning.jobs.tasks.task import EVALUATION, Task
from afed_lightning.runs.audit import REQUESTS, Audited, AuditSite
from afed_lightning.sites.job import Job
from afed_lightning.sites.settings import site_config


class Audit(Task):
    purpose = "Measure the gaps of predictions that are already in the sites' files."
    requests = REQUESTS

    def __init__(self, job: Job, site: str, own: Layer, *_: Any) -> None:
        settings = dict(job.settings)
        audited = Audited(*(settings.pop(name, None) for name in ("prediction", "score", "selected")))
        data = site_config(settings, own).data
        named = {"Prediction": audited.prediction, "Score": audited.score, "Label": data.label, "Unit": data.unit}
        self.columns = {use: [column] for use, column in named.items() if column} | {"Groups": data.sensitive}
        self._site = AuditSite(str(data.path), data, audited, site)
        self.handler = Dispatcher(self._site)

    def save(self, folder: Path) -> dict[str, Any]:
        write_json(folder / EVALUATION, found := self._site.own_evaluation())
        return {"this site": found}
