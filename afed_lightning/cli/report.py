"""`afed report`: one HTML page about runs or sweeps, and its figures and table for a paper."""

from pathlib import Path

from afed_lightning.cli.options import Parser
from afed_lightning.cli.outputs import is_page, output_path
from afed_lightning.config.keys import keys_of
from afed_lightning.errors import InputError
from afed_lightning.files import write_text
from afed_lightning.reports.wording import GAPS, counted
from afed_lightning.sweeps.design import SweepKeys


def main(argv: list[str]) -> None:
    options = _parser().parse_args(argv)
    paths = [Path(source).expanduser() for source in options.sources]
    within = SweepKeys(within=keys_of(SweepKeys)["within"].convert(options.within)).within
    if options.out and not is_page(options.out):
        raise InputError(f"--out must name an .html file, not {options.out!r}. For figures, use --figures DIR.")
    if options.format and not options.figures:
        raise InputError("--format is that of the figures, so it needs --figures DIR.")

    from afed_lightning.reports.comparison import compare
    from afed_lightning.reports.comparison_charts import comparison_charts
    from afed_lightning.reports.ranking import print_ranking
    from afed_lightning.reports.report import write_report
    from afed_lightning.reports.table import WRITERS, make_table
    from afed_lightning.sweeps.folder import read_study
    from afed_lightning.terminal import make_console

    if options.table and Path(options.table).suffix.lower() not in WRITERS:
        raise InputError(f"--table must end in one of {', '.join(WRITERS)}, not {options.table!r}.")
    study, console = read_study(paths), make_console()
    study.goal = study.goal.but(within, options.rank_by)
    panels = compare(study.results, study.goal, options.fairness)
    if not panels:
        raise InputError(f"There is no finished run in {', '.join(options.sources)}.")
    sources = [
        file for path in paths for file in ([path / "results.csv", path / "fronts.csv"] if path.is_dir() else [path])
    ]
    runs = [folder for folder in study.results["folder"].unique() if folder]
    table = options.table and output_path(options.table, sources, runs, "--table")
    print_ranking(console, panels)
    console.print()

    if options.out or not (options.figures or table):
        home = paths[0] if len(paths) == 1 and paths[0].is_dir() else Path()
        page = output_path(options.out or home / "report.html", kind="page")
        write_report(page, study, panels)
        console.print(f"Report: {page}", soft_wrap=True)
    if table:
        write_text(table, WRITERS[table.suffix.lower()](make_table(panels)))
        console.print(f"Table: {table}", soft_wrap=True)
    if options.figures:
        from afed_lightning.reports.figures import save_figures

        folder = Path(options.figures).expanduser()
        files = save_figures(comparison_charts(panels), folder, options.format or ["pdf"])
        console.print(f"Figures: {counted(len(files), 'file')} in {folder}", soft_wrap=True)


def _parser() -> Parser:
    parser = Parser("report")
    parser.add_argument("sources", nargs="+", metavar="DIR", help="Sweep folders, run folders or results.csv files.")
    parser.add_argument("--out", metavar="FILE.html", help="By default report.html, in the folder if there is one.")
    parser.add_argument("--within", metavar="GAP", help="Rank within this gap instead of the sweep's own.")
    parser.add_argument("--rank-by", metavar="METRIC", help="Rank by this metric, such as worst_site_accuracy.")
    parser.add_argument("--fairness", choices=list(GAPS), help="Show this gap instead of the one trained for.")
    parser.add_argument("--figures", metavar="DIR", help="Save each chart here. The page then needs --out.")
    parser.add_argument("--table", metavar="FILE", help="Save a .tex, .md or .csv table. The page then needs --out.")
    parser.add_argument("--format", nargs="+", choices=["pdf", "svg", "png"], help="Of the figures; pdf by default.")
    return parser
