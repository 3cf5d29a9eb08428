"""`afed keys`."""

import shlex
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from afed_lightning.cli import COMMANDS
from afed_lightning.errors import InputError
from afed_lightning.sites import require_extra

if TYPE_CHECKING:
    from afed_lightning.sites.roster import Roster


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: list[str]) -> None:
    options = _parser().parse_args(argv)
    require_extra()
    from afed_lightning.sites import keys

    folder = options.folder.expanduser()
    if options.action == "admit":
        if not 1 <= options.days <= keys.AUTHORITY_DAYS:
            raise InputError(f"--days must be from 1 to {keys.AUTHORITY_DAYS}, not {options.days}.")
        _show(keys.admit(folder, options.requests, options.days), folder / keys.ROSTER)
    elif options.action == "remove":
        _show(keys.remove(folder, options.name), folder / keys.ROSTER)
    elif options.action == "rotate":
        site = keys.rotate(folder)
        print(
            f"{site} has a new key, with the same ledger and policy. Send {folder / keys.REQUEST} to the coordinator."
        )
        print(f"There, run `afed keys remove DIR {shlex.quote(site)}` and then `afed keys admit DIR {keys.REQUEST}`.")
        print("That changes the roster's fingerprint, also for any policy that pins it.")
    elif options.site is not None:
        request = keys.new_site(folder, options.site)
        print(f"Made the key of {options.site}. Send {request} to the coordinator; {keys.KEY} stays here.")
    else:
        keys.new_coordinator(folder, options.host)
        print(f"Made the coordinator's key. Add sites with: afed keys admit {shlex.quote(str(folder))} REQUEST...")


def _parser() -> ArgumentParser:
    parser = _Parser(prog="afed keys", description=COMMANDS["keys"])
    actions = parser.add_subparsers(dest="action", required=True)
    new = actions.add_parser("new", help="Make a private key, which never leaves its folder.")
    admit = actions.add_parser("admit", help="Put sites on the coordinator's roster, or renew them.")
    remove = actions.add_parser("remove", help="Take a site off the coordinator's roster.")
    rotate = actions.add_parser("rotate", help="Give a site a new key, keeping its ledger and its policy.")
    rotate.add_argument("folder", type=Path, metavar="DIR", help="The site's folder.")
    new.add_argument("folder", type=Path, metavar="DIR", help="The folder to make.")
    role = new.add_mutually_exclusive_group(required=True)
    role.add_argument("--host", metavar="NAME", help="For the coordinator: the name of its host.")
    role.add_argument("--site", metavar="NAME", help="For a site: its name in the consortium.")
    for action in (admit, remove):
        action.add_argument("folder", type=Path, metavar="DIR", help="The coordinator's folder.")
    admit.add_argument("requests", type=Path, nargs="+", metavar="REQUEST", help="A site's request.pem.")
    admit.add_argument("--days", type=int, default=365, help="How long their certificates hold (365).")
    remove.add_argument("name", metavar="NAME", help="The site.")
    return parser


def _show(roster: "Roster", path: Path) -> None:
    for site, certificate in sorted(roster.sites.items()):
        print(f"  {site}, until {certificate.not_valid_after_utc:%Y-%m-%d}")
    print(f"Roster fingerprint: {roster.fingerprint}")
    print(f"Send {path} to every site. Have them compare the fingerprint with you by another route, such as by phone.")
