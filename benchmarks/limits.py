"""Do the limits hold on rows that a run never saw? Fills docs/results/limits.csv, and goes on where it stopped.

python benchmarks/limits.py DATA [STUDY...]

DATA holds acs/acs_income_2018.csv, compas/compas-scores-two-years.csv, and a CSV file in hmda/.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from afed_lightning import fit
from afed_lightning.jobs.runtime import keep_freed_memory

RESULTS = Path(__file__).parents[1] / "docs/results/limits.csv"
CODES = ["COW", "MAR", "OCCP", "POBP", "RELP"]
ACS = {"data.label": "PINCP", "data.sensitive": "SEX", "data.site": "STATE", "data.categorical": [*CODES, "RAC1P"]}
RACES = {"white": ["1"], "Black": ["2"], "Asian": ["6"], "native": ["3", "4", "5"], "other": []}
SEX_AND_RACE = ACS | {"data.sensitive": ["SEX", "RAC1P"], "data.groups": {"RAC1P": RACES}, "data.categorical": CODES}


class Case(NamedTuple):
    label: str
    seed: int
    layers: list[Any]
    rows: pd.DataFrame | None = None
    #: The rows to judge on. By default they are the run's own test rows.
    unseen: pd.DataFrame | None = None


@cache
def acs(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "acs/acs_income_2018.csv")


def sampled(rows: pd.DataFrame, size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    sample = rows.sample(size, random_state=seed)
    return sample, rows.drop(sample.index)


def promise(data: Path) -> Iterator[Case]:
    for seed in range(20):
        keys = {"method.budget": 0.05, "method.confidence": 0.9}
        yield Case("a promise on 3,000 rows", seed, [ACS, keys], *sampled(acs(data), 3000, seed))


def scorecard(data: Path) -> Iterator[Case]:
    for case in promise(data):
        keys = {"method.name": "scorecard", "method.alone": False}
        yield case._replace(label=f"scorecard, {case.label}", layers=[*case.layers, keys])


def separate(data: Path) -> Iterator[Case]:
    for seed in range(3):
        keys = {"data.separate": True, "method.budget": 0.03}
        yield Case("separate limits", seed, [SEX_AND_RACE, keys], *sampled(acs(data), 28_000, seed))


def small(data: Path) -> Iterator[Case]:
    for seed in range(3):
        rng, (rows, unseen) = np.random.default_rng(seed), sampled(acs(data), 10_000, seed)
        for groups in (20, 50):
            drawn = [part.assign(team=rng.integers(groups, size=len(part)).astype(str)) for part in (rows, unseen)]
            keys = {"data.sensitive": "team", "data.categorical": [*ACS["data.categorical"], "team"]}
            yield Case(f"{groups} random groups", seed, [ACS, keys, {"method.budget": 0.05}], *drawn)
        mistyped = rows.assign(SEX=[11, 22, 22, 3, *rows.SEX[4:]])
        yield Case("four mistyped rows", seed, [ACS, {"method.budget": 0.05}], mistyped, unseen)
        yield Case("no mistyped row", seed, [ACS, {"method.budget": 0.05}], rows, unseen)


def hmda(data: Path) -> Iterator[Case]:
    keys = {"data.path": next(data.glob("hmda/*.csv")), "data.label": "approved", "data.sensitive": "applicant_sex"}
    for seed in range(3):
        yield Case("HMDA", seed, [keys, {"method.budget": 0.05}])


def opposed(rows: int, seed: int) -> pd.DataFrame:
    """Six sites. At three of them the first group has the better scores, and at three the second."""
    rng = np.random.default_rng(seed)
    site, group = rng.integers(6, size=rows), rng.integers(2, size=rows)
    score = rng.normal(size=rows) + 0.8 * ((site + group) % 2)
    columns = {"score": score, "height": 2 * group + rng.normal(size=rows), "group": group, "site": site}
    return pd.DataFrame(columns | {"hired": 2 * score + rng.normal(size=rows) > 0.8}).round(3)


def sites(data: Path) -> Iterator[Case]:
    columns = {"data.label": "hired", "data.sensitive": "group", "data.site": "site"}
    for seed in range(3):
        rows = sampled(opposed(144_000, seed), 24_000, seed)
        for keys in ({"budget": 0.05}, {"site_budget": 0.05}, {"site_budget": 0.05, "confidence": 0.9}):
            yield Case(f"opposed sites, {' and '.join(keys)}", seed, [columns, {"method": keys}], *rows)


def adult(data: Path) -> Iterator[Case]:
    for seed in range(5):
        yield Case("Adult at 0.01", seed, ["adult", {"method.budget": 0.01}])


def steered(data: Path) -> Iterator[Case]:
    compas = {"data.path": data / "compas/compas-scores-two-years.csv"}
    for method in ("afed_gan", "afed_g"):
        for seed in range(5):
            yield Case(f"{method}, Adult", seed, ["adult", {"method.name": method}])
            yield Case(f"{method}, COMPAS", seed, ["compas", compas, {"method.name": method}])
        for seed in range(3):
            yield Case(f"{method}, ten ACS groups", seed, [SEX_AND_RACE, {"method.name": method}], acs(data))


STUDIES: dict[str, Callable[[Path], Iterator[Case]]] = {
    study.__name__: study for study in (promise, scorecard, separate, small, hmda, sites, adult, steered)
}


def measure(case: Case, folder: str) -> dict[str, Any]:
    started = time.process_time()
    result = fit(
        *case.layers, {"seed": case.seed, "out": folder, "wandb.mode": "disabled"}, data=case.rows, progress=False
    )
    seconds = time.process_time() - started
    evaluation = result.summary["test"] if case.unseen is None else result.model.evaluate(case.unseen)
    line = {"label": case.label, "seed": case.seed, "accuracy": evaluation["accuracy"]}
    # The limit's own figure leaves out the groups that were named as too small.
    line |= {
        f"gap_{limit['attribute']}" if limit["attribute"] else "gap": limit["value"] for limit in evaluation["limits"]
    }
    if case.label.startswith("opposed"):
        line |= {"gap": evaluation["dp_gap"], "gap_site": max(site["dp_gap"] for site in evaluation["by_site"])}
    if result.config.method.whole_front:
        free = (
            result.summary["rule"]["unconstrained"]
            if case.unseen is None
            else result.model.evaluate(case.unseen, budget=1)
        )
        line["unconstrained"] = free["accuracy"]
    return line | {
        "verdict": evaluation["limits"][0]["verdict"],
        "collapsed": evaluation["collapsed"],
        "cpu_seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()
    keep_freed_memory()
    warnings.simplefilter("ignore", UserWarning)
    lines = pd.read_csv(options.out).to_dict("records") if options.out.exists() else []
    for case in (case for name in options.studies or STUDIES for case in STUDIES[name](options.data)):
        if not any((line["label"], line["seed"]) == case[:2] for line in lines):
            with tempfile.TemporaryDirectory() as folder:
                lines.append(measure(case, folder))
            print(lines[-1], flush=True)
            pd.DataFrame(lines).round(4).to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
