"""A real site's part in a job: see what is offered, agree, answer, and keep the results."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from afed_lightning.config.layers import Layer
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError
from afed_lightning.federation.requests import Handler
from afed_lightning.jobs.tasks.task import EVALUATION, Task
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.ledger import Ledger
from afed_lightning.privacy.release_log import ReleaseLog
from afed_lightning.runs.folder import SUMMARY, RunFolder
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.job import Job, Refusal
from afed_lightning.sites.member import Member
from afed_lightning.sites.response_log import ANSWERS, ResponseLog
from afed_lightning.sites.settings import changed_settings, site_config

#: In the site's key folder, which outlives its jobs.
LEDGER = "ledger"
_KINDS = ("fit", "evaluate", "audit")


@dataclass
class Joining:
    member: Member
    #: The site's own config keys: some of `SITE_KEYS`.
    own: Layer
    folder: Path
    share: bool
    #: The most that the site's rows may spend under differential privacy, over all jobs.
    limit: PrivacyConfig
    #: Shown the job in lines, it says whether the site agrees.
    agree: Callable[[list[str]], bool]

    def run(self) -> dict[str, Any]:
        """Returns the site's evaluations, by their headings."""
        _prepare(self.folder)
        with RunFolder(self.folder).locked():
            self._log = ResponseLog(self.folder / ANSWERS)
            self.member.take_part(self._decide, self._log)
            return self._task.save(self.folder)

    def _decide(self, job: Job) -> tuple[Consent, Handler]:
        if job.kind not in _KINDS:
            raise Refusal(f"This site knows no job of the kind {job.kind[:40]!r}.")
        if job.id != self._log.job and any((self.folder / name).exists() for name in (SUMMARY, EVALUATION)):
            raise InputError(f"{self.folder} holds the results of another job. Choose another --out.")
        privacy, release_log = self._account(job)
        kind = resolve_name(f"afed_lightning.jobs.tasks.{job.kind}:{job.kind.title()}")
        self._task = task = kind(job, self.member.site, self.own, self.folder, release_log)
        used = {name_key(column) for columns in task.columns.values() for column in columns}
        if needed := [column for column in self.own["data.drop"] if name_key(column) in used]:
            raise Refusal(f"This site keeps out {needed[0]!r} (data.drop), which the job needs.")

        consent = Consent(job, task.requests, self.share, task.check, task.setup, task.withheld)
        if not self.agree([*self._describe(job, task), "", *consent.describe(), "", privacy]):
            raise Refusal("This site did not agree to the job.")
        if job.id != self._log.job:
            for stale in self.folder.glob("state-*.safetensors"):
                stale.unlink()
        task.prepare()
        return consent, task.handler

    def _account(self, job: Job) -> tuple[str, ReleaseLog | None]:
        """What the consent says of differential privacy, and a private job's journal."""
        terms = PrivacyBudget.of(site_config(job.settings, self.own).privacy) if job.private else None
        paths = [Path(path) for key in ("data.path", "data.test_path") if (path := self.own.get(key))]
        files = [file for path in paths for file in sorted([path, *path.rglob("*")]) if file.is_file()]
        folder, limit = self.member.folder / LEDGER, PrivacyBudget.of(self.limit)
        if not (terms or limit or folder.exists()):
            return "No differential privacy: the sums are exact.", None
        ledger = Ledger(folder, files, limit)
        try:
            return ledger.admit(job.id, terms), ledger.release_log(job.id, terms) if terms else None
        except InputError as error:
            raise Refusal(str(error), told="This site's limit on ε does not allow the job.") from None

    def _describe(self, job: Job, task: Task) -> Iterator[str]:
        yield f"{self.member.roster.host} offers the job {job.id}. {task.purpose}"
        yield from (
            f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in changed_settings(job.settings).items()
        )
        yield ""
        yield f"The columns that it uses, of {self.own['data.path']}:"
        yield from (f"  {use}: {', '.join(columns)}" for use, columns in task.columns.items() if columns)
        yield f"  Kept out by this site (--data.drop): {', '.join(self.own['data.drop']) or 'none'}"


def _prepare(folder: Path) -> None:
    """The folder is new or empty, or this site's from before: then the site rejoins."""
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / ANSWERS).exists()):
        raise InputError(f"{folder} is neither empty nor a folder of `afed join`. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {error.filename}: {error.strerror}. Choose another --out.") from None
