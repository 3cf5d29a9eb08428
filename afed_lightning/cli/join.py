"""`afed join`."""

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from afed_lightning.cli.options import Parser
from afed_lightning.config import MethodConfig, PrivacyConfig
from afed_lightning.config.layers import Layer, to_layer
from afed_lightning.errors import InputError
from afed_lightning.runs.resolve import all_keys, resolve
from afed_lightning.sites import require_extra
from afed_lightning.sites.settings import SITE_KEYS
from afed_lightning.terminal import printable

_ABOUT = {
    "data.path": "This site's file, or a folder of files.",
    "data.drop": "Columns that this site keeps out.",
    "model.backbone": "A folder with this site's copy of the job's backbone, so that none is downloaded.",
    "privacy.epsilon": "The most ε that this site's file may spend, over all jobs. It is remembered.",
    "privacy.delta": "The δ of that limit.",
}


def main(argv: list[str]) -> None:
    keys = {name: key for name, key in all_keys(MethodConfig).items() if name in (*SITE_KEYS, *_ABOUT)}
    keys |= {name: replace(keys[name], help=about) for name, about in _ABOUT.items()}
    options, files, flags = _parser().parse(argv, keys)
    given = {key: value for file in files for key, value in to_layer(file).items()} | flags
    if foreign := [key for key in given if key not in keys]:
        raise InputError(f"{foreign[0]} is not a site's to set. See `afed join --help` for the keys that are.")
    own: Layer = {"data.drop": []} | {name: keys[name].convert(value) for name, value in given.items()}
    limit = PrivacyConfig(epsilon=own.pop("privacy.epsilon", None), delta=own.pop("privacy.delta", None))
    data = resolve(own, {"model.backbone": None}).data
    if not data.path:
        raise InputError("Name this site's rows with --data.path.")
    for key, path in (("data.path", data.path), ("data.test_path", data.test_path)):
        if path and not Path(path).exists():
            raise InputError(f"There is no file or folder {path} ({key}).")
        own[key] = path
    if not 0 < options.wait < math.inf:
        raise InputError(f"--wait must be a number of seconds above 0, not {options.wait:g}.")
    require_extra()
    from afed_lightning.cli.results import console, show_evaluations, show_warnings
    from afed_lightning.jobs.join import Joining
    from afed_lightning.jobs.runtime import keep_freed_memory
    from afed_lightning.sites.member import Member

    keep_freed_memory()
    own_keys, roster, folder = (Path(options[name]).expanduser() for name in ("keys", "roster", "out"))
    member = Member(options.address, own_keys, roster, options.wait)
    found = Joining(member, own, folder, options.share, limit, partial(_agree, yes=options.yes)).run()
    out = console()
    show_evaluations(out, found)
    for message in dict.fromkeys(limit["message"] for limit in found.get("all sites", {}).get("limits", [])):
        out.print(f"Over all sites: {message}", soft_wrap=True)
    show_warnings(out, found["this site"].get("warnings", []))
    out.print(f"This site's results, and the log of its answers: {folder}", soft_wrap=True)


def _agree(lines: list[str], yes: bool) -> bool:
    # The coordinator wrote some of this text, and must not be able to add lines to it.
    print("", *(printable(line).replace("\n", r"\n") for line in lines), "", sep="\n", flush=True)
    if yes:
        return True
    try:
        return input("Take part? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print("\nNo answer came. To agree without being asked, give --yes.", file=sys.stderr)
        return False


def _parser() -> Parser:
    parser = Parser("join")
    parser.add_argument("address", metavar="HOST:PORT", help="Where the coordinator listens.")
    parser.add_argument("--keys", required=True, metavar="DIR", help="This site's folder from `afed keys new`.")
    parser.add_argument("--roster", required=True, metavar="FILE", help="The coordinator's roster.json.")
    parser.add_argument("--out", required=True, metavar="DIR", help="For the results. To rejoin, give the same.")
    parser.add_argument("--yes", action="store_true", help="Agree to the job without being asked.")
    parser.add_argument("--share", action="store_true", help="Let the coordinator see this site's own figures.")
    parser.add_argument(
        "--wait", type=float, default=3600, metavar="SECONDS", help="To wait for the coordinator (3600)."
    )
    return parser
