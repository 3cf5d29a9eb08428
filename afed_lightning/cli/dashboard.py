"""`afed dashboard`: build the W&B workspace that compares methods."""

import os

from afed_callbacks import wandb_settings
from afed_lightning.cli.options import Parser
from afed_lightning.config import WandbConfig
from afed_lightning.errors import InputError
from afed_lightning.reports.workspace import make_workspace, outline


def main(argv: list[str]) -> None:
    parser = Parser("dashboard")
    parser.add_argument("--wandb.entity", metavar="NAME", help="The W&B team or user; by default WANDB_ENTITY.")
    parser.add_argument("--wandb.project", metavar="NAME", default=WandbConfig.project, help="By default %(default)s.")
    parser.add_argument("--wandb.group", metavar="NAME", help="Show only the sweep of this name.")
    parser.add_argument("--dry-run", action="store_true", help="Print the workspace. It needs no network.")
    options = parser.parse_args(argv)
    entity, project = options.wandb.entity or os.environ.get("WANDB_ENTITY"), options.wandb.project

    wandb_settings.check_ready(WandbConfig(project=project))
    if not options.dry_run and not wandb_settings.has_key():
        raise InputError("Saving a workspace needs a W&B key. Run `wandb login`, or see it with --dry-run.")
    if not options.dry_run and not entity:
        raise InputError("Name the W&B team or user that holds the project, with --wandb.entity.")
    workspace = make_workspace(entity or "ENTITY", project, options.wandb.group)

    if options.dry_run:
        print(f"{workspace.name} ({workspace.entity}/{project})")
        for section, panels in outline(workspace).items():
            print(f"\n{section}")
            for title, metrics in panels.items():
                print(f"  {title}: {', '.join(metrics)}")
        return
    try:
        workspace.save()
    except Exception as error:
        # The client raises many kinds, from its own to those of its transport.
        raise OSError(f"W&B did not save the workspace: {error}") from error
    print(workspace.url)
