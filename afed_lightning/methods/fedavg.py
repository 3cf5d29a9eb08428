"""FedAvg: McMahan et al. 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data"."""

from afed_lightning.config.baselines import FedAvgConfig
from afed_lightning.learners.neural.method import Method


class FedAvg(Method[FedAvgConfig]):
    """Each client minimises cross-entropy, and the server takes Σ nₖ·wₖ / Σ nₖ: the base class as it stands."""

    Settings = FedAvgConfig
