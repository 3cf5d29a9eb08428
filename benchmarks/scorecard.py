"""The scorecard against scikit-learn's boosted trees on pooled rows, and under each kind of limit.

    OMP_NUM_THREADS=1 python benchmarks/scorecard.py DATA [STUDY...]

DATA holds acs/, hmda/, nass/ and nhanes/, with one CSV file in each. Every figure is on rows that neither model saw.
"""

import argparse
import itertools
import resource
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scale import write_table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from afed_lightning import fit
from afed_lightning.config import DataConfig
from afed_lightning.config.layers import to_layer
from afed_lightning.data import sets
from afed_lightning.data.load import load_dataset
from afed_lightning.runs.resolve import resolve

SCORECARD = {"method.name": "scorecard", "method.alone": False, "wandb.mode": "disabled"}
ALL_ROWS = {"data.test": 0, "data.validation": 0}
CODES = ["COW", "MAR", "OCCP", "POBP", "RELP", "RAC1P"]
SURVEY = ["sampl", "strata", "psu", "location", "leadwt", "finalwgt", "region", *(f"region{n}" for n in "1234")]
#: The label and its positive value, the sensitive column, the columns of codes, and the columns that are no inputs.
TABLES = {
    "acs": ("PINCP", True, "SEX", CODES, ["STATE"]),
    "nhanes": ("diabetes", 1, "sex", [], [*SURVEY, "black", "orace", "female"]),
    "nass": ("dead", "dead", "sex", [], ["injSeverity", "psu", "weight"]),
    "hmda": ("approved", 1, "applicant_sex", [], []),
}


class Table(NamedTuple):
    """Its label is `y`, with 1 for the positive rows, and its sensitive column `group`."""

    train: pd.DataFrame
    test: pd.DataFrame
    codes: list[str]

    @property
    def keys(self) -> dict[str, Any]:
        return SCORECARD | ALL_ROWS | {"data.label": "y", "data.sensitive": "group", "data.categorical": self.codes}


def table(data: Path, name: str) -> Table:
    """Adult has its official split. Of the others, 30% are held out."""
    if name == "adult":
        raw = sets.read(DataConfig(name="adult"), 0)
        rows = pd.DataFrame({column: raw.table.text(column) for column in raw.table.names.values()})
        rows = rows.apply(lambda cells: pd.to_numeric(cells) if cells.str.strip().str.isdecimal().all() else cells)
        rows = rows.assign(y=rows.income.str.contains(">").astype(int)).drop(columns=["income", "fnlwgt"])
        rows = rows.rename(columns={"sex": "group"})
        return Table(rows[:32_561], rows[32_561:], [])
    label, positive, sensitive, codes, dropped = TABLES[name]
    rows = pd.read_csv(
        next(data.glob(f"{name}/*.csv")), na_values={"loan_to_value_ratio": "Exempt", "property_value": "Exempt"}
    )
    rows = rows.dropna(subset=label).rename(columns={sensitive: "group"})
    rows = rows.assign(y=(rows[label] == positive).astype(int)).drop(columns=[label, *dropped])
    train = rows.sample(frac=0.7, random_state=0)
    return Table(train, rows.drop(train.index), codes)


def inputs(rows: pd.DataFrame, like: Table) -> pd.DataFrame:
    """For the trees, which take at most 255 categories of a column."""
    x = rows.drop(columns=["y", "group"])
    for name in (name for name in x if name in like.codes or not pd.api.types.is_numeric_dtype(x[name])):
        common = like.train[name].value_counts().index[:250]
        x[name] = pd.Categorical(x[name].where(x[name].isin(common)), common)
    return x


def trees(rows: pd.DataFrame, like: Table) -> Callable[[pd.DataFrame], np.ndarray]:
    model = HistGradientBoostingClassifier(random_state=0).fit(inputs(rows, like), rows.y)
    return lambda new: model.predict_proba(inputs(new, like))[:, 1]


def trained(keys: dict[str, Any], rows: Any) -> Any:
    with tempfile.TemporaryDirectory() as out:
        return fit(keys, {"out": out}, data=rows, progress=False).model


def outcome(selected: Any, rows: pd.DataFrame) -> dict[str, float]:
    selected = pd.Series(np.asarray(selected), rows.index)
    return {
        "accuracy": (selected == rows.y).mean(),
        "precision": rows.y[selected == 1].mean(),
        "share": selected.mean(),
        "gap": np.ptp(selected.groupby(rows.group).mean()),
    }


def auc(data: Path) -> Iterator[dict[str, Any]]:
    for name in ("adult", *TABLES):
        rows = table(data, name)
        scores = {
            "trees": trees(rows.train, rows)(rows.test),
            "scorecard": trained(rows.keys | {"method.budget": 1}, rows.train).predict(rows.test).score,
        }
        yield {"table": name} | {model: roc_auc_score(rows.test.y, score) for model, score in scores.items()}


