"""The arguments that `afed predict` and `afed evaluate` share."""

from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from afed_lightning.cli.options import Parser
from afed_lightning.errors import InputError

if TYPE_CHECKING:
    from afed_lightning.runs.model import Model


def model_parser(command: str) -> Parser:
    parser = Parser(command)
    parser.add_argument("run", metavar="RUN", help="The run folder.")
    parser.add_argument("input", metavar="INPUT", help="A table, or for a picture model also a picture or a folder.")
    parser.add_argument("--budget", type=float, help="Apply another point of a `budget` run's front.")
    parser.add_argument("--site", help="Whose model to use, for a run of `local`.")
    return parser


def open_model(options: Namespace) -> "Model":
    """Check the paths first, since loading imports torch."""
    from afed_lightning.runs.folder import MODEL, RunFolder

    RunFolder(Path(options.run)).read_json(MODEL)
    if not Path(options.input).expanduser().exists():
        raise InputError(f"There is no file or folder {options.input}.")
    from afed_lightning.runs.model import load

    return load(options.run, site=options.site)


def output_path(options: Namespace) -> Path:
    """`--out`, with its folder made. It may replace neither the input nor a file of the run."""
    from afed_lightning.runs.folder import CONFIG, HISTORY, MODEL, SUMMARY, WEIGHTS

    out = Path(options.out).expanduser()
    kept = [
        Path(options.input),
        *(Path(options.run, name) for name in (CONFIG, HISTORY, MODEL, SUMMARY, WEIGHTS)),
    ]
    if out.is_dir() or out.resolve() in [path.expanduser().resolve() for path in kept]:
        raise InputError(f"--out {out} is a folder, the input or a file of the run. Name a new file.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder for --out {out}: {error.strerror}.") from None
    return out
