"""Checking a command's `--out` before any work is done, so that it destroys nothing."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console

from afed_lightning.config.layers import to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.folder import BACKBONE, CONFIG, HISTORY, MODEL, SUMMARY
from afed_lightning.terminal import make_console

_Paths = Iterable[str | Path | None]


def output_path(out: str | Path, inputs: _Paths = (), runs: _Paths = (), flag: str = "--out") -> Path:
    """`out`, with its folder made. It may replace no input, no file of a run, and nothing that a run was trained on."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{flag} {path} is a folder. Name a file.")
    kept = [(Path(source).expanduser(), "the input") for source in inputs if source]
    kept += [entry for run in runs if run for entry in _parts_of(Path(run).expanduser())]
    for source, what in kept:
        if _holds(source, path):
            raise InputError(f"{flag} {path} is {'inside ' * source.is_dir()}{what}. Name another file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder for {flag} {path}: {error.strerror}.") from None
    return path


def console_beside(out: Path | None) -> Console:
    """For a command's messages. They go to standard error when `out` is standard output."""
    return make_console(stderr=out is not None and _same_file(out, Path("/dev/stdout")))


def _parts_of(run: Path) -> Iterator[tuple[Path, str]]:
    names = (CONFIG, HISTORY, MODEL, SUMMARY, BACKBONE, "answers", "wandb")
    for path in [*(run / name for name in names), *run.glob("*.safetensors")]:
        yield path, f"the run's {path.name} folder" if path.is_dir() else "a file of the run"
    keys = to_layer(run / CONFIG) if (run / CONFIG).is_file() else {}
    for key in ("data.path", "data.test_path"):
        if keys.get(key):
            yield Path(keys[key]), "the data that the run was trained on"


def _holds(source: Path, path: Path) -> bool:
    """Whether writing `path` would change what is read from a file or a folder."""
    source, path = (Path(os.path.realpath(name)) for name in (source, path))
    if not source.is_dir():
        return path == source or _same_file(path, source)
    if path.exists():
        return path.is_relative_to(source) or any(_same_file(path, entry) for entry in source.iterdir())
    # A new table among the sites' files would be taken for one more site.
    return path.parent == source and path.suffix == ".csv" and any(source.glob("*.csv"))


def _same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)
