"""The data sets that are tables: the user's own, Adult, COMPAS and the AFed paper's toy example."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data import limits, readers
from afed_lightning.data.cells.numbers import read_numbers
from afed_lightning.data.images.store import cache_folder
from afed_lightning.data.placement import splits
from afed_lightning.data.placement.partition import BY_FUNCTION
from afed_lightning.data.placement.rows import OPEN, TEST
from afed_lightning.data.raw import WHITE_OR_NOT, InMemory, RawData, with_defaults
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.typed import FRAME, is_table, read_frame
from afed_lightning.data.spelling import name_key, natural
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.formats import FORMAT

_BUNDLED = Path(__file__).with_name("bundled")
_ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)
COMPAS_FILE = "compas-scores-two-years.csv"
COMPAS_URL = f"https://raw.githubusercontent.com/propublica/compas-analysis/master/{COMPAS_FILE}"
COMPAS_SHA256 = "c451db85908b2f7fef1d83203bedf6b71ecda0d5af468d82ae62178f91d0cc7d"

#: Most other columns describe the later charge, and so give the label away.
_USUAL = "sex age race juv_fel_count juv_misd_count juv_other_count priors_count c_charge_degree"
#: Gaussian k has group k // 2 and label k % 2, and is the main one of client k.
_MEANS = np.array([[-1.5, -1.5], [1.5, -1.5], [-1.5, 1.5], [1.5, 1.5]])
_CLIENT_ROWS = (1400, 600, 600, 1400)


def own_table(data: DataConfig, given: InMemory) -> RawData:
    """The user's own table: a file, a folder with one file a site, or a DataFrame."""
    if given.rows is None and not data.path:
        raise InputError("There is no data. Give data.path, or try a known set: --config adult.")
    if not data.label:
        raise InputError("Set data.label to the column to predict.")
    named = [data.label, *data.sensitive, data.site, data.unit, data.time, data.image]
    format = 1 if data.format_1 else FORMAT
    expected = Expected([name for name in named if name], data.columns, sheet=data.sheet, format=format)

    def part(rows: Any, path: str | None, key: str, title: str) -> Table:
        if rows is None:
            return readers.read(readers.existing(str(path), key), expected)
        by_site = isinstance(rows, Mapping) and rows and all(map(is_table, rows.values()))
        tables = [
            read_frame(frame, f"{title} of {site!r}" if site else title, format).at_site(site)
            for site, frame in ([(str(site), frame) for site, frame in rows.items()] if by_site else [(None, rows)])
        ]
        limits.check(sum(map(len, tables)), limits.ROWS, "rows", title, "Train on a sample.")
        if not any(map(len, tables)):
            raise InputError(f"{title} has no rows.")
        return Table.join(sorted(tables, key=lambda table: natural(table.files[0].site or "")))

    parts = [part(given.rows, data.path, "data.path", FRAME)]
    if data.test_path or given.test is not None:
        parts.append(part(given.test, data.test_path, "data.test_path", f"{FRAME} in data.test_path"))
    table, sizes = Table.join(parts), list(map(len, parts))
    test_files = set(range(len(parts[0].files), len(table.files)))
    return RawData(table, np.repeat([OPEN, TEST][: len(parts)], sizes), data, test_files=test_files)


def partitioned(raw: RawData, given: InMemory) -> RawData:
    """With a site column that the user's function fills."""
    if given.partition is None:
        raise InputError("partition.by was a Python function, which is not stored. Pass it to `fit` again.")
    table, column = raw.table, BY_FUNCTION
    whole = isinstance(given.rows, pd.DataFrame) and len(given.rows) == len(table)
    sites = np.asarray(given.partition(given.rows.copy() if whole else table.to_pandas()), object)
    if sites.shape != (len(table),):
        raise InputError(
            f"The function in partition.by must return a site for each of the {len(table):,} rows of the DataFrame "
            f"that it is given, but it returned the shape {sites.shape}."
        )
    names = pa.array(sites.astype(str), mask=pd.isna(sites))
    return replace(raw, table=table.with_column(column, names), data=replace(raw.data, site=column))


