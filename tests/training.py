"""Small made-up federations, and short ways to train on them."""

import numpy as np
import pandas as pd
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

METHODS = registry.names()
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


def applicants(sizes=(150, 90, 61, 40, 23), groups=("f", "m"), seed=0, favour=2):
    """`height` gives the group away, and the label favours the last group."""
    rng = np.random.default_rng(seed)
    rows = sum(sizes)
    group, skill = rng.integers(len(groups), size=rows), rng.normal(size=rows)
    lean = group / (len(groups) - 1) - 0.5
    return pd.DataFrame(
        {
            "skill": skill.round(3),
            "height": (4 * lean + rng.normal(size=rows)).round(3),
            "degree": rng.choice(["none", "school", "college"], rows),
            "sex": np.array(groups)[group],
            "office": np.repeat([f"office{number}" for number in range(len(sizes))], sizes),
            "hired": np.where(2 * skill + favour * lean + rng.normal(size=rows) > 0, "yes", "no"),
        }
    )


def graded(*sizes, **arguments):
    """Applicants whose label has three classes. The last group is more often `high`."""
    rows = applicants(*sizes, **arguments)
    merit = 2 * rows.skill + 0.4 * rows.height + np.random.default_rng(1).normal(size=len(rows))
    return rows.assign(hired=np.select([merit < -1, merit > 1], ["low", "high"], "middle"))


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
