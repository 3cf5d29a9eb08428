"""`afed sweep`: compare methods over their settings and seeds."""

import shlex
import signal
from argparse import SUPPRESS
from typing import TYPE_CHECKING, Any

from afed_lightning.cli import plugins_in
from afed_lightning.cli.options import Parser, parse_with_config
from afed_lightning.config.keys import keys_of
from afed_lightning.errors import InputError
from afed_lightning.methods import registry
from afed_lightning.sweeps.design import SweepKeys

if TYPE_CHECKING:
    from rich.console import Console

    from afed_lightning.sweeps.folder import SweepFolder
    from afed_lightning.sweeps.plan import Plan


def main(argv: list[str]) -> int:
    options, files, flags = parse_with_config(_parser(), argv)
    for name in ("methods", "seeds"):
        if name in options:
            flags[name] = ",".join(options[name])
    flags |= {name: options[name] for name in ("name", "within", "rank_by") if name in options}
    flags |= {name: dict(_axis(name, text) for text in options.get(name) or []) for name in ("grid", "tune")}

    from afed_lightning.jobs.runtime import keep_freed_memory
    from afed_lightning.sweeps.inputs import Inputs
    from afed_lightning.sweeps.sweep import prepare, run_sweep
    from afed_lightning.terminal import make_console

    console = make_console()
    plan, folder = prepare([*files, flags], Inputs())
    if options.dry_run:
        _list_runs(console, plan, folder)
        return 0

    plugins = [word for file in plugins_in(argv) for word in ("--plugin", file)]
    again, signals = shlex.join(["afed", "sweep", "--resume", str(folder.path), *plugins]), [signal.SIGINT]

    def interrupt(number: int, frame: Any) -> None:
        signals.append(signal.Signals(number))
        raise KeyboardInterrupt

    keep_freed_memory()
    usual = signal.signal(signal.SIGTERM, interrupt)
    try:
        result = run_sweep(plan, folder, options.workers, console)
    except KeyboardInterrupt:
        make_console(stderr=True).print(f"afed: stopped. To go on: {again}", soft_wrap=True)
        return 128 + signals[-1]
    finally:
        signal.signal(signal.SIGTERM, usual)

    console.print(f"\nResults: {folder.results}", soft_wrap=True)
    if folder.report.exists():
        console.print(f"Report:  {folder.report}", soft_wrap=True)
    places = [place for place in ("wandb/offline-run-*", "runs/*/wandb/offline-run-*") if any(folder.path.glob(place))]
    if places:
        patterns = " ".join(f"{shlex.quote(str(folder.path))}/{place}" for place in places)
        console.print(f"To upload to W&B: wandb sync {patterns}", soft_wrap=True)
    if result.failed:
        message = f"afed: {len(result.failed)} of the runs failed; see {folder.logs}. To try them again: {again}"
        make_console(stderr=True).print(message, soft_wrap=True)
    return 1 if result.failed else 0


def _parser() -> Parser:
    parser, keys = Parser("sweep"), keys_of(SweepKeys)
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": SUPPRESS}
    methods = f"The methods to compare, or `all`. (default {', '.join(registry.COMPARED)})"
    parser.add_argument("--methods", metavar="NAME", help=methods, **many)
    parser.add_argument("--seeds", metavar="N", help=f"The seeds. {keys['seeds'].help} (default 0 1 2)", **many)
    parser.add_argument("--grid", metavar="KEY=A,B", help="Repeat the comparison at each value of a key.", **many)
    tune = "Give each method the best of these values, chosen on validation rows in equally many trials."
    parser.add_argument("--tune", metavar="KEY=A,B", help=tune, **many)
    parser.add_argument("--within", metavar="GAP", default=SUPPRESS, help=keys["within"].help)
    parser.add_argument("--rank-by", "--rank_by", metavar="METRIC", default=SUPPRESS, help=keys["rank_by"].help)
    parser.add_argument("--name", metavar="TEXT", default=SUPPRESS, help=keys["name"].help)
    workers = "Runs at once; by default one a GPU, or else one a core. 0 trains in this process."
    parser.add_argument("--workers", type=int, metavar="N", help=workers)
    parser.add_argument("--dry-run", action="store_true", help="List the runs, and train nothing.")
    return parser


def _axis(flag: str, text: str) -> tuple[str, str]:
    key, _, values = text.partition("=")
    if not values:
        raise InputError(f"--{flag} takes a key and its values, such as train.lr=0.01,0.1, not {text!r}.")
    return key, values


def _list_runs(console: "Console", plan: "Plan", folder: "SweepFolder") -> None:
    from afed_lightning.reports.wording import counted
    from afed_lightning.runs.folder import RunFolder

    folders = folder.assign(plan.runs)
    finished = [run for run, path in folders.items() if RunFolder(path).finished]
    for run, path in folders.items():
        state = "finished" if run in finished else "resume" if path.exists() else "new"
        console.print(f"{state:<9}{run.title}", soft_wrap=True)
    total = f"{counted(len(folders), 'run')} in {folder.path}, {len(folders) - len(finished)} to train."
    for line in [*plan.notes, total]:
        console.print(line, soft_wrap=True)
