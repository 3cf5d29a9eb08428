"""The one place where a run's callbacks are put together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from afed_callbacks import Callback, latents, wandb_settings
from afed_callbacks.checkpoints import Checkpoints
from afed_callbacks.history import History
from afed_callbacks.loggers import Loggers
from afed_callbacks.progress import Progress, counter
from afed_lightning.config import Config
from afed_lightning.errors import InputError, nearest

_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


def assemble(config: Config, given: Sequence[Any], progress: bool) -> list[Callback]:
    """The built-in callbacks, and then the user's. Lightning's loggers may be among those."""
    wandb_settings.check_ready(config.wandb)
    latents.check_ready(config.latents)
    callbacks: list[Callback] = [History(), Checkpoints()]
    if progress:
        callbacks.append(Progress())
    if config.wandb.mode != "disabled":
        from afed_callbacks.wandb_log import WandbLog

        callbacks.append(WandbLog())
    if config.latents.plot:
        callbacks.append(latents.LatentPlot())
    if loggers := [logger for logger in given if hasattr(logger, "log_metrics")]:
        callbacks.append(Loggers(loggers))
    return [*callbacks, *(_checked(callback) for callback in given if callback not in loggers)]


def _checked(callback: Callback) -> Callback:
    """Fabric passes over a hook that it does not know, so a misspelt one would never be called."""
    kind = type(callback).__name__
    if hasattr(callback, "on_train_batch_end") and hasattr(callback, "state_key"):
        raise InputError(
            f"{kind} is a callback for Lightning's Trainer, and AFed runs under Fabric. Subclass "
            "afed_callbacks.Callback instead. For early stopping, set train.patience."
        )
    for name in dir(callback):
        if name.startswith("on_") and name not in _HOOKS:
            raise InputError(f"{kind}.{name} is not a hook. They are {', '.join(_HOOKS)}.{nearest(name, _HOOKS)}")
    return callback


@contextmanager
def reading_progress(shown: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    if not shown:
        yield None
        return
    with counter() as report:
        yield report
