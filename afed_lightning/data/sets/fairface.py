"""FairFace (Kärkkäinen and Joo 2021): gender by race. Its `val` split is the test set."""

import numpy as np

from afed_lightning.config import DataConfig
from afed_lightning.data.images.layout import Layout
from afed_lightning.data.placement.rows import OPEN, TEST
from afed_lightning.data.raw import WHITE_OR_NOT, RawData, with_defaults
from afed_lightning.data.table import Table

_WHERE = (
    "Download fairface-img-margin025-trainval.zip, fairface_label_train.csv and fairface_label_val.csv, "
    "which are linked from github.com/joojs/fairface."
)


def read(data: DataConfig, seed: int) -> RawData:
    layout = Layout(data, _WHERE)
    parts = [layout.table(["file", "gender", "race"], f"fairface_label_{part}.csv") for part in ("train", "val")]
    table = Table.join(parts).as_one()
    split = np.repeat([OPEN, TEST], [len(part) for part in parts])
    # Both splits number their pictures from 1, so a name needs its folder.
    files = layout.locate(table.text("file"), lambda name: "/".join(name.split("/")[-2:]))
    data = with_defaults(data, label="gender", positive="Female", sensitive=["race"], groups=WHITE_OR_NOT, image="file")
    return RawData(table, split, data, layout.container, files)
