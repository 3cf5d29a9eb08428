"""What `predict`, `evaluate`, `export` and `audit` share: a model, and rows here or at real sites."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsonargparse import Namespace

from afed_lightning.cli.options import Parser
from afed_lightning.config import Config, DataConfig
from afed_lightning.config.keys import keys_of
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import InputError
from afed_lightning.federation.transport import Transport
from afed_lightning.jobs.runtime import keep_freed_memory
from afed_lightning.runs.folder import MODEL, WEIGHTS, RunFolder
from afed_lightning.runs.resolve import resolve

if TYPE_CHECKING:
    from afed_lightning.runs.model import Model

INPUT = "A table or a folder of them, or for an image model also an image or a folder of them."
#: The `data.*` keys that say how rows are counted.
COUNTING_KEYS = ("sensitive", "separate", "groups", "cuts", "site", "unit", "weight", "control", "min_count")


def model_parser(command: str, *examples: str) -> Parser:
    parser = Parser(command, examples)
    parser.add_argument("run", metavar="RUN", help="The run folder.")
    parser.add_argument("--budget", type=float, help="Apply another point of the run's front.")
    parser.add_argument("--site", help="Whose model or rule to use, if the run has one for each site.")
    return parser


def add_selection(parser: Parser, counted: str) -> None:
    condition = "It is refused if it would void one of the model's limits."
    parser.add_argument("--share", type=float, help=f"Select the top share of {counted}. {condition}")
    parser.add_argument("--threshold", type=float, help=f"Select the rows whose score is above this. {condition}")


def open_model(options: Namespace) -> "Model":
    """Check the paths first, since loading a network imports torch."""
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
    """What an import makes never dies. After torch's, searching it for garbage would cost over a second."""
    first = "afed_lightning.runs.model" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
        gc.enable()


def parse_rows(parser: Parser, argv: list[str], keys: tuple[str, ...], about_input: str) -> tuple[Namespace, Config]:
    """Add INPUT and flags for these `data.*` keys, `privacy.*` and `serve.*`, and parse."""
    parser.add_argument("input", nargs="?", metavar="INPUT", help=f"{about_input} With serve.keys there is none.")
    offered = {f"data.{key}": keys_of(DataConfig)[f"data.{key}"] for key in keys}
    options, files, flags = parser.parse(argv, offered | keys_of(PrivacyConfig) | keys_of(ServeConfig))
    config = resolve(*files, flags)
    if "path" in keys and not config.serve.keys:
        options.input = options.input or config.data.path
    if config.serve.keys and options.input:
        raise InputError("With serve.keys the rows are at the sites, so there is no INPUT.")
    if not config.serve.keys and not options.input:
        raise InputError("Name the INPUT, or give serve.keys and serve.address for rows at real sites.")
    return options, config


@contextmanager
def real_sites(config: Config, kind: str, keys: tuple[str, ...], **more: Any) -> Iterator[Transport]:
    """The sites are shown these `data.*` keys, any `privacy.*` keys and `more`, when they are asked to agree."""
    from afed_lightning.privacy.transport import Privacy
    from afed_lightning.sites.job import Job
    from afed_lightning.sites.transport import open_transport

    settings = {f"data.{key}": value for key, value in asdict(config.data).items() if key in keys and key != "site"}
    settings |= {f"privacy.{key}": value for key, value in asdict(config.privacy).items() if value is not None}
    with open_transport(config.serve, Job(kind, settings | more)) as transport:
        yield Privacy(config).server(transport)
