"""`afed predict`."""

from typing import TYPE_CHECKING

from afed_lightning.cli.applying import INPUT, model_parser, open_model, rule_notes
from afed_lightning.cli.outputs import console_beside, output_path
from afed_lightning.cli.results import show_warnings
from afed_lightning.files import replacing, spreadsheet_text

if TYPE_CHECKING:
    import pandas as pd


def main(argv: list[str]) -> None:
    parser = model_parser("predict")
    parser.add_argument("input", metavar="INPUT", help=INPUT)
    parser.add_argument("--out", required=True, metavar="FILE", help="The CSV to write: `score` and `prediction`.")
    parser.add_argument("--keep", nargs="+", default=[], metavar="COLUMN", help="Columns to carry over, such as an id.")
    parser.add_argument(
        "--reasons", type=int, metavar="N", help="Add the margin that decides, and the N columns that moved it most."
    )
    options = parser.parse_args(argv)
    out, model = output_path(options.out, [options.input], [options.run]), open_model(options)
    from afed_callbacks.progress import counter

    rows, notes, console = 0, dict.fromkeys(rule_notes(model, options.budget)), console_beside(out)
    with replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file, counter() as report:
        chunks = model.predictions(options.input, options.budget, options.keep, options.reasons, report)
        for number, (part, said) in enumerate(chunks):
            header = number == 0 and [spreadsheet_text(name) for name in part]
            _as_text(part).to_csv(file, index=False, header=header, lineterminator="\r\n")
            rows += len(part)
            notes |= dict.fromkeys(said)
    if options.reasons is None and model.scorer.classifier.decision.budget is not None:
        notes["Under this model's rule the score alone does not decide. --reasons adds the margin that does."] = None
    show_warnings(console, list(notes))
    console.print(f"Wrote {rows:,} rows to {out}", soft_wrap=True)


def _as_text(part: "pd.DataFrame") -> "pd.DataFrame":
    """So that a spreadsheet runs no cell as a formula. Only the few that start oddly are looked at one by one."""
    for name in part.select_dtypes(exclude=["number", "bool"]):
        odd = part[name].notna() & part[name].astype(str).str.match(r"[^0-9A-Za-z<>]")
        if odd.any():
            cells = part[name][odd]
            part.loc[odd, name] = cells.map({cell: spreadsheet_text(str(cell)) for cell in cells.unique()})
    return part
