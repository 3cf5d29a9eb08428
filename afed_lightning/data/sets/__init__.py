"""One module for each `data.name`, with a function `read(data, seed) -> RawData`."""

from afed_lightning.config import DataConfig
from afed_lightning.data.raw import InMemory, RawData
from afed_lightning.data.sets import faces, images, tables
from afed_lightning.errors import InputError


def read(data: DataConfig, seed: int, given: InMemory | None = None) -> RawData:
    """The cells of the set that `data.name` names. `given` frames stand in for the user's own files."""
    given = given or InMemory()
    if data.name in ("table", "images"):
        return (tables.own_table if data.name == "table" else images.own_images)(data, given)
    if given.rows is not None or given.test is not None:
        raise InputError(f"A DataFrame was given, so data.name must be table or images, not {data.name}.")
    if data.name == "toy":
        return tables.toy(data, seed)
    if data.name == "cifar10":
        # It imports Pillow, which a table does not need.
        from afed_lightning.data.sets.cifar10 import cifar10

        return cifar10(data)
    known: RawData = getattr(tables if data.kind == "table" else faces, data.name)(data)
    return known
