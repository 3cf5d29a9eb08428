"""Typed settings: the one source of defaults, validation and `--help`. Nothing here imports torch."""

from afed_lightning.config.data import DataConfig, PartitionConfig
from afed_lightning.config.method import MethodConfig
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.config.run import (
    Config,
    DecisionConfig,
    FabricConfig,
    LatentsConfig,
    ModelConfig,
    ServerConfig,
    TrainConfig,
    WandbConfig,
)
from afed_lightning.config.section import setting
from afed_lightning.config.serve import ServeConfig

__all__ = [
    "Config",
    "DataConfig",
    "DecisionConfig",
    "FabricConfig",
    "LatentsConfig",
    "MethodConfig",
    "ModelConfig",
    "PartitionConfig",
    "PrivacyConfig",
    "ServeConfig",
    "ServerConfig",
    "TrainConfig",
    "WandbConfig",
    "setting",
]
