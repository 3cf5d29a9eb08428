"""No federation: what joining one has to beat."""

from afed_lightning.methods.base.method import Method
from afed_lightning.methods.base.settings import LocalConfig


class Local(Method[LocalConfig]):
    """Each site trains a model of its own, which is scored on that site's rows."""

    Settings = LocalConfig
    personal = True
