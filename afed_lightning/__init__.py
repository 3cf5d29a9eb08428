"""AFed: train one fair classifier across sites that cannot pool their data.

The names in `__all__` are the public API. They load on first use, so importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from afed_lightning.config import Config, MethodConfig, setting
    from afed_lightning.errors import InputError, Stopped, TrainingError
    from afed_lightning.estimator import FairClassifier as FairClassifier
    from afed_lightning.federation.requests import Field
    from afed_lightning.jobs.fit import Result, fit
    from afed_lightning.learners.neural.measurements import measurement
    from afed_lightning.learners.neural.method import Batch, Method
    from afed_lightning.learners.neural.protocol import UNIT
    from afed_lightning.methods.registry import register
    from afed_lightning.metrics.counts import GroupCounts
    from afed_lightning.runs.audit import audit
    from afed_lightning.runs.model import Model, load
    from afed_lightning.sweeps.sweep import sweep
    from afed_lightning.validation import validate

_HOMES = {
    "federation.requests": ("Field",),
    "config": ("Config", "MethodConfig", "setting"),
    "errors": ("InputError", "Stopped", "TrainingError"),
    "learners.neural.measurements": ("measurement",),
    "learners.neural.protocol": ("UNIT",),
    "learners.neural.method": ("Batch", "Method"),
    "methods.registry": ("register",),
    "metrics.counts": ("GroupCounts",),
    "jobs.fit": ("Result", "fit"),
    "validation": ("validate",),
    # It is not in `__all__`, since it needs an extra, and `import *` must not.
    "estimator": ("FairClassifier",),
    "runs.audit": ("audit",),
    "runs.model": ("Model", "load"),
    "sweeps.sweep": ("sweep",),
}

__all__ = [
    "UNIT",
    "Batch",
    "Config",
    "Field",
    "GroupCounts",
    "InputError",
    "Method",
    "MethodConfig",
    "Model",
    "Result",
    "Stopped",
    "TrainingError",
    "audit",
    "fit",
    "load",
    "measurement",
    "register",
    "setting",
    "sweep",
    "validate",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
