"""Checking a command's `--out` before any work is done, so that it destroys nothing."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console

from afed_lightning.config.layers import to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.folder import BACKBONE, CONFIG, HISTORY, LATEST, MODEL, SUMMARY, WEIGHTS
from afed_lightning.terminal import make_console

_Paths = Iterable[str | Path | None]

#: What a command may write, with a pattern that the start of an earlier file of that kind matches.
_KINDS = {
    "evaluation": ("an evaluation", rb'\A\{\s*"rows":'),
    "page": ("a page", rb"(?i)\A\W*(!doctype )?html"),
    "predictions": ("a file of predictions", rb"(?m)(^|,)score,prediction\b|\A[^,;\t\n]*\s*\Z"),
    ".csv": ("a scorecard's table", rb"\A.*\brisk_points\b"),
    ".sql": ("a scorecard's query", rb"(?i)\bselect\b[\s\S]*\b(margin|points|input)"),
    ".onnx": ("an ONNX model", rb"\A\x08"),
}
_SNIFFED_BYTES = 2**22
#: A folder that holds one of these is a run's, or a real site's.
_MARKS_OF_A_RUN = (WEIGHTS, LATEST, "job.json", "answers.jsonl")
_OF_A_RUN = (CONFIG, HISTORY, MODEL, SUMMARY, BACKBONE, "answers", "sums", "wandb", "totals.json", *_MARKS_OF_A_RUN)


def output_path(
    out: str | Path, inputs: _Paths = (), runs: _Paths = (), flag: str = "--out", kind: str | None = None
) -> Path:
    """`out`, with its folder made. It may replace no input, no file of any run, and no file of another kind.

    Args:
        out: The file to write.
        inputs: The files and folders that the command reads.
        runs: The runs that it reads. The data that they were trained on is kept too.
        flag: The option that named `out`.
        kind: What will be written: `evaluation`, `page`, `predictions`, or an export's suffix.
    """
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{flag} {path} is a folder. Name a file.")
    around = [folder for folder in Path(os.path.realpath(path)).parents if _is_run(folder)]
    kept = [(Path(source).expanduser(), "the input") for source in inputs if source]
    kept += [entry for run in (*runs, *around) if run for entry in _parts_of(Path(run).expanduser())]
    for source, what in kept:
        if _holds(source, path):
            raise InputError(f"{flag} {path} is {'inside ' * source.is_dir()}{what}. Name another file.")
    try:
        if kind in _KINDS and path.is_file() and not _same_file(path, Path("/dev/stdout")):
            with path.open("rb") as file:
                start, (name, pattern) = file.read(_SNIFFED_BYTES), _KINDS[kind]
            if start.strip() and not re.search(pattern, start):
                raise InputError(f"{flag} {path} exists, and is not {name}. Name another file, or remove that one.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {flag} {path}: {error.strerror}.") from None
    return path


def is_page(out: str | Path | None) -> bool:
    return out is not None and Path(out).suffix.lower() in (".html", ".htm")


def console_beside(out: Path | None) -> Console:
    """For a command's messages. They go to standard error when `out` is standard output."""
    return make_console(stderr=out is not None and _same_file(out, Path("/dev/stdout")))


def _is_run(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _MARKS_OF_A_RUN)  # noqa: PTH113


def _parts_of(run: Path) -> Iterator[tuple[Path, str]]:
    names = [*_OF_A_RUN, "evaluation.json"] if (run / "answers.jsonl").exists() else _OF_A_RUN
    for path in [*(run / name for name in names), *run.glob("*.safetensors")]:
        yield path, f"the run's {path.name} folder" if path.is_dir() else f"a file of the run in {run}"
    try:
        keys = to_layer(run / CONFIG) if (run / CONFIG).is_file() else {}
    except InputError:
        return
    for key in ("data.path", "data.test_path"):
        if isinstance(keys.get(key), str):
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
