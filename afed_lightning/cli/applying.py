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
