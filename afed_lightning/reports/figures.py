"""The report's charts as PDF, SVG or PNG files, for a paper."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from afed_lightning.files import replacing
from afed_lightning.plotting import drawing
from afed_lightning.reports.charts import Chart, Series
from afed_lightning.reports.wording import slug

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.hashsalt": "afed",
}
_STATES: dict[str, dict[str, Any]] = {
    "chosen": {},
    "beaten": {"markerfacecolor": "white"},
    "collapsed": {"marker": "x"},
}
#: With no date in them, the same results give the same bytes.
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def save_figures(charts: list[Chart], folder: Path, formats: Sequence[str]) -> list[Path]:
    """Save each chart in each format, and return the files."""
    folder.mkdir(parents=True, exist_ok=True)
    stems = [slug(chart.name) for chart in charts]
    paths = []
    names = [name for c in charts for name in (c.title, c.x.label, *c.x.names, *(series.label for series in c.series))]
    with drawing(names, _STYLE):
        for index, (chart, stem) in enumerate(zip(charts, stems, strict=True)):
            figure, earlier = _draw(chart), stems[:index].count(stem)
            for extension in dict.fromkeys(formats):
                paths.append(folder / f"{stem}{f'_{earlier + 1}' if earlier else ''}.{extension}")
                with replacing(paths[-1]) as scratch:
                    figure.savefig(scratch, dpi=200, metadata=_UNDATED[extension], bbox_inches="tight")
    return paths


def _draw(chart: Chart) -> Figure:
    figure = Figure(figsize=(5, 3.6))
    axes = figure.subplots()
    for series in chart.series:
        _draw_series(axes, series)
    axes.set(xlabel=chart.x.label, ylabel=chart.y.label, title=chart.title)
    if chart.x.names:
        axes.set_xticks(range(len(chart.x.names)), chart.x.names)
    if chart.x.from_zero:
        axes.set_xlim(left=0)
    if chart.y.from_zero:
        axes.set_ylim(bottom=0)
    if chart.y.percent:
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")

    states = {mark.state for series in chart.series for mark in series.marks}
    keys = [(series.label, _line(series) | ({} if "line" in states else _symbol(series))) for series in chart.series]
    plain = {"color": "0.4", "linestyle": "none", "markersize": 5}
    if "beaten" in states:
        keys.append(("off the front", plain | {"marker": "o", "markerfacecolor": "white"}))
    if "collapsed" in states:
        keys.append(("collapsed", plain | {"marker": "x"}))
    # A legend drops a label that starts with an underscore.
    handles, labels = [Line2D([], [], **style) for _, style in keys], [f" {label}" for label, _ in keys]
    axes.legend(handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, handletextpad=0.3)
    return figure


def _draw_series(axes: Axes, series: Series) -> None:
    colour = series.style.colour
    joined = [mark for mark in series.marks if mark.state in ("chosen", "line")]
    axes.plot([mark.x for mark in joined], [mark.y for mark in joined], **_line(series))
    if band := [(mark.x, *mark.y_bar) for mark in joined if mark.state == "line" and mark.y_bar]:
        rounds, low, high = zip(*band, strict=True)
        axes.fill_between(rounds, low, high, color=colour, alpha=0.12, linewidth=0)
    for mark in series.marks:
        if mark.state == "line":
            continue
        if mark.x_bar:
            axes.hlines(mark.y, *mark.x_bar, color=colour, alpha=0.4, linewidth=0.8)
        if mark.y_bar:
            axes.vlines(mark.x, *mark.y_bar, color=colour, alpha=0.4, linewidth=0.8)
        axes.plot(mark.x, mark.y, color=colour, clip_on=False, **_symbol(series) | _STATES[mark.state])


def _line(series: Series) -> dict[str, Any]:
    dash = series.style.dash
    return {"color": series.style.colour, "linewidth": 1.3, "linestyle": (0, dash) if dash else "solid"}


def _symbol(series: Series) -> dict[str, Any]:
    return {"marker": series.style.shape, "markersize": 4.5 if series.style.shape in "sD" else 5.5}
