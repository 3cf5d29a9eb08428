"""`afed audit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from afed_lightning.cli.measuring import GROUP_KEYS, parse, sites_link
from afed_lightning.cli.options import Parser, lone
from afed_lightning.cli.outputs import console_beside, output_path
from afed_lightning.cli.results import show_evaluations, show_warnings
from afed_lightning.errors import InputError
from afed_lightning.files import write_json, write_text

_SETTLING = ("label", "positive", *GROUP_KEYS, "categorical")
_READING = ("path", "columns", "sheet", "decimal")
_PAGES = (".html", ".htm")


def main(argv: list[str]) -> None:
    parser = Parser("audit")
    parser.usage = "afed audit INPUT --prediction COLUMN --data.sensitive COLUMN... [options]"
    parser.add_argument("--prediction", required=True, metavar="COLUMN", help="The column of decisions.")
    parser.add_argument("--score", metavar="COLUMN", help="A column of scores, for the AUC and calibration.")
    parser.add_argument(
        "--selected",
        nargs="+",
        metavar="VALUE",
        help="The predictions that select, or a comparison such as '>=5'. By default, as for the label.",
    )
    parser.add_argument("--out", metavar="FILE", help="Write every figure as .json, or a page as .html.")
    options, config = parse(parser, argv, (*_SETTLING, *_READING), "A table, or a folder with one file a site.")
    out = output_path(options.out, [options.input, *(options.config or [])]) if options.out else None
    if out and out.suffix.lower() not in ("", ".json", *_PAGES):
        raise InputError(f"--out must name a .json or an .html file, not {options.out!r}.")
    from afed_lightning.reports.audit import audit_page, findings
    from afed_lightning.runs.audit import Audited, audit_rows, audit_sites
    from afed_lightning.runs.counting import OUTSIDE_PRIVACY

    audited, data = Audited(options.prediction, options.score, lone(options.selected)), config.data
    console = console_beside(out)
    audited.check(data)
    if options.input:
        found = audit_rows(options.input, data, audited)
    else:
        with sites_link(config, "audit", _SETTLING, **asdict(audited)) as transport:
            found = audit_sites(transport, data, audited)
    if config.privacy.epsilon is not None:
        found["warnings"].append(OUTSIDE_PRIVACY)

    selected = None if found["selected"] is None else str(found["selected"])
    if selected:
        console.print(f"A row counts as selected where {audited.prediction} is {selected}.", soft_wrap=True)
    show_evaluations(console, {"value": found})
    for sentences in findings(found, data.sensitive):
        console.print(" ".join(sentences), soft_wrap=True)
    show_warnings(console, found["warnings"])
    if out and out.suffix.lower() in _PAGES:
        about: dict[str, Any] = {"prediction": audited.prediction, "label": data.label, "selected": selected}
        source = Path(options.input).name if options.input else "the sites' rows"
        write_text(out, audit_page(found, source=source, sensitive=data.sensitive, separate=data.separate, **about))
    elif out:
        write_json(out, found)
    if out:
        console.print(f"Wrote {out}", soft_wrap=True)
