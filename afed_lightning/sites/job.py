"""What the coordinator offers, and a site agrees to."""

import re
import secrets
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from afed_lightning.boundary.wire import BadMessage, checked
from afed_lightning.errors import InputError

VERSION = version("afed-lightning")


class Refusal(InputError):
    """A site will not go on. Unlike any other error there, the message holds no data, and the coordinator gets it."""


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

    @classmethod
    def read(cls, content: Any) -> "Job":
        checked(content, kind=str, settings=dict, id=str, min_sites=int)
        if not re.fullmatch(r"[0-9a-f]{16}", content["id"]) or content["min_sites"] < 2:
            raise BadMessage("The job has no proper id, or would sum over a single site.")
        return cls(content["kind"], content["settings"], content["id"], content["min_sites"])
