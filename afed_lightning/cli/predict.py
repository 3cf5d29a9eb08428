"""`afed predict`."""

from afed_lightning.cli.applying import INPUT, model_parser, open_model
from afed_lightning.cli.outputs import console_beside, output_path
from afed_lightning.cli.results import show_warnings
from afed_lightning.files import replacing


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
    from afed_lightning.cli.csv_lines import csv_lines, header_line

    rows, notes, console = 0, dict.fromkeys(model.rule_notes(options.budget)), console_beside(out)
    with replacing(out) as scratch, scratch.open("wb") as file, counter() as report:
        chunks = model.predictions(options.input, options.budget, options.keep, options.reasons, report)
        for number, (part, said) in enumerate(chunks):
            if number == 0:
                file.write(header_line(part))
            file.write(csv_lines(part, fractions=tuple(name for name in part if name not in options.keep)))
            rows += len(part)
            notes |= dict.fromkeys(said)
    if options.reasons is None and model.predictor.decision.budget is not None:
        notes["Under this model's rule the score alone does not decide. --reasons adds the margin that does."] = None
    if out.suffix.lower() not in ("", ".csv", ".txt"):
        notes[f"{out.name} is plain CSV, whatever its name says."] = None
    show_warnings(console, list(notes))
    console.print(f"Wrote {rows:,} rows to {out}", soft_wrap=True)
