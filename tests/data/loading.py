"""Short ways to load a table and to look at what came of it."""

import numpy as np
import pandas as pd

from afed_lightning.config import Config, DataConfig, PartitionConfig
from afed_lightning.data.apply import read_inputs
from afed_lightning.data.load import load_dataset
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import Transport, combine
from afed_lightning.federation.wire import from_bytes, to_bytes

LOANS = {"label": "approved", "sensitive": ["sex"], "site": "branch"}


def configured(source, partition=None, seed=0, **keys):
    """The config and the frame for a DataFrame or a path, with the columns of `made_up.loans` by default."""
    frame = source if isinstance(source, pd.DataFrame) else None
    data = DataConfig(**LOANS | {"path": None if source is frame else str(source)} | keys)
    return Config(seed=seed, data=data, partition=PartitionConfig(**partition or {})), frame


def load(source, partition=None, seed=0, **keys):
    return load_dataset(*configured(source, partition, seed, **keys))


class Wire(Transport):
    """To a holder for each source. Every message goes as bytes, and each holder's answers are kept."""

    def __init__(self, sources, real=False, **keys):
        super().__init__()
        self.workers = [
            Preprocessor(*configured(source, **keys), name=f"holder {i}", real=real) for i, source in enumerate(sources)
        ]
        self.config, self.sent = self.workers[0].config, []

    def broadcast(self, broadcast, arguments):
        self.exchange(broadcast, arguments, None)

    def exchange(self, request, arguments, sites):
        asked = to_bytes(arguments)
        responses = [to_bytes(respond(holder, request.name, from_bytes(asked))) for holder in self.workers]
        self.sent.append((request, arguments, responses))
        return combine(request, map(from_bytes, responses))


def respond(preprocessor, name, arguments):
    """As a real site does, it checks the request before and the response after."""
    site = Dispatcher(preprocessor)
    admitted = site.admit(name, arguments) if preprocessor.real else None
    response = site.handle(name, arguments)
    if admitted:
        admitted.check(response)
    return response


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
