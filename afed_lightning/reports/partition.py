"""A plot of how the rows are spread over sites."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from afed_lightning.data.dataset import SPLITS, DataProfile
from afed_lightning.files import replacing
from afed_lightning.plotting import drawing

_MOST_NAMES = 40


def plot_partition(dataset: DataProfile, path: Path) -> None:
    """A bar of training rows for each site: a colour for each group, and a depth for each class.

    With no groups, the classes have the colours.
    """
    schema, counts = dataset.schema, dataset.counts[:, SPLITS.index("train")]
    names, title = schema.groups, f"Solid where {_short(schema.label)} is {_short(str(schema.classes[-1]))}"
    if not names:
        names, title, counts = list(map(str, schema.classes)), f"By {_short(schema.label)}", counts.swapaxes(1, 2)
    elif len(schema.classes) > 2:
        title += f", and palest where it is {_short(str(schema.classes[0]))}"
    sites = np.arange(len(counts))
    named = len(sites) <= _MOST_NAMES
    palette = colormaps["tab10" if len(names) <= 10 else "turbo"].resampled(max(len(names), 10))
    with drawing([*names, *(dataset.sites if named else []), title]):
        figure = Figure(figsize=(8, 1.8 + 0.25 * min(max(len(sites), 6), _MOST_NAMES)), layout="constrained")
        axes = figure.subplots()
        left, legend = np.zeros(len(sites)), []
        for group, name in enumerate([*names, "no group"][: counts.shape[1]]):
            if not counts[:, group].any():
                continue
            colour = palette(group) if group < len(names) else "grey"
            legend.append(Patch(color=colour, label=f" {_short(name)}"))
            for rows, alpha in zip(counts[:, group].T[::-1], np.linspace(1, 0.4, counts.shape[2]), strict=True):
                right = left + rows
                if named:
                    axes.barh(sites, right - left, left=left, color=colour, alpha=alpha)
                else:
                    axes.fill_betweenx(sites + 1, left, right, step="mid", color=colour, alpha=alpha, linewidth=0)
                left = right
        if named:
            axes.set_yticks(sites, map(_short, dataset.sites))
        axes.invert_yaxis()
        axes.set(xlabel="Training rows", ylabel="Site")
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(handles=legend, loc="outside right upper", frameon=False, ncols=1 + len(legend) // 16)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=150)


def _short(name: str) -> str:
    name = "".join(c if c.isprintable() else " " for c in name)
    return name if len(name) <= 32 else f"{name[:31]}…"
