"""Small made-up federations, and short ways to train on them."""

import torch
from lightning.fabric import Fabric

from afed_callbacks import Callback
from afed_lightning import fit
from afed_lightning.data.load import load_dataset
from afed_lightning.federation.loop import Run
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import LocalTransport
from afed_lightning.jobs.runner import configured
from afed_lightning.learners.neural.protocol import Batch
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import resolve
from tests.tables import applicants as applicants
from tests.tables import graded as graded

METHODS = [name for name in registry.names() if registry.settings_of(name).learner == "neural"]
FEDERATED = [name for name in METHODS if name not in ("central", "local")]

SMALL = {
    "data.label": "hired",
    "data.sensitive": "sex",
    "data.site": "office",
    "data.bins": 4,
    "model.latent": 12,
    "model.head": 8,
    "train.rounds": 4,
    "train.local_steps": 2,
    "train.batch_size": 16,
    "server.weight_decay": 0.1,
    "wandb.mode": "disabled",
}


def train(out, *layers, data=None, **arguments):
    data = applicants() if data is None else data
    return fit(SMALL, *layers, {"out": out}, data=data, progress=False, **arguments)


def orchestrator(*layers, data=None):
    """A run that has not started, with no callbacks and no folder. `run.site` is the other half."""
    config = resolve(SMALL, *layers)
    dataset = load_dataset(config, applicants() if data is None else data)
    fabric = Fabric(accelerator="cpu", devices=1, precision=config.fabric.precision)
    learner = configured(registry.learner_for(config), dataset)
    site = learner.worker(lambda: dataset, "rank 0", fabric)
    run = Run(fabric, learner.server(dataset, LocalTransport(Dispatcher(site)), fabric), None)
    run.site, run.server, run.method = site, run.algorithm, run.algorithm.method
    return run


def batch_of(y, a, x=None, mask=None, **noise):
    mask = torch.ones(len(y)) if mask is None else torch.tensor(mask)
    return Batch(x, torch.as_tensor(y), torch.as_tensor(a), mask.double(), noise)


def model_bytes(folder):
    return [(folder / name).read_bytes() for name in ("model.safetensors", "model.json")]


class StopAfter(Callback):
    def __init__(self, rounds):
        self.rounds = rounds

    def on_round_end(self, run, record):
        if run.round == self.rounds:
            run.request_stop()
