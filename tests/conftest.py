import os

from hypothesis import settings

os.environ["WANDB_ERROR_REPORTING"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
