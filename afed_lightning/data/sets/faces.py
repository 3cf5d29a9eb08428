"""The known sets of faces: UTKFace, FairFace and CelebA."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import base_name
from afed_lightning.data.placement.rows import OPEN, TEST
from afed_lightning.data.raw import WHITE_OR_NOT, RawData, with_defaults
from afed_lightning.data.sets.images import Layout
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

_GET_UTKFACE = "Download UTKFace.tar.gz, which is linked from github.com/aicip/UTKFace."
#: age_gender_race_timestamp. Three names lack the race.
_NAME = re.compile(r"(\d+)_([01])?_(?:([0-4])_)?")
_GENDERS = {"0": "Male", "1": "Female"}
_RACES = {"0": "White", "1": "Black", "2": "Asian", "3": "Indian", "4": "Other"}
_GET_FAIRFACE = (
    "Download fairface-img-margin025-trainval.zip, fairface_label_train.csv and fairface_label_val.csv, "
    "which are linked from github.com/joojs/fairface."
)
_GET_CELEBA = (
    "Download img_align_celeba.zip, list_attr_celeba.txt, list_eval_partition.txt and identity_CelebA.txt "
    "from mmlab.ie.cuhk.edu.hk/projects/CelebA.html."
)


def utkface(data: DataConfig) -> RawData:
    """UTKFace (Zhang, Song and Qi 2017): gender by race. The labels are in the file names."""
    layout = Layout(data, _GET_UTKFACE)
    files = layout.container.images
    parsed = [match.groups() if (match := _NAME.match(base_name(file))) else (None,) * 3 for file in files]
    columns: dict[str, Sequence[str | None]] = {
        "file": files,
        "age": [age for age, _, _ in parsed],
        "gender": [_GENDERS.get(gender or "") for _, gender, _ in parsed],
        "race": [_RACES.get(race or "") for _, _, race in parsed],
    }
    if not any(columns["gender"]):
        layout.lack("images named age_gender_race_timestamp.jpg")
    table = Table.of(str(layout.path), list(columns), [pa.array(cells, pa.string()) for cells in columns.values()])
    data = with_defaults(data, label="gender", positive="Female", sensitive=["race"], groups=WHITE_OR_NOT, image="file")
    return RawData(table, np.full(len(table), OPEN), data, layout.container, files)


def fairface(data: DataConfig) -> RawData:
    """FairFace (Kärkkäinen and Joo 2021): gender by race. Its `val` split is the test set."""
    layout = Layout(data, _GET_FAIRFACE)
    parts = [layout.table(["file", "gender", "race"], f"fairface_label_{part}.csv") for part in ("train", "val")]
    table = Table.join(parts).as_one()
    split = np.repeat([OPEN, TEST], [len(part) for part in parts])
    # Both splits number their images from 1, so a name needs its folder.
    files = layout.locate(table.text("file"), lambda name: "/".join(name.split("/")[-2:]))
    data = with_defaults(data, label="gender", positive="Female", sensitive=["race"], groups=WHITE_OR_NOT, image="file")
    return RawData(table, split, data, layout.container, files)


def _names(stem: str) -> tuple[str, str]:
    """The original file, and Kaggle's copy of it."""
    return f"{stem}.txt", f"{stem}.csv"


def celeba(data: DataConfig) -> RawData:
    """CelebA (Liu, Luo, Wang and Tang 2015): wavy hair by sex, with the official splits."""
    layout = Layout(data, _GET_CELEBA)
    header, rows = _attributes(*layout.require(*_names("list_attr_celeba")))
    files = [row[0] for row in rows]
    has = np.array([[cell == "1" for cell in row[1:]] for row in rows])
    columns = {"file": pa.array(files)}
    columns |= {name: pa.array(has[:, i].astype(np.int8)).cast(pa.string()) for i, name in enumerate(header)}
    columns["sex"] = pa.array(np.where(has[:, header.index("Male")], "Male", "Female").tolist())

    name, content = layout.require(*_names("list_eval_partition"))
    split = _by_file(name, content, files)
    if not set(split) <= {"0", "1", "2"}:
        raise InputError(f"{name} must give each image the split 0, 1 or 2.")
    # Kaggle's copy has no identities, and only dealing by person needs them.
    if identities := layout.find(*_names("identity_CelebA")):
        columns["identity"] = pa.array(_by_file(*identities, files))

    table = Table.of(str(layout.path), list(columns), list(columns.values()))
    unit = "identity" if identities else None
    data = with_defaults(data, label="Wavy_Hair", sensitive=["sex"], unit=unit, image="file")
    return RawData(table, np.array(split, np.int64), data, layout.container, layout.locate(files))


def _lines(content: bytes) -> list[list[str]]:
    text = content.decode("utf-8-sig", "replace").replace(",", " ")
    return [cells for line in text.splitlines() if len(cells := line.split()) > 1]


def _attributes(name: str, content: bytes) -> tuple[list[str], list[list[str]]]:
    header, *rows = _lines(content) or [[]]
    header = [title for title in header if title != "image_id"]
    if "Male" not in header or not rows:
        raise InputError(f"{name} is not CelebA's table of attributes. Download it again.")
    for row in rows:
        if len(row) != len(header) + 1:
            raise InputError(f"{name}: {row[0]!r} has {len(row) - 1} attributes, not {len(header)}.")
    return header, rows


def _by_file(name: str, content: bytes, files: list[str]) -> list[str]:
    values = {cells[0]: cells[1] for cells in _lines(content)}
    try:
        return [values[file] for file in files]
    except KeyError as missing:
        raise InputError(f"{name} has no line for {missing}. Download it again.") from None
