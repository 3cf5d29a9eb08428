"""Writes docs/config.md from the dataclasses: `python -m tests.config.reference`."""

import json
from itertools import groupby
from pathlib import Path

from afed_lightning.config import MethodConfig
from afed_lightning.config.keys import keys_of
from afed_lightning.runs.resolve import all_keys
from tests.training import METHODS, registry

PAGE = Path(__file__).parents[2] / "docs/config.md"
OPENING = """\
# Config reference

Every key is a line in a YAML file, nested or dotted, and a flag: `--train.rounds 50`. Values come from, weakest
first: the defaults below, [the method's defaults](#each-methods-defaults), each `--config` in order, and the flags.

- `--config` takes a path, or the name of a shipped file under `configs/`, such as `adult` or `paper/adult`.
- A list can be typed as `a b`, `a,b` or `'[a, b]'`. Relative paths start from the working folder.
- Setting one of `train.local_steps` and `train.local_epochs` clears the other.
- If a flag picks another method than a file names, the file's settings that this method lacks are dropped.
"""
CLOSING = """
Three defaults depend on other keys:

- AFed takes the `method.lam` above only under `method.penalty: printed`. Otherwise, unless you give one, it is steered.
- `method.budget` is 0.02 for steered AFed, and for `budget` when no limit is named.
- `method.folds` is 3 on tables and frozen backbones. On other pictures it is 1, or 3 under `method.solve_on: train`.
"""


def shown(value):
    return "`" + json.dumps(value).strip('"') + "`"


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"\n## {title}\n\n" + "".join(
        "| " + " | ".join(c.replace("|", "or") for c in line) + " |\n" for line in lines
    )


def page():
    text, general = OPENING, all_keys(MethodConfig)
    for section, keys in groupby(general.values(), lambda key: key.name.rpartition(".")[0]):
        rows = [(f"`{key.name}`", shown(key.default), key.wanted, key.help) for key in keys]
        text += table(section or "The run", ("Key", "Default", "Takes", "Meaning"), rows)

    methods, owners = {name: registry.settings_of(name) for name in METHODS}, {}
    for name, settings in methods.items():
        for key in keys_of(settings).values():
            if key.name not in general:
                owners.setdefault((f"`{key.name}`", shown(key.default), key.wanted, key.help), []).append(name)
    rows = [(*row, ", ".join(names)) for row, names in owners.items()]
    text += table("The methods' own settings", ("Key", "Default", "Takes", "Meaning", "Methods"), rows)

    def tuned(settings, kind):
        return ", ".join(f"{key} {shown(value)}" for key, value in settings.defaults.get(kind, {}).items())

    rows = [
        (f"`{name}`", *(tuned(settings, kind) for kind in ("table", "images", "features")))
        for name, settings in methods.items()
    ]
    header = ("Method", "Tables", "Pictures", "A frozen backbone, over those for tables")
    return text + table("Each method's defaults", header, rows) + CLOSING


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
