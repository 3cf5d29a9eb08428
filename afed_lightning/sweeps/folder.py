"""A sweep's folder. docs/sweeps.md describes its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from afed_lightning.errors import InputError
from afed_lightning.files import write_json, write_text
from afed_lightning.reports.wording import slug
from afed_lightning.sweeps.plan import Job, Plan, identity

FORMAT = 1


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "sweep.json"
        self.design = path / "sweep.yaml"
        self.results = path / "results.csv"
        self.fronts = path / "fronts.csv"
        self.report = path / "report.html"
        self.runs = path / "runs"
        self.logs = path / "logs"

    def read(self) -> dict[str, Any]:
        """The manifest; an empty one for a folder that is new."""
        if not self.manifest.exists():
            if self.path.is_file() or any(not file.name.startswith(".") for file in self.path.glob("*")):
                raise InputError(f"{self.path} holds something other than a sweep. Choose a new --out.")
            return {"runs": {}}
        try:
            manifest = json.loads(self.manifest.read_bytes())
            version = manifest["format"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.manifest} is damaged: it is not a sweep's manifest.") from None
        if version != FORMAT:
            raise InputError(f"{self.manifest} has format {version}, and this release reads {FORMAT}. Upgrade AFed.")
        return manifest

    def place(self, jobs: list[Job]) -> dict[Job, Path]:
        """Each job's run folder: the one that already holds the same run, or else a name that is free."""
        methods = {job.config.method.name for job in jobs}
        earlier = {
            identity(run["keys"], run["digest"]): name
            for name, run in self._started().items()
            if run["keys"]["method.name"] in methods
        }
        taken = {path.name for path in self.runs.glob("*")}
        places = {}
        for job in jobs:
            stem = slug(job.title)
            free = (name for n in count(1) if (name := stem if n == 1 else f"{stem}_{n}") not in taken)
            places[job] = self.runs / (earlier.get(job.identity()) or next(free))
            taken.add(places[job].name)
        return places

    def record(self, plan: Plan, places: dict[Job, Path]) -> None:
        """Write down what each run folder is for, before any of them is made."""
        runs = self._started()
        runs |= {path.name: {"keys": job.keys, "digest": job.digest} for job, path in places.items()}
        about = {"name": plan.design.own.name, "within": plan.design.own.within, "notes": plan.notes}
        write_json(self.manifest, {"format": FORMAT, **about, "runs": runs})
        write_text(self.design, plan.design.to_yaml())
        self.runs.mkdir(exist_ok=True)
        self.logs.mkdir(exist_ok=True)

    def failure(self, run: Path) -> Path:
        """The file that says why a run failed. Its first line is the cause."""
        return self.logs / f"{run.name}.txt"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another sweep is running in {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def _started(self) -> dict[str, Any]:
        present = {path.name for path in self.runs.glob("*")}
        return {name: run for name, run in self.read()["runs"].items() if name in present}
