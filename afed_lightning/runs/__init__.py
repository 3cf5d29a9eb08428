"""The run folder: starting a run, its checkpoints, and the saved model."""
