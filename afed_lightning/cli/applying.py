"""The arguments that `afed predict`, `afed evaluate` and `afed export` share."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from afed_lightning.cli.options import Parser
from afed_lightning.errors import InputError
from afed_lightning.jobs.runtime import keep_freed_memory
from afed_lightning.runs.folder import MODEL, WEIGHTS, RunFolder

if TYPE_CHECKING:
    from afed_lightning.runs.model import Model

INPUT = "A table or a folder of them, or for a picture model also a picture or a folder of them."


def model_parser(command: str) -> Parser:
    parser = Parser(command)
    parser.add_argument("run", metavar="RUN", help="The run folder.")
    parser.add_argument("--budget", type=float, help="Apply another point of a `budget` run's front.")
    parser.add_argument("--site", help="Whose model to use under `local`, or whose rule under method.site_budget.")
    return parser


def open_model(options: Namespace) -> "Model":
    """Check the paths first, since loading imports torch."""
    folder = RunFolder(Path(options.run))
    folder.read_json(MODEL)
    folder.file(WEIGHTS)
    if options.get("input") and not Path(options.input).expanduser().exists():
        raise InputError(f"There is no file or folder {options.input}.")
    keep_freed_memory()
    with _uncollected():
        from afed_lightning.runs.model import load
    return load(options.run, site=options.site)


@contextmanager
def _uncollected() -> Iterator[None]:
    """What torch's import makes never dies. Searching it for garbage, then and at exit, would cost over a second."""
    first = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
        gc.enable()
