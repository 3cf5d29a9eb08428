"""Callbacks of a run: progress, history, checkpoints, loggers, W&B and plots. Subclass `Callback` for your own."""

from afed_callbacks.callback import Callback

__all__ = ["Callback"]
