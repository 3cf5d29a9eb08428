"""COMPAS (Angwin, Larson, Mattu and Kirchner 2016): a new charge within two years, by race."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pooch

from afed_lightning.config import DataConfig
from afed_lightning.data.cache import cache_folder
from afed_lightning.data.cells.numbers import read_numbers
from afed_lightning.data.raw import RawData, with_defaults
from afed_lightning.data.sets import table as own_table
from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

FILE = "compas-scores-two-years.csv"
URL = f"https://raw.githubusercontent.com/propublica/compas-analysis/master/{FILE}"
SHA256 = "c451db85908b2f7fef1d83203bedf6b71ecda0d5af468d82ae62178f91d0cc7d"

#: Most other columns describe the later charge, and so give the label away.
_USUAL = "sex age race juv_fel_count juv_misd_count juv_other_count priors_count c_charge_degree"


def read(data: DataConfig, seed: int) -> RawData:
    path = Path(data.path) if data.path else _download(cache_folder(data))
    data = with_defaults(data, label="two_year_recid", sensitive=["race"])
    raw = own_table.read(replace(data, path=str(path / FILE if path.is_dir() else path)), seed)
    usual = _usual_rows(raw.table)
    used = {*_USUAL.split(), *data.sensitive, *data.categorical, *data.continuous}
    unused = [name for key, name in raw.table.names.items() if key not in map(name_key, used)]
    return RawData(raw.table.take(usual), raw.split[usual], replace(data, drop=[*data.drop, *unused]))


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
    advice = f"Get {FILE} from github.com/propublica/compas-analysis, and set data.path to it."
    try:
        return Path(pooch.retrieve(URL, f"sha256:{SHA256}", FILE, folder))
    except OSError as error:
        raise InputError(f"COMPAS could not be downloaded ({error}). {advice}") from None
    except ValueError:
        raise InputError(f"The download is not the published COMPAS file: its SHA-256 differs. {advice}") from None
