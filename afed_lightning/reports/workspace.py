"""The W&B workspace that compares methods. It needs the `dashboard` extra."""

from typing import TYPE_CHECKING, Any

from afed_callbacks import wandb_settings
from afed_lightning.errors import InputError

if TYPE_CHECKING:
    from wandb_workspaces.workspaces import Workspace


def make_workspace(entity: str, project: str, sweep: str | None = None) -> "Workspace":
    """Built and validated with no network. `sweep` keeps only the runs in that W&B group."""
    wandb_settings.silence_error_reporting()
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError:
        raise InputError("afed dashboard needs `pip install wandb-workspaces`.") from None

    def by_round(title: str, *metrics: str) -> Any:
        return panels.LinePlot(
            title=title,
            x="round",
            y=list(metrics),
            groupby=panels.Config("method.name"),
            groupby_aggfunc="mean",
            groupby_rangefunc="stddev",
            max_runs_to_show=100,
        )

    def from_table(title: str, key: str, chart: str, **fields: str) -> Any:
        return panels.CustomChart(
            query={"summaryTable": {"tableKey": f"{key}_table"}},
            chart_name=f"wandb/{chart}/v0",
            chart_fields=fields,
            chart_strings={"title": title},
        )

    sections = {
        "Fronts": [
            from_table("Fronts, on test rows", "fronts", "line", x="gap", y="accuracy", stroke="method"),
            panels.ScatterPlot(title="Every run, on test rows", x="test_gap", y="test_accuracy"),
            from_table("Accuracy against gap, round by round", "path", "scatter", x="gap", y="accuracy"),
        ],
        "Curves by round": [
            by_round("Validation accuracy", "validation_accuracy"),
            by_round("Validation gap", "validation_gap"),
            by_round("Worst-site validation accuracy", "validation_worst_site_accuracy"),
            by_round("Label loss", "label_loss"),
            by_round("Fairness penalty", "penalty"),
        ],
        "Gaps by site": [
            from_table("Gap by site, on test rows", "by_site", "bar", label="site", value="gap"),
            from_table("Accuracy by site, on test rows", "by_site", "bar", label="site", value="accuracy"),
        ],
        "Generator health": [
            by_round("Largest error in a group's mean score", "generator_error"),
            by_round("Mean score, first group", "real_score_0", "fake_score_0"),
            by_round("Mean score, second group", "real_score_1", "fake_score_1"),
            by_round("Generator and discriminator losses", "generator_loss", "discriminator_loss"),
        ],
    }
    try:
        return spaces.Workspace(
            entity=entity,
            project=project,
            name=f"AFed: {sweep or 'all runs'}",
            sections=[spaces.Section(name=name, panels=shown, is_open=True) for name, shown in sections.items()],
            settings=spaces.WorkspaceSettings(x_axis="round", max_runs=100),
            runset_settings=spaces.RunsetSettings(filters=[spaces.Metric("Group") == sweep] if sweep else []),
        )
    except ValueError as error:
        raise InputError(f"W&B refuses this workspace: {error}") from None


def outline(workspace: "Workspace") -> dict[str, dict[str, list[str]]]:
    """What each panel reads, by section and title: logged metrics, or `table.column`."""
    return {section.name: dict(map(_reads, section.panels)) for section in workspace.sections}


def _reads(panel: Any) -> tuple[str, list[str]]:
    if hasattr(panel, "query"):
        table = panel.query["summaryTable"]["tableKey"]
        return panel.chart_strings["title"], [f"{table}.{column}" for column in panel.chart_fields.values()]
    return panel.title, [panel.x, *(panel.y if isinstance(panel.y, list) else [panel.y])]
