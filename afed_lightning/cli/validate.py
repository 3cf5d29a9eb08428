"""`afed validate`."""

from typing import TYPE_CHECKING, Any

from afed_lightning.cli.fit import COMMON, NOTHING_GIVEN
from afed_lightning.cli.options import Parser, parse_with_config
from afed_lightning.errors import InputError

if TYPE_CHECKING:
    from rich.table import Table

_EXAMPLES = ("--config adult --method.name scorecard --folds 5", "--config hospitals.yaml --by site")


def main(argv: list[str]) -> None:
    parser = Parser("validate", _EXAMPLES, COMMON)
    parser.add_argument("--folds", type=int, metavar="N", help="How many folds (5). A unit's rows stay together.")
    parser.add_argument("--by", choices=["site"], help="Leave out each site in turn instead. Not at real sites.")
    options, files, flags = parse_with_config(parser, argv)
    if not files and not flags:
        raise InputError(NOTHING_GIVEN)
    from afed_lightning.cli.results import console, show_evaluations, show_notes
    from afed_lightning.jobs.runtime import keep_freed_memory
    from afed_lightning.validation import PAGE, validate

    keep_freed_memory()
    result = validate(*files, flags, folds=options.folds, by=options.by)
    out, evaluation = console(), result.evaluation
    show_evaluations(out, {"held out": evaluation})
    out.print("", _folds(evaluation), "", sep="\n")
    show_notes(out, evaluation)
    out.print(f"Results: {result.folder / PAGE}", soft_wrap=True)


def _folds(evaluation: dict[str, Any]) -> "Table":
    from afed_lightning.cli.results import number, table
    from afed_lightning.metrics.evaluation import is_rare

    leading = ("precision", "recall") if is_rare(evaluation) else ("accuracy",)
    names = [name for name in (*leading, "auc", f"{evaluation['fairness']}_gap") if name in evaluation["spread"]]
    folds = table("left out" if evaluation["by"] else "fold", "rows", *names)
    for fold in evaluation["folds"]:
        folds.add_row(fold["site"] or str(fold["fold"]), f"{fold['rows']:,}", *(number(n, fold[n]) for n in names))
    folds.add_row("standard deviation", "", *(number(name, evaluation["spread"][name]["std"]) for name in names))
    return folds
