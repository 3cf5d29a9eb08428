"""Fills the tables of docs/results.md from the CSV files beside it: `python -m tests.results_tables`.

A table follows a comment that names its file, and optionally the budgets to show: `<!-- adult.csv 0.01 0.05 -->`.
"""

import re
from pathlib import Path

import pandas as pd

PAGE = Path(__file__).parents[1] / "docs/results.md"


def cell(runs):
    accuracy, gap = 100 * runs.test_accuracy, runs[f"test_{runs.fairness.iloc[0]}_gap"]
    text = f"{accuracy.mean():.1f} ±{accuracy.std():.1f}"
    text += f" / {gap.mean():.3f} ±{gap.std():.3f}" if gap.notna().any() else ""
    value = runs.value.iloc[0]
    return ("" if pd.isna(value) else f"*{value:g}*: ") + text + (" †" if runs.collapsed.any() else "")


def markdown(rows):
    width = max(map(len, rows))
    head, *body = ("| " + " | ".join([*row, *[""] * (width - len(row))]) + " |\n" for row in rows)
    return head + "|---" * width + "|\n" + "".join(body)


def limits_table(results):
    """For benchmarks/limits.py, whose runs are judged on several gaps."""
    rows = [["Case", "Runs", "Accuracy %", "With no limit", "Gap"]]
    for label, runs in results.groupby("label", sort=False):
        gaps = runs.filter(regex="^gap").dropna(axis=1, how="all")
        said = [f"{own.mean():.3f} ±{own.std():.3f}{name[3:].replace('_', ' by ', 1)}" for name, own in gaps.items()]
        accuracy = f"{100 * runs.accuracy.mean():.1f} ±{100 * runs.accuracy.std():.1f}" + " †" * int(
            runs.collapsed.any()
        )
        free = "" if runs.unconstrained.isna().all() else f"{100 * runs.unconstrained.mean():.1f}"
        rows.append([label, str(len(runs)), accuracy, free, "; ".join(said).replace("by site", "at the worst site")])
    return markdown(rows)


def table(name, *budgets):
    path = PAGE.with_suffix("") / name
    results = pd.read_csv(path)
    if "seed" not in results:
        return markdown([list(results), *pd.read_csv(path, dtype=str).to_numpy().tolist()])
    if "unconstrained" in results:
        return limits_table(results)
    if budgets:
        results = results[(results.method != "budget") | results.value.isin(map(float, budgets))]
    if results.grid.isna().all():
        lines = results.groupby("label", sort=False)
        rows = [[label, *(cell(runs) for _, runs in own.groupby("value", dropna=False))] for label, own in lines]
        return markdown([["Method", "*Setting*: accuracy % / gap"], *rows])
    key, lines = results.grid.iloc[0], results.groupby(["label", "value"], sort=False, dropna=False)
    rows = [[label, *(cell(runs) for _, runs in own.groupby(key))] for (label, _), own in lines]
    return markdown([[f"`{key}`", *(f"{value:g}" for value in sorted(set(results[key])))], *rows])


def page():
    def filled(found):
        return f"<!-- {found[1]} -->\n{table(*found[1].split())}"

    return re.sub(r"<!-- (\S+\.csv[^>]*) -->\n(?:\|.*\n)*", filled, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
