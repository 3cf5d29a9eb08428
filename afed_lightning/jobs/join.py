"""A real site's part in a job: see what is offered, check it against the policy, agree, and keep the results."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from afed_lightning.config.layers import Layer
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.data.requests import COUNT_UNITS
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError
from afed_lightning.jobs.tasks.task import Task
from afed_lightning.privacy.accountant import PrivacyBudget, together
from afed_lightning.privacy.ledger import Ledger
from afed_lightning.runs.folder import SUMMARY, VALIDATION, RunFolder
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.handover import EVALUATION
from afed_lightning.sites.job import Job, Refusal
from afed_lightning.sites.member import Member
from afed_lightning.sites.policy import Policy, broken
from afed_lightning.sites.response_log import RESPONSES, ResponseLog
from afed_lightning.sites.settings import shown_settings, site_config

#: In the site's key folder, which outlives its jobs.
LEDGER = "ledger"
#: A module is imported only when its job is offered.
TASKS = {"fit": "fit:Fit", "validate": "fit:Validate", "evaluate": "measuring:Evaluate", "audit": "measuring:Audit"}


@dataclass
class Joining:
    member: Member
    #: The site's own config keys: some of `SITE_KEYS`.
    site_keys: Layer
    #: For the results and the log.
    folder: Path
    #: Whether the site lets the coordinator see its own metrics.
    share: bool
    #: The most that the site's rows may spend under differential privacy, over all jobs.
    limit: PrivacyConfig
    policy: Policy
    #: Shown the job in lines, it says whether the site agrees.
    agree: Callable[[list[str]], bool]

    def run(self) -> dict[str, Any]:
        """Returns the site's evaluations, by their headings."""
        _prepare(self.folder)
        with RunFolder(self.folder).locked():
            self._log = ResponseLog(self.folder / RESPONSES, self.member.folder)
            self.member.take_part(self._decide, self._log)
            self._task.conclude()
            return self._task.results

    def _decide(self, job: Job) -> tuple[Consent, Task]:
        is_new = job.id != self._log.job
        if is_new and any((self.folder / name).exists() for name in (SUMMARY, VALIDATION, EVALUATION)):
            raise Refusal(
                f"{self.folder} holds the results of another job. Choose another --out.",
                told="This site's --out holds the results of another job.",
            )
        self._task = task = self._checked_task(job)
        self._check_against_earlier(job, task)
        privacy = self._account(job, task)
        consent = Consent(job, task.requests, self.share, self.policy.same_sites)
        warnings = consent.warnings(task.config.data.min_count, task.rows, len(self.member.roster.sites))
        lines = [*self._describe(job, task), "", *consent.describe(), "", *privacy]
        if not self.agree([*lines, *(f"Warning: {warning}" for warning in warnings)]):
            raise Refusal("This site did not agree to the job.")
        for stale in self.folder.rglob("state-*.safetensors") if is_new else []:
            stale.unlink()
        task.prepare()
        return consent, task

    def _checked_task(self, job: Job) -> Task:
        """The job's task, unless the job breaks the site's policy or needs a column that the site keeps out."""
        if job.kind not in TASKS:
            raise Refusal(f"This site knows no job of the kind {job.kind[:40]!r}.")
        kind, policy = resolve_name(f"afed_lightning.jobs.tasks.{TASKS[job.kind]}"), self.policy
        config = site_config(job.settings, self.site_keys, kind.extras)
        policy.check_job(job, config, self.member.roster)
        task: Task = kind(job, self.member.site, config, self.folder)
        if job.trains and (columns := policy.kept_out(task.columns.get("Inputs", []))):
            # A fit takes every column that nobody leaves out, so it can do without these.
            self.site_keys = self.site_keys | {"data.drop": [*self.site_keys["data.drop"], *columns]}
            task = kind(job, self.member.site, site_config(job.settings, self.site_keys, kind.extras), self.folder)
        used = [column for columns in task.columns.values() for column in columns]
        policy.check_columns([*used, *filter(None, [task.config.data.site])])
        policy.check_rows(task.rows)
        for column in self.site_keys["data.drop"]:
            if name_key(column) in map(name_key, used):
                raise Refusal(f"This site keeps out {column!r} (data.drop), which the job needs.")
        return task

    def _check_against_earlier(self, job: Job, task: Task) -> None:
        """A job that the site has agreed to before may go on as it began, and a private one only so."""
        earlier = self._log.commitments.consent
        if COUNT_UNITS in task.requests and COUNT_UNITS.name not in (earlier or {}).get("questions", []):
            raise Refusal(
                "The job splits rows as a run of format 2 did, by counts of hashed ids, which no new job may send. "
                "Leave out data.unit_split and data.as_format."
            )
        if earlier and (began := Job.read(earlier["job"])).private:
            changed = [key for key, value in began.settings.items() if job.settings.get(key, value) != value]
            if changed or not job.private or job.min_sites < began.min_sites:
                key = changed[0] if changed else "serve.min_sites" if job.private else "privacy.epsilon"
                raise Refusal(f"This private job began with another {key}, and its stored noise was drawn for that.")

    def _account(self, job: Job, task: Task) -> list[str]:
        """Enter a private job in the ledger. Returns what the consent says of differential privacy."""
        try:
            budget, limit = PrivacyBudget.of_job(task.config), PrivacyBudget.of(self.limit)
        except InputError as error:
            raise Refusal(str(error)) from None
        folder, exact = self.member.folder / LEDGER, ["No differential privacy: the sums and the model are exact."]
        if not (budget or limit or folder.exists()):
            return exact
        paths = [Path(path) for key in ("data.path", "data.test_path") if (path := self.site_keys.get(key))]
        files = [file for path in paths for file in sorted([path, *path.rglob("*")]) if file.is_file()]
        policy_limit = PrivacyBudget(self.policy.epsilon) if self.policy.epsilon else None
        ledger = Ledger(folder, files, task.tables, limit, policy_limit)
        told = "This site's limit on ε does not allow the job."
        if not budget:
            for limit in ledger.limits:
                raise Refusal(
                    f"This site allows ε = {limit.epsilon:g} in all, and the job has no privacy.epsilon.", told
                )
            return exact
        try:
            spending = ledger.admit(job.id, budget, task.runs)
        except InputError as error:
            rule = f"{broken('epsilon', '')}" if policy_limit and ledger.limits[0] is policy_limit else ""
            raise Refusal(f"{rule}{error}", rule + told) from None
        task.release_log = ledger.release_log
        whole = together([budget] * task.runs) if task.runs > 1 else budget
        return [whole.in_words(job.min_sites), spending]

    def _describe(self, job: Job, task: Task) -> Iterator[str]:
        yield f"The coordinator ({self.member.roster.host}) offers the job {job.id}. {task.purpose}"
        for key, value in shown_settings(job.settings).items():
            yield f"  {key}: {json.dumps(value, ensure_ascii=False)}"
        yield ""
        yield f"The columns that it uses, of {self.site_keys['data.path']}:"
        yield from (f"  {use}: {', '.join(columns)}" for use, columns in task.columns.items())
        yield f"  Kept out by this site (--data.drop): {', '.join(self.site_keys['data.drop']) or 'none'}"
        if rules := self.policy.model_dump(exclude_defaults=True):
            yield f"It meets this site's policy: {json.dumps(rules, ensure_ascii=False)}"


def _prepare(folder: Path) -> None:
    """The folder is new or empty, or this site's from before: then the site rejoins."""
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / RESPONSES).exists()):
        raise InputError(f"{folder} is neither empty nor a folder of `afed join`. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {error.filename}: {error.strerror}. Choose another --out.") from None
