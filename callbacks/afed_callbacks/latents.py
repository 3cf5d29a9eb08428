"""Plots of the latent space: real against generated features, by group and label (AFed's Figs. 2 and 5).

They show single rows, so they are drawn only on request. This import is light.
"""

from importlib.util import find_spec
from itertools import cycle
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from afed_callbacks.callback import Callback
from afed_lightning.config import LatentsConfig
from afed_lightning.errors import InputError
from afed_lightning.files import replacing
from afed_lightning.plotting import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from afed_lightning.data.columns.schema import Schema
    from afed_lightning.federation.loop import Run
    from afed_lightning.learners.neural.latents import Sample

PLOTS = LATENTS, INPUTS = ("latents.png", "inputs.png")

_STYLE = ["tableau-colorblind10", {"font.size": 9}]
_MOST_SITES = 12


def check_ready(config: LatentsConfig) -> None:
    """Refuse, before any training, a plot that could not be drawn afterwards."""
    if config.plot == "umap" and find_spec("umap") is None:
        raise InputError("latents.plot umap needs `pip install umap-learn`. Or choose pca.")


class LatentPlot(Callback):
    """Writes `latents.png` when the run ends, and for a table of two numbers `inputs.png` too (Fig. 1)."""

    def on_run_end(self, run: "Run", summary: dict[str, Any]) -> None:
        from afed_lightning.learners.neural.latents import joined, latents_of, sample_rows

        server: Any = run.algorithm
        settings, attribute = run.config.latents, " + ".join(summary["sensitive"])
        names = (
            [f"{attribute} {group}" for group in summary["groups"]],
            [f"{summary['label']} {value}" for value in summary["classes"]],
        )
        by_site, schema = sample_rows(server, settings.rows), run.profile.schema
        rows = joined(by_site)
        with drawing([*names[0], *names[1], *by_site, *(column.name for column in schema.inputs[:2])], *_STYLE):
            figure = plot_latents(latents_of(server, rows), *names, settings.plot, run.config.seed)
            _save(figure, run.folder / LATENTS)
            if [column.levels > 0 for column in schema.inputs] == [True, True]:
                shown = [*list(by_site.items())[: _MOST_SITES - 1], ("All sites", rows)]
                _save(plot_inputs(shown, schema, *names), run.folder / INPUTS)


def project(z: np.ndarray, fitted_on: int, how: str | None, seed: int) -> np.ndarray:
    """[n, latent] → [n, 2]. PCA is fitted on the first rows alone, so stray fakes cannot bend the axes."""
    if how == "umap":
        from umap import UMAP

        return UMAP(random_state=seed, n_jobs=1).fit_transform(z)
    centred = z - z[:fitted_on].mean(axis=0)
    axes = np.linalg.svd(centred[:fitted_on], full_matrices=False).Vh[:2]
    return np.pad(centred @ axes.T, [(0, 0), (0, 2 - len(axes))])


def plot_latents(
    latents: dict[str, np.ndarray], groups: list[str], classes: list[str], how: str | None, seed: int
) -> "Figure":
    """Real z, generated z, and the two together, on the same axes."""
    kinds = [kind for kind in ("real", "fake") if kind in latents]
    real = len(latents["real"])
    points = project(np.concatenate([latents[kind] for kind in kinds]), real, how, seed)
    figure, panels = _panels(3 if "fake" in kinds else 1)
    titles = {"real": "Real", "fake": "Generated"}
    for panel, kind, part in zip(panels, kinds, np.split(points, [real]), strict=False):
        _scatter(panel, part, latents[f"{kind}_group"], latents[f"{kind}_label"], groups, classes)
        panel.set_title(titles[kind])
    if "fake" in kinds:
        x, y = points.T
        panels[2].scatter(x[:real], y[:real], s=9, color="0.7", linewidths=0)
        panels[2].scatter(x[real:], y[real:], s=9, color="black", marker="x", linewidths=0.5, alpha=0.6)
        panels[2].set_title("Generated (×) over real (grey)")
    figure.suptitle(f"The latent space, by {'UMAP' if how == 'umap' else 'PCA'}")
    return _with_legend(figure)


def plot_inputs(shown: list[tuple[str, "Sample"]], schema: "Schema", groups: list[str], classes: list[str]) -> "Figure":
    """A panel for each titled sample of rows."""
    figure, panels = _panels(len(shown))
    for panel, (title, rows) in zip(panels, shown, strict=True):
        _scatter(panel, _numbers(schema, rows["x"]), rows["group"], rows["label"], groups, classes)
        panel.set_title(title)
    across, up = (column.name for column in schema.inputs)
    figure.suptitle(f"The inputs by site: {across} across, {up} up")
    return _with_legend(figure)


def _numbers(schema: "Schema", x: np.ndarray) -> np.ndarray:
    """The numeric columns of these rows, with their encoding undone."""
    from afed_lightning.data.columns.encoding import Numeric

    columns = [column for column in schema.inputs if isinstance(column, Numeric)]
    blocks = np.split(x, np.cumsum([column.levels for column in columns]), axis=1)
    return np.column_stack(
        [
            block.sum(axis=1) * column.scale + column.mean
            if column.scale
            else np.interp(block.sum(axis=1), np.arange(len(column.edges)), column.edges)
            for column, block in zip(columns, blocks, strict=False)
        ]
    )


def _panels(count: int) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    rows = ceil(count / 4)
    columns = ceil(count / rows)
    figure = Figure(figsize=(max(3.2 * columns, 5), 3.2 * rows + 0.8), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _scatter(
    panel: "Axes",
    points: np.ndarray,
    group: np.ndarray,
    label: np.ndarray,
    groups: list[str],
    classes: list[str],
) -> None:
    """A colour for each group, and a shape for each label. With no groups, the labels have the colours too."""
    shapes = [{"marker": "o", "facecolors": "none"}, *({"marker": marker} for marker in "^sDvPX*<>")]
    for a, name in enumerate(groups or [""]):
        for y, shape in zip(range(len(classes)), cycle(shapes)):
            cell = points[(group == a) & (label == y)]
            style: dict[str, Any] = {
                "s": 14,
                "linewidths": 0.6,
                "alpha": 0.7,
                "color": f"C{a if groups else y}",
            } | shape
            panel.scatter(*cell.T, label=f" {name}, {classes[y]}" if groups else f" {classes[y]}", **style)


def _with_legend(figure: "Figure") -> "Figure":
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=2 * min(len(figure.axes), 2),
        frameon=False,
        markerscale=1.6,
        handletextpad=0,
    )
    return figure


def _save(figure: "Figure", path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=150)
