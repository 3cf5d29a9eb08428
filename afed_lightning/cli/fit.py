"""`afed fit`."""

import shlex

from afed_lightning.cli.options import Parser, parse_with_config
from afed_lightning.errors import InputError

#: What most people need. `--help` lists these first.
COMMON = (
    *("data.path", "data.label", "data.positive", "data.sensitive", "data.site", "data.drop"),
    *("method.name", "method.budget", "method.fairness", "decision.share", "out", "resume"),
)
NOTHING_GIVEN = "Say what to train on: `--config adult`, or `--data.path FILE --data.label X --data.sensitive Y`."
_EXAMPLES = (
    "--config adult",
    "--data.path loans.csv --data.label repaid --data.sensitive sex --method.name scorecard",
)


def main(argv: list[str]) -> None:
    _, files, flags = parse_with_config(Parser("fit", _EXAMPLES, COMMON), argv)
    if not files and not flags:
        raise InputError(NOTHING_GIVEN)
    from afed_lightning.cli.results import console, show_summary
    from afed_lightning.jobs.fit import fit
    from afed_lightning.jobs.runtime import keep_freed_memory

    keep_freed_memory()
    result = fit(*files, flags)
    if not result.written_here:
        return
    out = console()
    show_summary(out, result.summary, argv, result.folder)
    out.print(f"Run folder: {result.folder}", soft_wrap=True)
    if offline := sorted(result.folder.glob("wandb/offline-run-*")):
        out.print(f"To upload the W&B log: {shlex.join(['wandb', 'sync', *map(str, offline)])}", soft_wrap=True)
