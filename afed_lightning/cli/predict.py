"""`afed predict`."""

from typing import TYPE_CHECKING

from afed_lightning.cli.applying import INPUT, add_selection, model_parser, open_model
from afed_lightning.cli.outputs import console_beside, output_path
from afed_lightning.cli.results import show_warnings
from afed_lightning.files import replacing, spreadsheet_text

if TYPE_CHECKING:
    import pandas as pd


def main(argv: list[str]) -> None:
    parser = model_parser("predict", "runs/loans new.csv --keep id --reasons 4 --principal --out decisions.csv")
    parser.add_argument("input", metavar="INPUT", help=INPUT)
    parser.add_argument("--out", required=True, metavar="FILE", help="The CSV to write: `score` and `prediction`.")
    parser.add_argument("--keep", nargs="+", default=[], metavar="COLUMN", help="Columns to carry over, such as an id.")
    parser.add_argument(
        "--reasons", type=int, metavar="N", help="Add the margin that decides, and the N columns that moved it most."
    )
    parser.add_argument("--principal", action="store_true", help="Only the reasons that pushed toward the decision.")
    add_selection(parser, "the rows, whatever their weights")
    parser.add_argument("--data.sheet", metavar="NAME", help="The sheet to read from a workbook.")
    options = parser.parse_args(argv)
    out, model = output_path(options.out, [options.input], [options.run], kind="predictions"), open_model(options)
    import pandas as pd

    from afed_callbacks.progress import counter

    rows, selected, notes, console = 0, 0, dict.fromkeys(model.rule_notes(options.budget)), console_beside(out)
    asked = {key: options[key] for key in ("principal", "share", "threshold")} | {"sheet": options["data.sheet"]}
    with replacing(out) as scratch, scratch.open("wb") as file, counter() as report:
        chunks = model.predictions(options.input, options.budget, options.keep, options.reasons, report, **asked)
        for number, (part, said) in enumerate(chunks):
            if number == 0:
                file.write(csv_lines(pd.DataFrame([list(part)])))
            file.write(csv_lines(part, fractions=tuple(name for name in part if name not in options.keep)))
            rows += len(part)
            selected += (part["prediction"] == model.classes[1]).sum()
            notes |= dict.fromkeys(said)
    predictor = model.predictor.within(options.budget)
    ruled = predictor.decision.budget is not None and not predictor.check_movable(options.share, options.threshold)
    if ruled and options.reasons is None:
        notes["Under this model's rule the score alone does not decide. --reasons adds the margin that does."] = None
    if out.suffix.lower() not in ("", ".csv", ".txt"):
        notes[f"{out.name} is plain CSV, whatever its name says."] = None
    show_warnings(console, list(notes))
    if rows and len(model.classes) == 2:
        console.print(f"Selected {selected:,} of {rows:,} rows ({selected / rows:.1%}).")
    console.print(f"Wrote {rows:,} rows to {out}", soft_wrap=True)


def csv_lines(frame: "pd.DataFrame", fractions: tuple[str, ...] = ()) -> bytes:
    """Cells are written as `str` gives them, but Arrow formats the columns of `fractions`. No text is a formula.

    pandas would format each cell in Python, and Arrow's own writer would quote all text.
    """
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    def text(values: pd.Series) -> pa.Array:
        codes, distinct = pd.factorize(values)
        cells = pa.array(distinct.astype(str).to_numpy(), pa.string())
        odd = pc.match_substring_regex(cells, r'^[^0-9A-Za-z]|[",\r\n]')
        tidied = pa.array([_quoted(spreadsheet_text(cell)) for cell in cells.filter(odd).to_pylist()], pa.string())
        return pc.replace_with_mask(cells, odd, tidied).take(pa.array(codes, mask=codes < 0))

    columns = [
        pa.array(values).cast(pa.string()) if name in fractions and values.dtype.kind == "f" else text(values)
        for name, values in frame.items()
    ]
    lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
    return "\r\n".join([*lines.to_pylist(), ""]).encode()


def _quoted(cell: str) -> str:
    return '"{}"'.format(cell.replace('"', '""')) if any(mark in cell for mark in '",\r\n') else cell
