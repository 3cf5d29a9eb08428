"""What the kinds of job have in common at a site."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from afed_lightning.config import Config
from afed_lightning.data.spelling import name_key
from afed_lightning.data.table import Table
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import Admitted, Arguments, Dispatcher, Handler, Request, Response
from afed_lightning.privacy.mechanism import GaussianMechanism, without_share
from afed_lightning.privacy.release_log import ReleaseLog
from afed_lightning.sites.job import Job


class Task(ABC):
    """One job at one site: a `SiteHandler`, with what the site is shown before it agrees.

    Args:
        job: What the coordinator offers.
        site: The site's name.
        config: The job's settings, with those that are the site's own to set.
        folder: Where it keeps its results.
    """

    #: The job's settings that are no config keys, with their types.
    extras: ClassVar[dict[str, Any]] = {}
    #: How many runs it makes over the same rows, and the name of the current one if there are several.
    runs, run = 1, ""
    #: What the job is for, as a sentence.
    purpose: str
    #: The columns that it uses, by what they are for.
    columns: dict[str, list[str]]
    requests: Collection[Request]
    #: Handles the requests exactly. `restart` makes a new one.
    dispatcher: Dispatcher
    #: Once it has finished: the evaluation of `this site`, of `all sites`, or both.
    results: dict[str, Any]

    def __init__(self, job: Job, site: str, config: Config, folder: Path) -> None:
        self.job, self.site, self.config, self.folder = job, site, config, folder
        #: In a private job, gives the release log of a run.
        self.release_log: Callable[[str], ReleaseLog] | None = None
        #: The hashes whose values the site has been asked to name. Their cap is for the job, so it outlives a restart.
        self._named: dict[str, set[tuple[int, int]]] = {}
        self._noisy: tuple[Dispatcher, Handler] | None = None

    @abstractmethod
    def tables(self) -> Iterable[Table]:
        """The site's rows, for its policy and its ledger. There are none if they are not in a table."""

    @abstractmethod
    def restart(self) -> str | None:
        """See `SiteHandler`."""

    @abstractmethod
    def finish(self) -> None:
        """Write what the site keeps, and set `results`."""

    def prepare(self) -> None:  # noqa: B027
        """Slow work, once the site has agreed and before any response is timed."""

    def conclude(self) -> None:  # noqa: B027
        """Slow work, once the coordinator has gone."""

    @cached_property
    def rows(self) -> int | None:
        return sum(map(len, self.tables())) or None

    def accumulates(self, broadcast: Request) -> bool:
        return broadcast.setup

    def admit(self, request: Request, arguments: Arguments) -> Admitted:
        """Check the arguments against their schema, and that they name no other label or groups than the job did."""
        arguments = without_share(arguments) if self.job.private else arguments
        try:
            admitted = self.dispatcher.admit(request.name, arguments, self.uses_column)
        except AttributeError as error:
            raise BadRequest("The broadcasts that it rests on have not come.") from error
        if label := arguments.get("label"):
            self._require_shown([label["column"]], "Label")
        if grouping := arguments.get("grouping"):
            self._require_shown((attribute["column"] for attribute in grouping["attributes"]), "Groups")
        return admitted

    def handle(self, name: str, arguments: Arguments) -> Response:
        if not self.job.private:
            return self.dispatcher.handle(name, arguments)
        if not self._noisy or self._noisy[0] is not self.dispatcher:
            assert self.release_log
            mechanism = GaussianMechanism(self.dispatcher, self.release_log(self.run), self.job.min_sites, self.rows)
            self._noisy = self.dispatcher, mechanism
        return self._noisy[1].handle(name, arguments)

    def uses_column(self, column: str) -> bool:
        return any(name_key(column) in map(name_key, columns) for columns in self.columns.values())

    def _require_shown(self, columns: Iterable[str], use: str) -> None:
        """Raise `BadRequest` unless the site was shown each of these columns for this use."""
        shown = set(map(name_key, self.columns.get(use, [])))
        for column in columns:
            if name_key(column) not in shown:
                raise BadRequest(f"The job did not name the column {column[:80]!r} under {use}.")