def adult(data: Path) -> Iterator[dict[str, Any]]:
    """A budget of 0.01 on five skewed sites, without privacy and at ε = 1. The test rows are counted without noise."""
    test = table(data, "adult").test
    for epsilon, seed in itertools.product((None, 1), range(5)):
        keys = SCORECARD | {"method.budget": 0.01, "privacy.epsilon": epsilon, "seed": seed}
        selected = trained(keys | to_layer("adult"), None).predict(test).prediction.str.contains(">")
        yield {"epsilon": epsilon, "seed": seed} | outcome(selected, test)


def _timed(rows: Table, repeats: int) -> dict[str, float]:
    """The scorecard's time has its rounds, its whole front, its metrics and its files. Reading is timed apart."""
    keys, x = rows.keys | {"method.budget": 0.01}, inputs(rows.train, rows)
    tasks = {
        "reading": lambda: datasets.append(load_dataset(resolve(keys), rows.train)),
        "scorecard": lambda: trained(keys, datasets.pop()),
        "trees": lambda: HistGradientBoostingClassifier(random_state=0).fit(x, rows.train.y),
    }
    datasets: list[Any] = []
    seconds = dict.fromkeys(tasks, np.inf)
    for name, task in [*tasks.items()] * repeats:
        start = time.process_time()
        task()
        seconds[name] = min(seconds[name], time.process_time() - start)
    return {f"{name} CPU s": value for name, value in seconds.items()} | {
        "ratio": seconds["scorecard"] / seconds["trees"]
    }


def speed(data: Path) -> Iterator[dict[str, Any]]:
    yield {"table": "adult"} | _timed(table(data, "adult"), 3)


def _peak_of_fit(keys: dict[str, Any]) -> float:
    trained(keys, None)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def million(data: Path) -> Iterator[dict[str, Any]]:
    """The table of scale.py, and Adult's rows drawn again. The peak memory is of a process that reads the file too."""
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as child:
        path = Path(folder) / "rows.csv"
        child.submit(write_table, path, 1_000_000).result()
        keys = Table(None, None, []).keys | {"data.path": path, "data.site": "site", "method.budget": 0.01}
        peak = child.submit(_peak_of_fit, keys).result()
        rows = pd.read_csv(path).drop(columns="site")
    yield {"table": "27 inputs"} | _timed(Table(rows, rows, []), 1) | {"peak GB": peak}
    rows = table(data, "adult").train.sample(1_000_000, replace=True, random_state=0)
    yield {"table": "adult"} | _timed(Table(rows, rows, []), 1)


def capacity(data: Path) -> Iterator[dict[str, Any]]:
    """The top 10%, within a gap of 0.01 and with no limit."""
    for name in ("nass", "nhanes"):
        rows = table(data, name)
        model = trained(rows.keys | {"decision.share": 0.1, "method.budget": 0.01}, rows.train)
        for budget in (0.01, 1):
            yield {"table": name, "budget": budget} | outcome(
                model.predict(rows.test, budget=budget).prediction, rows.test
            )


def base(data: Path) -> Iterator[dict[str, Any]]:
    """Boosted trees' scores on ACS, made fair on rows that the trees did not see."""
    from fairlearn.postprocessing import ThresholdOptimizer

    rows = table(data, "acs")
    earlier = rows.train.sample(frac=0.5, random_state=0)
    scorer = trees(earlier, rows)
    train, test = (part.assign(old=scorer(part)) for part in (rows.train.drop(earlier.index), rows.test))
    yield {"model": "as they were"} | outcome(test.old > 0.5, test)
    for sees in (False, True):
        keys = rows.keys | {"model.base": "old", "method.budget": 0.02, "data.sensitive_as_feature": sees}
        yield {"model": "with the attribute" if sees else "without"} | outcome(
            trained(keys, train).predict(test).prediction, test
        )

    class Scores(HistGradientBoostingClassifier):
        def predict(self, x: pd.DataFrame) -> pd.Series:
            return x.old

    optimizer = ThresholdOptimizer(estimator=Scores(), prefit=True, predict_method="predict", tol=0.02)
    optimizer.fit(train[["old"]], train.y, sensitive_features=train.group)
    selected = optimizer.predict(test[["old"]], sensitive_features=test.group, random_state=0)
    yield {"model": "ThresholdOptimizer"} | outcome(selected, test)


STUDIES = {study.__name__: study for study in (auc, adult, speed, million, capacity, base)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in options.studies or STUDIES:
        for line in STUDIES[name](options.data):
            shown = (
                f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in line.items()
            )
            print(f"{name}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
