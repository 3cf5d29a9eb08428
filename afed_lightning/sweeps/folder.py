"""A sweep's folder. docs/sweeps.md describes its files."""

import json
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from afed_lightning.errors import InputError
from afed_lightning.files import locked, write_json, write_text
from afed_lightning.reports.wording import slug
from afed_lightning.runs.identity import flat_keys, run_identity
from afed_lightning.runs.resolve import resolve
from afed_lightning.sweeps.plan import Plan, PlannedRun

FORMAT = 2


@dataclass
class Manifest:
    """`sweep.json`."""

    format: int = FORMAT
    name: str = ""
    within: float = 0.0
    notes: list[str] = field(default_factory=list)
    #: Whether the runs train an extractor that the user passed in.
    own_extractor: bool = False
    #: For a sweep begun in format 1, the defaults of that time. See `format_1`.
    kept_defaults: dict[str, Any] | None = None
    #: Each run folder's `keys`, and the `digest` of its inputs. Keys of an earlier format hold its number.
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)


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

    def read(self) -> Manifest:
        """The manifest; an empty one for a folder that is new."""
        if not self.manifest.exists():
            if self.path.is_file() or any(not file.name.startswith(".") for file in self.path.glob("*")):
                raise InputError(f"{self.path} holds something other than a sweep. Choose a new --out.")
            return Manifest()
        try:
            content = json.loads(self.manifest.read_bytes())
            if (version := content["format"]) <= FORMAT:
                older = {"format": version} if version < FORMAT else {}
                runs = {
                    name: {"keys": run["keys"] | older, "digest": run["digest"]}
                    for name, run in content["runs"].items()
                }
                return Manifest(**content | {"runs": runs})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{self.manifest} is damaged: it is not a sweep's manifest.") from None
        raise InputError(f"{self.manifest} has format {version}, and this AFed reads up to {FORMAT}. Upgrade AFed.")

    def assign(self, runs: list[PlannedRun]) -> dict[PlannedRun, Path]:
        """Each run's folder: the one that already holds the same run, or else a name that is free."""
        methods = {run.config.method.name for run in runs}
        earlier = {}
        for name, stored in self._started().items():
            if (keys := stored["keys"])["method.name"] in methods:
                earlier[run_identity(flat_keys(resolve(keys)) if "format" in keys else keys, stored["digest"])] = name
        taken = {path.name for path in self.runs.glob("*")}
        folders = {}
        for run in runs:
            stem = slug(run.title)
            free = (name for n in count(1) if (name := stem if n == 1 else f"{stem}_{n}") not in taken)
            folders[run] = self.runs / (earlier.get(run.identity) or next(free))
            taken.add(folders[run].name)
        return folders

    def runs_with(self, folders: dict[PlannedRun, Path]) -> dict[str, dict[str, Any]]:
        """The manifest's `runs`: those that were started here before, and these."""
        return self._started() | {path.name: {"keys": run.keys, "digest": run.digest} for run, path in folders.items()}

    def record(self, plan: Plan, folders: dict[PlannedRun, Path]) -> None:
        """Write down what each run folder is for, before any of them is made."""
        manifest = Manifest(
            name=str(plan.design.options.name),
            within=plan.design.options.within,
            notes=plan.notes,
            own_extractor=plan.inputs.extractor is not None,
            kept_defaults=plan.design.kept_defaults,
            runs=self.runs_with(folders),
        )
        write_json(self.manifest, asdict(manifest))
        write_text(self.design, plan.design.to_yaml())
        self.runs.mkdir(exist_ok=True)
        self.logs.mkdir(exist_ok=True)

    def failure(self, run: Path) -> Path:
        """The file that says why a run failed. Its first line is the cause."""
        return self.logs / f"{run.name}.txt"

    def locked(self) -> AbstractContextManager[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        return locked(self.path, f"Another sweep is running in {self.path}.")

    def _started(self) -> dict[str, Any]:
        present = {path.name for path in self.runs.glob("*")}
        return {name: run for name, run in self.read().runs.items() if name in present}
