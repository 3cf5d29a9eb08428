"""What `afed evaluate` and `afed audit` share: rows in a file or at real sites, and the `data.*` keys."""

from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

from jsonargparse import Namespace

from afed_lightning.cli.options import Parser
from afed_lightning.config import Config, DataConfig
from afed_lightning.config.keys import keys_of
from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import InputError
from afed_lightning.federation.transport import Transport
from afed_lightning.runs.resolve import resolve

GROUP_KEYS = ("sensitive", "separate", "groups", "cuts", "site", "unit", "min_count")


def parse(parser: Parser, argv: list[str], keys: tuple[str, ...], about_input: str) -> tuple[Namespace, Config]:
    """With flags for these `data.*` keys, and for `serve.*`."""
    parser.add_argument("input", nargs="?", metavar="INPUT", help=f"{about_input} With serve.keys there is none.")
    offered = {f"data.{key}": keys_of(DataConfig)[f"data.{key}"] for key in keys} | keys_of(ServeConfig)
    options, files, flags = parser.parse(argv, offered)
    config = resolve(*files, flags)
    if "path" in keys and not config.serve.keys:
        options.input = options.input or config.data.path
    if config.serve.keys and options.input:
        raise InputError("With serve.keys the rows are at the sites, so there is no INPUT.")
    if not config.serve.keys and not options.input:
        raise InputError("Name the INPUT, or give serve.keys and serve.address for rows at real sites.")
    return options, config


def sites_link(config: Config, kind: str, keys: tuple[str, ...], **more: Any) -> AbstractContextManager[Transport]:
    """The sites are shown these `data.*` keys, and `more`, when they are asked to agree."""
    from afed_lightning.sites.job import Job
    from afed_lightning.sites.transport import open_transport

    data = asdict(config.data)
    return open_transport(config.serve, Job(kind, {f"data.{key}": data[key] for key in keys if key != "site"} | more))
