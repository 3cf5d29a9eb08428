"""Filling the HTML templates. Each page is one file that needs no network, and every value in it is escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from afed_lightning.reports import wording
from afed_lightning.reports.charts import Chart
from afed_lightning.reports.palette import GROUPS, Style
from afed_lightning.reports.summaries import limits_of


def render(template: str, charts: Sequence[Chart], styles: Mapping[str, Style] | None = None, **content: Any) -> str:
    """`styles` are those of the labels that the page lists in its legend."""
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (wording.percent, wording.decimal, wording.whole, wording.counted, wording.with_article)
    environment.filters |= {function.__name__: function for function in filters}
    environment.globals |= {"gap_names": wording.GAPS, "group_colours": GROUPS, "limits_of": limits_of}
    return environment.get_template(template).render(
        charts=[asdict(chart) for chart in charts],
        styles={label: asdict(style) for label, style in (styles or {}).items()},
        **content,
    )
