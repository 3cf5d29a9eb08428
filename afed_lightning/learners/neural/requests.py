"""What the server broadcasts and requests while networks train. `site.py` has the handlers; methods declare more."""

from afed_lightning.errors import InputError
from afed_lightning.federation.requests import MOST_VALUES, Field, declare

#: At a real site, no method can make the site's weight in the average less than this times its share of the rows.
#: Otherwise a sum over several sites could equal one site's own update.
LEAST_FACTOR = 0.1

START = declare("start", "Before the first round", setup=True)
MODEL = declare("model", "Whenever the global model has changed")
RESTORE = declare("restore", "When a run is resumed", setup=True)
BEST_ROUND = declare("best_round", "Under `train.patience`, if sites keep personal parts", setup=True)

VALIDATE = declare(
    "validate",
    "After the last round, and under `train.patience` after each",
    counts=Field("Validation rows by group, label and prediction", shape=("groups+1", "classes", "classes")),
    by_site=Field("The site's validation rows that are predicted rightly and wrongly, and its accuracy", "shared"),
    logged=Field("Under `train.patience`, the validation rows' summed loss and their number", unit=2.0**-24),
)
TRAIN = declare(
    "train",
    "Each round",
    changes=Field("The change in each shared weight, times the site's weight in the average", unit=2.0**-44),
    sums=Field("Any further tensors that the method adds up, such as SCAFFOLD's control variates", unit=2.0**-36),
    reports=Field("The mean losses and the method's other reports, times the site's share of the rows", unit=2.0**-32),
    shares=Field("That weight and that share", unit=2.0**-44, shape=(2,)),
    failure=Field("Why the site could not train, if so", "site"),
    unstacked=Field("In a simulation, why sites could not be vectorised", "shared", simulated=True),
    # A real site validates the model that it was sent, which saves a second secure sum.
    counts=VALIDATE.fields["counts"],
    by_site=VALIDATE.fields["by_site"],
)
TRAINED_WEIGHTS = declare(
    "trained_weights", "Each round", weights=Field("The networks that the method must see site by site", "site")
)
SAVE_STATE = declare(
    "save_state",
    "At a checkpoint",
    state=Field("In a simulation, each site's state. A real site saves its own", "shared", simulated=True),
)

# These are made only where the server and the sites have one owner.
ADOPT_METHOD = declare("adopt_method", "Each round, under a user's own method")
MEASURE_WITH_CODE = declare(
    "measure_with_code", "When a method passes a function", sums=Field("Its values by group and label", "site")
)
SAMPLE_ROWS = declare("sample_rows", "For `latents.plot`", rows=Field("Single encoded rows", "site"))

EVERY_RUN = (START, MODEL, RESTORE, TRAIN, VALIDATE, SAVE_STATE)


def check_size(weights: int) -> None:
    """Refuse a model whose update would not fit in one message from a real site."""
    if weights > MOST_VALUES:
        raise InputError(
            f"The model has at least {weights:,} weights to train, and a real site can send {MOST_VALUES:,}. "
            "Choose narrower layers in model.hidden and model.latent, or a backbone that is smaller or frozen."
        )
