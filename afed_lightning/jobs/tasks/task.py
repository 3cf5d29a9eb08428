"""What the kinds of job have in common at a site."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from afed_lightning.data.requests import NAME_VALUES
from afed_lightning.data.spelling import name_key
from afed_lightning.federation.requests import Arguments, Field, Handler, Request
from afed_lightning.sites.job import Refusal

#: A site's own figures from an audit or an evaluation.
EVALUATION = "evaluation.json"


class Task(ABC):
    """Made from the job, the site's name, its own config keys, its folder, and its journal if the job is private."""

    #: What the job is for, as a sentence.
    purpose: str
    #: The columns that it uses, by what they are for.
    columns: dict[str, list[str]]
    requests: Collection[Request]
    #: See `Consent` for these two.
    setup: Collection[Request] = ()
    withheld: Collection[Field] = (NAME_VALUES.fields["rare"],)
    handler: Handler

    def check(self, request: Request, arguments: Arguments) -> None:
        """Refuse arguments that name another label or other groups than the site was shown."""
        if label := arguments.get("label"):
            self.allow([label["column"]], "Label")
        if grouping := arguments.get("grouping"):
            self.allow((attribute["column"] for attribute in grouping["attributes"]), "Groups")

    def allow(self, columns: Iterable[str], *uses: str) -> None:
        shown = {name_key(column) for use in uses for column in self.columns.get(use, [])}
        for column in columns:
            if name_key(column) not in shown:
                raise Refusal(f"The coordinator asked for the column {column[:80]!r}, which the job did not name so.")

    def prepare(self) -> None:  # noqa: B027
        """Slow work, once the site has agreed and before any answer is timed."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Write what the site keeps. Returns the evaluation of `this site`, and maybe of `all sites`."""
