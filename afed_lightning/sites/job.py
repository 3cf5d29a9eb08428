"""What the coordinator offers, and a site agrees to."""

import hashlib
import json
import re
import secrets
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

from afed_lightning.errors import InputError
from afed_lightning.federation.wire import BadMessage, checked

#: The protocol's number rises with every change in the messages between sites and coordinator.
VERSION = f"{version('afed-lightning')} (protocol 2)"
#: In the coordinator's run folder: the job, and until the sites have the model, what a resume may need.
JOB, SUMS = "job.json", "sums"


class Refusal(InputError):
    """A site will not go on. The coordinator is `told` why, by default in the same words, which hold no data."""

    def __init__(self, message: str, told: str | None = None) -> None:
        super().__init__(message)
        self.told = told or message


@dataclass(frozen=True)
class Job:
    #: `fit`, `validate`, `evaluate` or `audit`.
    kind: str
    #: The dotted keys that define it, as JSON values.
    settings: dict[str, Any]
    #: A resumed run keeps it.
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    #: The fewest sites in any sum. `open_transport` fills it in.
    min_sites: int = 3

    @property
    def private(self) -> bool:
        return self.settings.get("privacy.epsilon") is not None

    @property
    def trains(self) -> bool:
        """Only such a job can be resumed."""
        return self.kind in ("fit", "validate")

    @cached_property
    def digest(self) -> str:
        """The hash of the whole job. It enters every mask, so sites that agreed to different jobs make no sum."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()

    @classmethod
    def read(cls, content: Any) -> "Job":
        """The job in an offer. Raises `BadMessage`."""
        from pydantic import JsonValue

        checked(content, kind=str, settings=dict[str, JsonValue], id=str, min_sites=int)
        if not re.fullmatch(r"[0-9a-f]{16}", content["id"]) or content["min_sites"] < 2:
            raise BadMessage("The job has no proper id, or would sum over a single site.")
        return cls(content["kind"], content["settings"], content["id"], content["min_sites"])
