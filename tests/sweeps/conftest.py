import pytest

from afed_lightning import sweep
from tests.sweeps.samples import AWKWARD, people


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """One real sweep, logged to W&B, in which every name that a user can choose is awkward."""
    home = tmp_path_factory.mktemp("swept")
    people().to_csv(home / "people.csv", index=False)
    config = {
        "data": {"path": home / "people.csv", "label": "hired", "sensitive": "group", "site": "site"},
        "train": {"rounds": 6, "batch_size": 64, "lr": 0.02},
    }
    methods = {
        "fedavg": None,
        "local": None,
        "budget": [0.05, 0.2, 0.5],
        "afed_gan": [0.5],
        " ".join(AWKWARD[1:] + AWKWARD[:1]): {"method.name": "fedreg", "values": [0.3, 1000]},
    }
    return sweep(config, methods=methods, seeds=[0, 1], within=0.2, out=home / "out", workers=0, progress=False)
