"""UTKFace (Zhang, Song and Qi 2017): gender by race. The labels are in the file names."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import base_name
from afed_lightning.data.images.layout import Layout
from afed_lightning.data.placement.rows import OPEN
from afed_lightning.data.raw import WHITE_OR_NOT, RawData, with_defaults
from afed_lightning.data.table import Table

_WHERE = "Download UTKFace.tar.gz, which is linked from github.com/aicip/UTKFace."
#: age_gender_race_timestamp. Three names lack the race.
_NAME = re.compile(r"(\d+)_([01])?_(?:([0-4])_)?")
_GENDERS = {"0": "Male", "1": "Female"}
_RACES = {"0": "White", "1": "Black", "2": "Asian", "3": "Indian", "4": "Other"}


def read(data: DataConfig, seed: int) -> RawData:
    layout = Layout(data, _WHERE)
    files = layout.container.pictures
    parsed = [found.groups() if (found := _NAME.match(base_name(file))) else (None,) * 3 for file in files]
    columns: dict[str, Sequence[str | None]] = {
        "file": files,
        "age": [age for age, _, _ in parsed],
        "gender": [_GENDERS.get(gender or "") for _, gender, _ in parsed],
        "race": [_RACES.get(race or "") for _, _, race in parsed],
    }
    if not any(columns["gender"]):
        layout.lack("pictures named age_gender_race_timestamp.jpg")
    table = Table.of(str(layout.path), list(columns), [pa.array(cells, pa.string()) for cells in columns.values()])
    data = with_defaults(data, label="gender", positive="Female", sensitive=["race"], groups=WHITE_OR_NOT, image="file")
    return RawData(table, np.full(len(table), OPEN), data, layout.container, files)
