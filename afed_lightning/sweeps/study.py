"""Reading sweeps' folders, results tables and run folders back as one study."""

from collections.abc import Sequence
from pathlib import Path

from afed_lightning.errors import InputError
from afed_lightning.reports.results import read_results
from afed_lightning.reports.single_runs import study_of_runs
from afed_lightning.reports.study import Recipe, Study, combine
from afed_lightning.reports.wording import counted
from afed_lightning.runs.folder import CONFIG, RunFolder
from afed_lightning.sweeps.design import SweepKeys
from afed_lightning.sweeps.folder import SweepFolder


def read_study(paths: Sequence[Path]) -> Study:
    """Each path is a sweep's folder, a results table or a run's folder."""
    parts, runs = [], []
    for path in {path.resolve(): path for path in paths}.values():
        if path.is_file():
            name = path.resolve().parent.name if path.stem == "results" else path.stem
            parts.append(Study(name, read_results(path).assign(folder=""), SweepKeys.within))
        elif SweepFolder(path).manifest.exists():
            parts.append(_read_sweep(SweepFolder(path)))
        elif (path / CONFIG).exists():
            runs.append(RunFolder(path))
        elif path.exists():
            raise InputError(f"{path} is neither a run's folder nor a sweep's. For all runs in it, give {path}/*.")
        else:
            raise InputError(f"There is no file or folder {path}.")
    return combine([*parts, study_of_runs(runs, SweepKeys.within)] if runs else parts)


def _read_sweep(folder: SweepFolder) -> Study:
    manifest = folder.read()
    if not folder.results.exists():
        raise InputError(f"The sweep in {folder.path} has no results yet.")
    results = read_results(folder.results)
    runs = [folder.runs / Path(run).name for run in results["run"]]
    results["folder"] = [str(run) if RunFolder(run).finished else "" for run in runs]

    notes = list(manifest.notes)
    for run in dict.fromkeys(run for run, status in zip(runs, results["status"], strict=True) if status == "failed"):
        log = folder.failure(run)
        cause = log.read_text(encoding="utf-8").partition("\n")[0] if log.exists() else "its log is gone."
        notes.append(f"{run.name} failed: {cause}")
    if waiting := results.loc[results["status"] == "waiting", "run"].nunique():
        notes.append(f"The sweep is not finished: {counted(waiting, 'run')} to go.")
    recipes = [Recipe.of(manifest.name, "sweep", folder.design)] if folder.design.exists() else []
    return Study(manifest.name, results, manifest.within, notes, recipes)
