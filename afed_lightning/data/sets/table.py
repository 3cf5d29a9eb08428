"""The user's own table: a file, a folder with one file a site, or a DataFrame."""

import numpy as np
import pandas as pd

from afed_lightning.config import DataConfig
from afed_lightning.data import limits, readers
from afed_lightning.data.placement.rows import OPEN, TEST
from afed_lightning.data.raw import RawData
from afed_lightning.data.readers.header import Expected
from afed_lightning.data.readers.typed import FRAME, read_frame
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError
from afed_lightning.formats import FORMAT


def read(data: DataConfig, seed: int, frame: pd.DataFrame | None = None) -> RawData:
    if frame is None and not data.path:
        raise InputError("There is no data. Give data.path, or try a known set: --config adult.")
    if not data.label:
        raise InputError("Set data.label to the column to predict.")
    named = [data.label, *data.sensitive, data.site, data.unit, data.time, data.image]
    format = 1 if data.format_1 else FORMAT
    expected = Expected([name for name in named if name], data.columns, sheet=data.sheet, format=format)
    test_path = data.test_path and readers.existing(data.test_path, "data.test_path")

    if frame is None:
        table = readers.read(readers.existing(str(data.path), "data.path"), expected)
    else:
        table = read_frame(frame, format=format)
        limits.check(len(table), limits.ROWS, "rows", FRAME, "Train on a sample.")
        if not len(table):
            raise InputError(f"{FRAME} has no rows.")
    split = np.full(len(table), OPEN)
    if test_path:
        test = readers.read(test_path, expected)
        table = Table.join([table, test])
        split = np.append(split, np.full(len(test), TEST))
    return RawData(table, split, data)
