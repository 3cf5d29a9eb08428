"""The report: the page that compares methods."""

from pathlib import Path

from afed_lightning.files import write_text
from afed_lightning.methods import registry
from afed_lightning.reports.answer import answer, predict_command
from afed_lightning.reports.caveats import caveats
from afed_lightning.reports.comparison import Panel
from afed_lightning.reports.comparison_charts import comparison_charts, method_styles
from afed_lightning.reports.details import make_details
from afed_lightning.reports.page import render
from afed_lightning.reports.ranking import other_gaps, standings
from afed_lightning.reports.study import Study


def write_report(path: Path, study: Study, panels: list[Panel]) -> None:
    page = render(
        "report.html",
        comparison_charts(panels, study.within),
        method_styles(panels),
        study=study,
        panels=panels,
        within=study.within,
        other_gaps=other_gaps(study.within),
        seeds=study.results.loc[study.results["status"] == "finished", "seed"].nunique(),
        details=[detail for panel in panels for detail in make_details(panel, study.within)],
        warnings=caveats(study, panels),
        alone_method=next(name for name, settings in registry.loaded().items() if settings.personal),
        answer=answer,
        standings=standings,
        predict_command=predict_command,
    )
    write_text(path, page)
