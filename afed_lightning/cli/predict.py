"""`afed predict`."""

from typing import Any

from afed_lightning.cli.applying import model_parser, open_model
from afed_lightning.cli.outputs import output_path
from afed_lightning.files import replacing, spreadsheet_text


def main(argv: list[str]) -> None:
    parser = model_parser("predict")
    parser.add_argument("--out", required=True, metavar="FILE", help="The CSV to write: `score` and `prediction`.")
    parser.add_argument("--keep", nargs="+", default=[], metavar="COLUMN", help="Columns to carry over, such as an id.")
    options = parser.parse_args(argv)
    out, model = output_path(options.out, [options.input], [options.run]), open_model(options)
    from afed_callbacks.progress import counter
    from afed_lightning.cli.results import console, show_warnings

    rows = 0
    notes: dict[str, None] = {}
    with (
        replacing(out) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
        counter() as report,
    ):
        for part, said in model._predictions(options.input, options.budget, options.keep, report):
            for name in part.select_dtypes(exclude=["number", "bool"]):
                part[name] = part[name].map(_as_text)
            header = [spreadsheet_text(name) for name in part] if file.tell() == 0 else False
            part.to_csv(file, index=False, header=header, lineterminator="\r\n")
            rows += len(part)
            notes |= dict.fromkeys(said)
    show_warnings(console(), list(notes))
    print(f"Wrote {rows:,} rows to {out}")


def _as_text(value: Any) -> Any:
    return spreadsheet_text(value) if isinstance(value, str) else value
