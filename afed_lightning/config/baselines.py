"""The settings of the methods that close no gap, and the tuned defaults that all methods build on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from afed_lightning.config.data import Kind
from afed_lightning.config.method import MethodConfig
from afed_lightning.config.section import setting
from afed_lightning.errors import InputError

if TYPE_CHECKING:
    from afed_lightning.config.run import Config

IMAGES = {"train.rounds": 60, "train.local_steps": 5, "train.batch_size": 64, "train.lr": 0.003}
# One plain step on each client and Adam on the server follow the pooled gradient, however skewed the sites are.
SERVER_ADAM = {
    "train.local_steps": 1,
    "train.optimizer": "sgd",
    "train.lr": 0.02,
    "server.optimizer": "adam",
    "server.weight_decay": None,
}
# A backbone's many features are soon learnt by heart, and a model is then fair on its training images only.
FEATURES = SERVER_ADAM | {"train.rounds": 80, "train.batch_size": 128, "server.lr": 0.003, "server.weight_decay": 3.0}
LONGER_FEATURES = FEATURES | {"train.rounds": 200, "train.sparsity": 0.1}
# For the methods that have no server, or that act on a client's drift over several steps.
LOCAL_FEATURES = {"train.rounds": 40, "train.batch_size": 128, "train.lr": 0.001, "train.sparsity": 0.03}
LOCAL_STEPS: dict[Kind, dict[str, Any]] = {"images": IMAGES, "features": LOCAL_FEATURES}


@dataclass(kw_only=True)
class FedAvgConfig(MethodConfig):
    defaults: ClassVar = {"images": IMAGES, "features": FEATURES}


@dataclass(kw_only=True)
class MoonConfig(FedAvgConfig):
    defaults: ClassVar = LOCAL_STEPS

    mu: float = setting(0.1, "The weight μ of the contrastive loss.", at_least=0)
    temperature: float = setting(0.5, "Its temperature τ.", above=0)


@dataclass(kw_only=True)
class FedProxConfig(FedAvgConfig):
    defaults: ClassVar = LOCAL_STEPS

    mu: float = setting(0.01, "The weight μ of the distance from the global weights.", at_least=0)


@dataclass(kw_only=True)
class _PlainStepsConfig(FedAvgConfig):
    """For the methods whose equations take the clients' steps to be plain SGD."""

    defaults: ClassVar = {
        "table": {"train.optimizer": "sgd", "train.lr": 0.3, "train.local_steps": 10},
        "images": IMAGES | {"train.optimizer": "sgd", "train.lr": 0.05},
        "features": LOCAL_FEATURES | {"train.optimizer": "sgd", "train.lr": 0.05},
    }

    def check(self, config: "Config") -> None:
        if config.train.optimizer != "sgd":
            raise InputError(
                f"{self.name} works out a client's mean gradient from its change in weights, which holds for plain "
                f"steps only. Set train.optimizer to sgd, not {config.train.optimizer}."
            )


@dataclass(kw_only=True)
class ScaffoldConfig(_PlainStepsConfig):
    pass


@dataclass(kw_only=True)
class QFFLConfig(_PlainStepsConfig):
    q: float = setting(1.0, "How much more a client with a higher loss counts; 0 is FedAvg.", at_least=0, at_most=20)
