"""Filling the HTML templates. Each page is one file that needs no network, and every value in it is escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from afed_lightning.metrics.evaluation import is_rare, missing_sites
from afed_lightning.reports import wording
from afed_lightning.reports.charts import GROUPS, Chart, Style
from afed_lightning.reports.summaries import limited_gap, limits_of

_FILTERS = "percent decimal whole counted with_article heading in_sentence is_share number difference points cost"


def render(template: str, charts: Sequence[Chart], styles: Mapping[str, Style] | None = None, **content: Any) -> str:
    """`styles` are those of the labels that the page lists in its legend."""
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(wording, name) for name in _FILTERS.split()}
    environment.globals |= {"gap_names": wording.GAPS, "all_metrics": wording.METRICS, "group_colours": GROUPS}
    environment.globals |= {"limits_of": limits_of, "limited_gap": limited_gap, "is_rare": is_rare}
    environment.filters["missing_sites"] = missing_sites
    return environment.get_template(template).render(
        charts=[asdict(chart) for chart in charts],
        styles={label: asdict(style) for label, style in (styles or {}).items()},
        **content,
    )
