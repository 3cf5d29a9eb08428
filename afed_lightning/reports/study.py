"""A study: results to compare, with their notes and the commands that repeat them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd


@dataclass(frozen=True)
class Recipe:
    """A config file, and the command that repeats what it made."""

    name: str
    command: str
    config: str

    @classmethod
    def of(cls, name: str, command: str, config: Path) -> Self:
        words = ["afed", command, "--config", str(config), "--out", f"{config.parent}-again"]
        return cls(name, shlex.join(words), config.read_text(encoding="utf-8"))


@dataclass
class Study:
    name: str
    #: As in results.csv, with `folder`: the run's path from here, or empty if only the table is at hand.
    results: pd.DataFrame
    #: The gap within which methods are ranked.
    within: float
    notes: list[str] = field(default_factory=list)
    recipes: list[Recipe] = field(default_factory=list)


def combine(parts: Sequence[Study]) -> Study:
    tables = [part.results for part in parts]
    # The same label on the same data, from two sources, would be averaged as if it were one method's seeds.
    lines = [
        set(zip(table["label"], table["data"], table["partition"], table["fairness"], strict=True)) for table in tables
    ]
    names = [part.name for part in parts]
    for index, table in enumerate(tables):
        shared = {line[0] for other in lines if other is not lines[index] for line in other & lines[index]}
        source = names[index] if names.count(names[index]) == 1 else f"{names[index]} {index + 1}"
        table.loc[table["label"].isin(shared), "label"] += f" [{source}]"
    return Study(
        ", ".join(dict.fromkeys(names)),
        pd.concat(tables, ignore_index=True),
        parts[0].within,
        [note for part in parts for note in part.notes],
        [recipe for part in parts for recipe in part.recipes],
    )
