"""Adult (Becker and Kohavi 1996): whether income is over $50K. The UCI files are bundled."""

from dataclasses import replace
from pathlib import Path

from afed_lightning.config import DataConfig
from afed_lightning.data.raw import WHITE_OR_NOT, RawData, with_defaults
from afed_lightning.data.sets import table

_BUNDLED = Path(__file__).with_name("bundled")
_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)


def read(data: DataConfig, seed: int) -> RawData:
    data = with_defaults(
        data,
        label="income",
        sensitive=["sex"],
        groups=WHITE_OR_NOT,
        columns=_COLUMNS.split(),
        # The census's sampling weight says nothing about the person.
        drop=["fnlwgt"],
    )
    if not data.path:
        test_path = data.test_path or str(_BUNDLED / "adult.test.xz")
        data = replace(data, path=str(_BUNDLED / "adult.data.xz"), test_path=test_path)
    elif (Path(data.path) / "adult.data").is_file():
        folder = Path(data.path)
        data = replace(data, path=str(folder / "adult.data"), test_path=data.test_path or str(folder / "adult.test"))
    return table.read(data, seed)
