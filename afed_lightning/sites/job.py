"""What the coordinator offers, and a site agrees to."""

import re
import secrets
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from afed_lightning.errors import InputError
from afed_lightning.federation.wire import BadMessage, checked

VERSION = version("afed-lightning")
#: In the coordinator's run folder: the job's id, and until the sites have the model, the sums that a resume may need.
JOB, SUMS = "job.json", "sums"


class Refusal(InputError):
    """A site will not go on. The coordinator is `told` why, by default in the same words, which hold no data."""

    def __init__(self, message: str, told: str | None = None) -> None:
        super().__init__(message)
        self.told = told or message


@dataclass(frozen=True)
class Job:
    #: `fit`, `evaluate` or `audit`.
    kind: str
    #: The dotted keys that define it, as JSON values.
    settings: dict[str, Any]
    #: A resumed run keeps it.
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    #: The fewest sites in any sum. `open_link` fills it in.
    min_sites: int = 3

    @property
    def private(self) -> bool:
        return self.settings.get("privacy.epsilon") is not None

    @property
    def resumable(self) -> bool:
        return self.kind == "fit"

    @classmethod
    def read(cls, content: Any) -> "Job":
        checked(content, kind=str, settings=dict, id=str, min_sites=int)
        if not re.fullmatch(r"[0-9a-f]{16}", content["id"]) or content["min_sites"] < 2:
            raise BadMessage("The job has no proper id, or would sum over a single site.")
        return cls(content["kind"], content["settings"], content["id"], content["min_sites"])
