"""Short ways to load a table and to look at what came of it."""

import numpy as np
import pandas as pd

from afed_lightning.config import Config, DataConfig, PartitionConfig
from afed_lightning.data.apply import read_inputs
from afed_lightning.data.load import load_dataset

LOANS = {"label": "approved", "sensitive": ["sex"], "site": "branch"}


def load(source, partition=None, seed=0, gather=None, **keys):
    """A DataFrame or a path, with the columns of `made_up.loans` unless the keys say otherwise."""
    frame = source if isinstance(source, pd.DataFrame) else None
    data = DataConfig(**LOANS | {"path": None if source is frame else str(source)} | keys)
    config = Config(seed=seed, data=data, partition=PartitionConfig(**partition or {}))
    return load_dataset(config, frame, gather)


def dense(holder):
    return holder.features[np.arange(len(holder.features))]


def one_chunk(schema, source, **options):
    (chunk,) = read_inputs(schema, source, **options)
    return chunk


def column(dataset, name):
    return next((column for column in dataset.schema.inputs if column.name == name), None)


def sites_of(dataset):
    """Each row's site and split."""
    places = np.empty((len(dataset.label), 2), object)
    for site, splits in dataset.held.items():
        for split, rows in splits.items():
            places[rows] = site, split
    return pd.DataFrame(places, columns=["site", "split"])


def said(dataset, words):
    return any(words in warning for warning in dataset.warnings)
