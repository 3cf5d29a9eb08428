"""`afed data`: what was read, how each column is treated, and who holds which rows."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from afed_lightning.cli.options import Parser, parse_with_config
from afed_lightning.data.spelling import class_name, counted
from afed_lightning.errors import InputError
from afed_lightning.runs.resolve import resolve
from afed_lightning.terminal import make_console, printable

if TYPE_CHECKING:
    import numpy as np

    from afed_lightning.data.columns.encoding import Input
    from afed_lightning.data.dataset import Dataset
    from afed_lightning.data.preprocessor import Preprocessor

_FIRST_SITES = 20
_PLOT_FORMATS = (".png", ".svg", ".pdf")


def main(argv: list[str]) -> None:
    parser = Parser("data")
    parser.add_argument("--plot", metavar="FILE", help="Save a plot of the partition, as .png, .svg or .pdf.")
    parser.add_argument("--all", action="store_true", help=f"List every site, not the first {_FIRST_SITES}.")
    options, files, flags = parse_with_config(parser, argv)
    config = resolve(*files, flags)
    # It shows the user their own rows and saves no model, so it adds no noise and runs no backbone.
    config.privacy.epsilon = config.model.backbone = None
    plot = Path(options.plot).expanduser() if options.plot else None
    if plot and (plot.suffix.lower() not in _PLOT_FORMATS or not plot.parent.is_dir()):
        raise InputError(f"--plot must be a .png, .svg or .pdf file in a folder that exists, not {plot}.")

    from afed_lightning.data.load import prepared
    from afed_lightning.data.preprocessor import Preprocessor

    console = make_console()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=None)
        preprocessor = Preprocessor(
            config,
            name="rank 0",
            progress=lambda what, done, total: bar.update(task, description=what, completed=done, total=total),
            decode=False,
        )
        dataset = prepared(preprocessor)

    for line in _headline(dataset, preprocessor):
        console.print(_text(line), soft_wrap=True)
    shown = len(dataset.sites) if options.all else _FIRST_SITES
    for table in filter(None, (_columns(dataset), _classes(dataset), _groups(dataset), _sites(dataset, shown))):
        console.print()
        console.print(table)
    if dataset.warnings:
        console.print()
    for warning in dataset.warnings:
        console.print(Text("Note: ", "yellow") + _text(warning), soft_wrap=True)
    if plot:
        from afed_lightning.reports.partition import plot_partition

        plot_partition(dataset, plot)
        console.print(_text(f"Saved {plot}"), soft_wrap=True)


def _text(text: str) -> Text:
    """The user's text as it is: no markup, and no control character that a terminal would obey."""
    return Text(printable(text))


def _table(words: list[str], numbers: list[str]) -> Table:
    return Table(
        *(Column(_text(title), overflow="fold") for title in words),
        *(Column(_text(title), justify="right", overflow="fold") for title in numbers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )


def _headline(dataset: "Dataset", preprocessor: "Preprocessor") -> tuple[str, str]:
    schema, files = dataset.schema, preprocessor.files
    where = " and ".join(Path(file).name for file in files) if len(files) < 3 else f"{len(files):,} files"
    if schema.pictures:
        inputs = f"an image of {schema.pictures.size}×{schema.pictures.size} (none was decoded to make this list)"
    else:
        inputs = f"{counted(len(schema.inputs), 'column')}, encoded as {counted(schema.shape[0], 'number')}"
    if len(schema.classes) == 2:
        task = f"A row is positive where {schema.label} is {class_name(schema.classes[1])}."
    else:
        task = f"{schema.label} has {len(schema.classes)} classes."
    return (
        f"Read {preprocessor.rows_read:,} rows from {where}, and kept {dataset.totals.sum():,}.",
        f"The model reads {inputs}. {task}",
    )


def _columns(dataset: "Dataset") -> Table:
    table = _table(["Column", "Treated as"], ["Missing"])
    trained = dataset.totals[0].sum()
    if dataset.schema.inputs:
        table.caption = "A range leaves out rare extremes. Bins depend on method.name."
    for column in dataset.schema.inputs:
        missing = column.counts[-1] if column.counts else 0
        table.add_row(_text(column.name), _treatment(column), f"{missing / trained:.1%}" if missing else "")
    if dataset.schema.pictures:
        table.add_row(_text(dataset.schema.pictures.column), "image")
    for name, role in sorted(dataset.roles.items(), key=lambda entry: entry[1].startswith("left out")):
        table.add_row(_text(name), role, style="dim" if role.startswith("left out") else None)
    return table


def _treatment(column: "Input") -> str:
    from afed_lightning.data.columns.encoding import Categorical

    if isinstance(column, Categorical):
        return f"category, {len(column.categories):,} named"
    low, high = (column.notation.show(edge) for edge in (column.edges[0], column.edges[-1]))
    encoding = ", standardised" if column.scale else f", {column.levels} bins" if column.levels > 1 else ""
    return f"{column.notation.type} from {low} to {high}{encoding}"


def _splits(dataset: "Dataset", *words: str) -> Table:
    return _table([*words], ["Train", "Validation", "Test", *["Positive"] * (len(dataset.schema.classes) == 2)])


def _split_sizes(counts: "np.ndarray") -> list[str]:
    """From counts by [split, ..., label]: each split's rows, and of two classes the share that is positive."""
    sizes = [f"{split.sum():,}" for split in counts]
    return [*sizes, f"{counts[..., 1].sum() / max(counts.sum(), 1):.1%}"] if counts.shape[-1] == 2 else sizes


def _by_group(dataset: "Dataset", counts: "np.ndarray") -> list[list[Text | str]]:
    names = [*dataset.schema.groups, "(no group)"] if dataset.schema.groups else []
    return [[_text(name), *_split_sizes(counts[:, i])] for i, name in enumerate(names) if counts[:, i].any()]


def _classes(dataset: "Dataset") -> Table | None:
    if len(dataset.schema.classes) == 2:
        return None
    table = _splits(dataset, "Class")
    for i, name in enumerate(dataset.schema.classes):
        table.add_row(_text(class_name(name)), *_split_sizes(dataset.totals[..., [i]]))
    return table


def _groups(dataset: "Dataset") -> Table | None:
    table = _splits(dataset, "Group")
    for row in _by_group(dataset, dataset.totals):
        table.add_row(*row)
    return table if table.rows else None


def _sites(dataset: "Dataset", shown: int) -> Table:
    table = _splits(dataset, "Site", "Group")
    for site, counts in zip(dataset.sites[:shown], dataset.counts, strict=False):
        table.add_row(_text(site), "all", *_split_sizes(counts), style="bold")
        for row in _by_group(dataset, counts):
            table.add_row("", *row)
    if len(dataset.sites) > shown:
        table.caption = f"{len(dataset.sites) - shown:,} more sites; --all lists them."
    return table
