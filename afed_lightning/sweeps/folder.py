"""A sweep's folder: what each of its runs is for, and reading it back, with others, as one study."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from afed_lightning.errors import InputError
from afed_lightning.files import locked, write_json, write_text
from afed_lightning.formats import FORMAT, check_format
from afed_lightning.reports.comparison import Goal
from afed_lightning.reports.results import read_results
from afed_lightning.reports.study import Study, combine, study_of_runs
from afed_lightning.reports.summaries import Recipe
from afed_lightning.reports.wording import counted, slug
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.runs.identity import flat_keys, run_identity
from afed_lightning.runs.resolve import resolve
from afed_lightning.sweeps.plan import Plan, PlannedRun


@dataclass
class Manifest:
    """`sweep.json`."""

    format: int = FORMAT
    name: str = ""
    #: The fields of its `Goal`.
    within: float = 0.0
    rank_by: str = Goal.rank_by
    ratio: float | None = None
    notes: list[str] = field(default_factory=list)
    #: The arguments of `sweep`, such as `extractor`, that held objects which a resume needs again.
    objects: list[str] = field(default_factory=list)
    #: For a sweep begun in an earlier format, the defaults of that time. See `former_defaults`.
    kept_defaults: dict[str, Any] | None = None
    #: Each run folder's `keys`, and digests of its inputs and of the user's `code`. Older keys hold their format.
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)


class SweepFolder:
    """The files of the sweep at `path`, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "sweep.json"
        self.design = path / "sweep.yaml"
        self.results = path / "results.csv"
        self.fronts = path / "fronts.csv"
        self.report = path / "report.html"
        self.runs = path / "runs"
        self.logs = path / "logs"

    def read(self) -> Manifest:
        """The manifest; an empty one for a folder that is new."""
        if not self.manifest.exists():
            if self.path.is_file() or any(not file.name.startswith(".") for file in self.path.glob("*")):
                raise InputError(f"{self.path} holds something other than a sweep. Choose a new --out.")
            return Manifest()
        try:
            content = check_format(json.loads(self.manifest.read_bytes()), self.manifest)
            older = {"format": content["format"]} if content["format"] < FORMAT else {}
            content["runs"] = {
                name: {"keys": older | run["keys"], "digest": run["digest"], "code": run.get("code")}
                for name, run in content["runs"].items()
            }
            if content.pop("own_extractor", False):
                content["objects"] = ["extractor"]
            return Manifest(**content)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{self.manifest} is damaged: it is not a sweep's manifest.") from None

    def assign(self, runs: list[PlannedRun]) -> dict[PlannedRun, Path]:
        """Each run's folder: the one that already holds the same run, or else a name that is free."""
        methods = {run.config.method.name for run in runs}
        earlier = {}
        for name, stored in self._started().items():
            if (keys := stored["keys"])["method.name"] in methods:
                identity = run_identity(flat_keys(resolve(keys)) if "format" in keys else keys, stored["digest"])
                earlier[identity, stored["code"]] = name
        taken = {path.name for path in self.runs.glob("*")}
        folders = {}
        for run in runs:
            stem = slug(run.title)
            free = (name for n in count(1) if (name := stem if n == 1 else f"{stem}_{n}") not in taken)
            # Format 2 kept no digest of the code, which is then taken to be unchanged.
            same = earlier.get((run.identity, run.code)) or earlier.get((run.identity, None))
            folders[run] = self.runs / (same or next(free))
            taken.add(folders[run].name)
        return folders

    def runs_with(self, folders: dict[PlannedRun, Path]) -> dict[str, dict[str, Any]]:
        """The manifest's `runs`: those that were started here before, and these."""
        planned = {
            path.name: {"keys": run.keys, "digest": run.digest, "code": run.code} for run, path in folders.items()
        }
        return self._started() | planned

    def record(self, plan: Plan, folders: dict[PlannedRun, Path]) -> None:
        """Write down what each run folder is for, before any of them is made."""
        manifest = Manifest(
            name=str(plan.design.options.name),
            within=plan.goal.within,
            rank_by=plan.goal.rank_by,
            ratio=plan.goal.ratio,
            notes=plan.notes,
            objects=plan.inputs.code.given,
            kept_defaults=plan.design.kept_defaults,
            runs=self.runs_with(folders),
        )
        write_json(self.manifest, asdict(manifest))
        write_text(self.design, plan.design.to_yaml())
        self.runs.mkdir(exist_ok=True)
        self.logs.mkdir(exist_ok=True)

    def study(self, results: pd.DataFrame | None = None) -> Study:
        """The sweep as a study, of these `results` or else of those in its table."""
        manifest = self.read()
        if results is None and not self.results.exists():
            raise InputError(f"The sweep in {self.path} has no results yet.")
        results = read_results(self.results) if results is None else results
        runs = [self.runs / Path(run).name for run in results["run"]]
        results = results.assign(folder=[str(run) if RunFolder(run).finished else "" for run in runs])

        notes = list(manifest.notes)
        for run in results.loc[results["status"] == "failed", "run"].unique():
            log = self.failure(Path(run))
            cause = log.read_text(encoding="utf-8").partition("\n")[0] if log.exists() else "its log is gone."
            notes.append(f"{log.stem} failed: {cause}")
        if waiting := results.loc[results["status"] == "waiting", "run"].nunique():
            notes.append(f"The sweep is not finished: {counted(waiting, 'run')} to go.")
        recipes = [Recipe.of(self.path, "sweep", self.design.name)] if self.design.exists() else []
        return Study(manifest.name, results, Goal(manifest.within, manifest.rank_by, manifest.ratio), notes, recipes)

    def failure(self, run: Path) -> Path:
        """The file that says why a run failed. Its first line is the cause."""
        return self.logs / f"{run.name}.txt"

    def locked(self) -> AbstractContextManager[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        return locked(self.path, f"Another sweep is running in {self.path}.")

    def _started(self) -> dict[str, Any]:
        present = {path.name for path in self.runs.glob("*")}
        return {name: run for name, run in self.read().runs.items() if name in present}


def read_study(paths: Sequence[Path]) -> Study:
    """Each path is a sweep's folder, a results table or a run's folder."""
    parts, runs = [], []
    for path in {path.resolve(): path for path in paths}.values():
        if path.is_file():
            name = path.resolve().parent.name if path.stem == "results" else path.stem
            parts.append(Study(name, read_results(path).assign(folder="")))
        elif SweepFolder(path).manifest.exists():
            parts.append(SweepFolder(path).study())
        elif (path / CONFIG).exists():
            runs.append(RunFolder(path))
        elif path.exists():
            raise InputError(f"{path} is neither a run's folder nor a sweep's. For all runs in it, give {path}/*.")
        else:
            raise InputError(f"There is no file or folder {path}.")
    return combine([*parts, study_of_runs(runs)] if runs else parts)
