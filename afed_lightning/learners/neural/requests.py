"""What the server tells and asks the sites while they train. `site/site.py` answers; methods declare their own."""

from afed_lightning.federation.requests import Field, declare

#: A summed change in a weight must stay below this, so that it fits in 64 bits at its unit.
LARGEST_CHANGE = 2.0**18

START = declare("start", "Before the first round")
MODEL = declare("model", "Whenever the combined model has changed")
RESTORE = declare("restore", "When a run is resumed")

TRAIN = declare(
    "train",
    "Each round",
    changes=Field("The change in each weight, times the site's weight in the average", unit=2.0**-44),
    reports=Field("The mean losses and the method's other reports, times the site's share of the rows", unit=2.0**-32),
    shares=Field("That weight and that share", unit=2.0**-44),
    failure=Field("Why the site could not train, if so", "site"),
    unstacked=Field("In a simulation, why sites could not be stacked", "shared"),
)
VALIDATE = declare("validate", "Each round", counts=Field("Validation rows by group, label and prediction"))
TRAINED_WEIGHTS = declare(
    "trained_weights", "Each round", weights=Field("The networks that the method must see site by site", "site")
)
SAVE_STATE = declare(
    "save_state",
    "At a checkpoint",
    state=Field("In a simulation, each site's optimizer moments. A real site saves its own, and sends none", "shared"),
)

# These are asked only where server and sites have one owner.
ADOPT_METHOD = declare("adopt_method", "Each round, under a user's own method")
MEASURE_WITH_CODE = declare(
    "measure_with_code", "When a method passes a function", sums=Field("Its values by group and label", "site")
)
SAMPLE_ROWS = declare("sample_rows", "For `latents.plot`", rows=Field("Single encoded rows", "site"))


EVERY_RUN = (START, MODEL, RESTORE, TRAIN, VALIDATE, SAVE_STATE)