def adult(data: DataConfig) -> RawData:
    """Adult (Becker and Kohavi 1996): whether income is over $50K. The UCI files are bundled."""
    data = with_defaults(
        data,
        label="income",
        sensitive=["sex"],
        groups=WHITE_OR_NOT,
        columns=_ADULT_COLUMNS.split(),
        # The census's sampling weight says nothing about the person.
        drop=["fnlwgt"],
    )
    if not data.path:
        test_path = data.test_path or str(_BUNDLED / "adult.test.xz")
        data = replace(data, path=str(_BUNDLED / "adult.data.xz"), test_path=test_path)
    elif (Path(data.path) / "adult.data").is_file():
        folder = Path(data.path)
        data = replace(data, path=str(folder / "adult.data"), test_path=data.test_path or str(folder / "adult.test"))
    return own_table(data, InMemory())


def compas(data: DataConfig) -> RawData:
    """COMPAS (Angwin, Larson, Mattu and Kirchner 2016): a new charge within two years, by race."""
    path = Path(data.path) if data.path else _download(cache_folder(data))
    data = with_defaults(data, label="two_year_recid", sensitive=["race"])
    raw = own_table(replace(data, path=str(path / COMPAS_FILE if path.is_dir() else path)), InMemory())
    usual = _usual_rows(raw.table)
    used = {*_USUAL.split(), *data.sensitive, *data.categorical, *data.continuous, *data.ordered, data.control or ""}
    unused = [name for key, name in raw.table.names.items() if key not in map(name_key, used)]
    data = replace(data, drop=[*data.drop, *unused])
    return replace(raw, table=raw.table.take(usual), split=raw.split[usual], data=data)


def _usual_rows(table: Table) -> np.ndarray:
    """ProPublica's filter, and its two largest groups."""
    for name in ("days_b_screening_arrest", "is_recid", *_USUAL.split()):
        table.require(name, "a column of COMPAS")
    days = read_numbers(table["days_b_screening_arrest"]).values(False)
    return (
        (np.abs(days) <= 30)
        & (table["is_recid"].lookup(lambda key: key != "-1") > 0)
        & (table["c_charge_degree"].lookup(lambda key: key != "o") > 0)
        & (table["race"].lookup(lambda key: key in ("african-american", "caucasian")) > 0)
    )


def _download(folder: Path) -> Path:
    import pooch

    advice = f"Get {COMPAS_FILE} from github.com/propublica/compas-analysis, and set data.path to it."
    try:
        return Path(pooch.retrieve(COMPAS_URL, f"sha256:{COMPAS_SHA256}", COMPAS_FILE, folder))
    except OSError as error:
        raise InputError(f"COMPAS could not be downloaded ({error}). {advice}") from None
    except ValueError:
        raise InputError(f"The download is not the published COMPAS file: its SHA-256 differs. {advice}") from None


def toy(data: DataConfig, seed: int) -> RawData:
    """The example of the AFed paper's section IV-A: four Gaussians over four clients.

    Each client draws 85% of its rows from one Gaussian and 5% from each of the others. The paper gives no
    coordinates. Here each Gaussian is one cell of group and label, and they are unequal in size, so that
    the most accurate classifier has a gap.
    """
    random = splits.generator(seed, "toy")
    client = np.repeat(np.arange(4), _CLIENT_ROWS)
    offsets = [np.repeat(np.arange(4), np.array([17, 1, 1, 1]) * rows // 20) for rows in _CLIENT_ROWS]
    gaussian = (client + np.concatenate(offsets)) % 4
    points = random.normal(_MEANS[gaussian])
    frame = pd.DataFrame(
        {
            "x1": points[:, 0],
            "x2": points[:, 1],
            "a": gaussian // 2,
            "y": gaussian % 2,
            "client": [f"client {number + 1}" for number in client],
        }
    )
    return own_table(with_defaults(data, label="y", sensitive=["a"], site="client"), InMemory(frame))
