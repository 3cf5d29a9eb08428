"""Why a site took no part in a round: a code and its fields, which are put into words only here."""

from dataclasses import dataclass
from typing import Literal, Self

Code = Literal["dropped_out", "not_finite", "raised", "withheld", "absent"]

#: Each is the rest of a sentence about the site.
_WORDS: dict[Code, str] = {
    "dropped_out": "dropped out",
    "not_finite": "sent numbers that are not finite",
    "raised": "raised {detail}",
    "withheld": "met an error that is shown only at the site",
    "absent": "{detail}",
}


@dataclass(frozen=True)
class Diagnostic:
    code: Code
    #: An exception's text under `raised`, or the transport's reason under `absent`.
    detail: str = ""

    def __str__(self) -> str:
        return _WORDS[self.code].format(detail=self.detail)

    @classmethod
    def raised(cls, error: Exception) -> Self:
        return cls("raised", f"{type(error).__name__}: {error}")

    def redacted(self) -> Self:
        """What may leave a real site. An exception's text may quote a cell, so it stays there."""
        return type(self)("withheld") if self.code == "raised" else self


DROPPED_OUT = Diagnostic("dropped_out")
