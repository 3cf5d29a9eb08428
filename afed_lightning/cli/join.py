"""`afed join`."""

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from afed_lightning.cli.options import Parser, import_plugins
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
    "privacy.epsilon": "The most ε that any of this site's rows may spend, over all jobs. It is remembered.",
    "privacy.delta": "The δ of that limit.",
}


def main(argv: list[str]) -> None:
    keys = {name: key for name, key in all_keys(MethodConfig).items() if name in (*SITE_KEYS, *_ABOUT)}
    keys |= {name: replace(keys[name], help=about) for name, about in _ABOUT.items()}
    import_plugins(parser := _parser(), argv)
    options, files, flags = parser.parse(argv, keys)
    given = {key: value for file in files for key, value in to_layer(file).items()} | flags
    if foreign := [key for key in given if key not in keys]:
        raise InputError(f"{foreign[0]} is not a site's to set. See `afed join --help` for the keys that are.")
    site_keys: Layer = {"data.drop": []} | {name: keys[name].convert(value) for name, value in given.items()}
    limit = PrivacyConfig(epsilon=site_keys.pop("privacy.epsilon", None), delta=site_keys.pop("privacy.delta", None))
    data = resolve(site_keys, {"model.backbone": None}).data
    if not data.path:
        raise InputError("Name this site's rows with --data.path.")
    for key, path in (("data.path", data.path), ("data.test_path", data.test_path)):
        if path and not Path(path).exists():
            raise InputError(f"There is no file or folder {path} ({key}).")
        site_keys[key] = path
    if not 0 < options.wait < math.inf:
        raise InputError(f"--wait must be a number of seconds above 0, not {options.wait:g}.")
    require_extra()
    from afed_lightning.cli.results import console, show_evaluations, show_warnings
    from afed_lightning.jobs.join import Joining
    from afed_lightning.jobs.runtime import keep_freed_memory
    from afed_lightning.sites.member import Member
    from afed_lightning.sites.policy import Policy

    keep_freed_memory()
    key_folder, roster, folder = (Path(options[name]).expanduser() for name in ("keys", "roster", "out"))
    member = Member(options.address, key_folder, roster, options.wait)
    policy = Policy.of_site(key_folder, options.policy and Path(options.policy).expanduser())
    results = Joining(member, site_keys, folder, options.share, limit, policy, partial(_agree, yes=options.yes)).run()
    out = console()
    show_evaluations(out, results)
    for message in dict.fromkeys(limit["message"] for limit in results.get("all sites", {}).get("limits", [])):
        out.print(f"Over all sites: {message}", soft_wrap=True)
    show_warnings(out, results.get("this site", {}).get("warnings", []))
    out.print(f"This site's results, and the log of its responses: {folder}", soft_wrap=True)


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
    parser.add_argument(
        "--policy",
        metavar="FILE",
        help="This site's own rules, as YAML: min_sites, min_count, min_rows, methods, never, epsilon, same_sites, "
        "fingerprint. They are remembered in --keys until another file is given.",
    )
    parser.add_argument("--yes", action="store_true", help="Agree to the job without being asked.")
    parser.add_argument("--share", action="store_true", help="Let the coordinator see this site's own metrics.")
    parser.add_argument(
        "--wait", type=float, default=3600, metavar="SECONDS", help="To wait for the coordinator (3600)."
    )
    return parser
