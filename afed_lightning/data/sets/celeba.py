"""CelebA (Liu, Luo, Wang and Tang 2015): wavy hair by sex, with the official splits."""

import numpy as np
import pyarrow as pa

from afed_lightning.config import DataConfig
from afed_lightning.data.images.layout import Layout
from afed_lightning.data.raw import RawData, with_defaults
from afed_lightning.data.table import Table
from afed_lightning.errors import InputError

_WHERE = (
    "Download img_align_celeba.zip, list_attr_celeba.txt, list_eval_partition.txt and identity_CelebA.txt "
    "from mmlab.ie.cuhk.edu.hk/projects/CelebA.html."
)


def _names(stem: str) -> tuple[str, str]:
    """The original file, and Kaggle's copy of it."""
    return f"{stem}.txt", f"{stem}.csv"


def read(data: DataConfig, seed: int) -> RawData:
    layout = Layout(data, _WHERE)
    header, rows = _attributes(*layout.require(*_names("list_attr_celeba")))
    files = [row[0] for row in rows]
    has = np.array([[cell == "1" for cell in row[1:]] for row in rows])
    columns = {"file": pa.array(files)}
    columns |= {name: pa.array(has[:, i].astype(np.int8)).cast(pa.string()) for i, name in enumerate(header)}
    columns["sex"] = pa.array(np.where(has[:, header.index("Male")], "Male", "Female").tolist())

    name, content = layout.require(*_names("list_eval_partition"))
    split = _by_file(name, content, files)
    if not set(split) <= {"0", "1", "2"}:
        raise InputError(f"{name} must give each picture the split 0, 1 or 2.")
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
