"""What listens to a run: progress, history, checkpoints, W&B and plots. Subclass `Callback` for your own."""

from afed_callbacks.callback import Callback

__all__ = ["Callback"]
