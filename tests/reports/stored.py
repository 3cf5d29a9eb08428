"""Copies of the format 1 runs, with their summaries edited."""

import json
import shutil
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


def copy_of(name, folder, edit=None):
    run = shutil.copytree(FIXTURES / name, folder / name)
    summary = json.loads((run / "summary.json").read_text())
    if edit:
        edit(summary)
    (run / "summary.json").write_text(json.dumps(summary))
    return run


def withhold(summary):
    """As a coordinator has it: one site shares its figures, without small counts, and the others nothing."""
    shares, *others = summary["sites"]
    shares["makeup"] = [[17, None], [None, 22], [None, None]]
    for site in others:
        site.update(validation=None, test=None)
        del site["makeup"]
    del summary["test"]["by_site"][1:], summary["validation"]["by_site"]
    summary["test"]["by_group"][0]["positives"] = None
