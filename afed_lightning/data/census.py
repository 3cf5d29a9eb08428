"""Settling facts about all sites from summaries, when each process may hold only some of them.

Each site has one process that speaks for it. Every reduction here is exact and ignores order (whole
counts, sorted values, `math.fsum`), so the outcome has the same bits wherever the sites are placed.
"""

import math
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from afed_lightning.data.dataset import Gather
from afed_lightning.errors import InputError

K = TypeVar("K")
V = TypeVar("V")


class _FromAPeer(InputError):
    """A mistake that all processes have already heard of."""


class Census:
    def __init__(self, gather: Gather | None = None) -> None:
        self._gather = gather or (lambda message: [message])

    def ask(self, message: Any) -> list[Any]:
        """Every process's message, in rank order."""
        answers = self._gather((None, message))
        if failure := next((failure for failure, _ in answers if failure), None):
            raise _FromAPeer(failure)
        return [answer for _, answer in answers]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Send a mistake found here in place of the next summary, so that no process waits for ever."""
        try:
            yield
            self.ask(None)
        except _FromAPeer as error:
            raise InputError(str(error)) from None
        except InputError as error:
            self._gather((str(error), None))
            raise

    def claim(self, contents: Mapping[str, str]) -> set[str]:
        """Of the things held here, those that this process speaks for. Copies elsewhere must be equal."""
        token = uuid.uuid4().hex
        first: dict[str, tuple[str, str]] = {}
        for holder, held in self.ask((token, dict(contents))):
            for name, content in held.items():
                if first.setdefault(name, (holder, content))[1] != content:
                    raise InputError(
                        f"The processes hold different rows for {name}. Give every host the same file, or a "
                        "folder with one file a site, each site under a name of its own."
                    )
        return {name for name in contents if first[name][0] == token}

    def total(self, counts: Mapping[K, int]) -> Counter[K]:
        summed: Counter[K] = Counter()
        for answer in self.ask(dict(counts)):
            summed.update(answer)
        return summed

    def add(self, counts: np.ndarray) -> np.ndarray:
        return np.sum(self.ask(counts), axis=0)

    def count(self, mask: np.ndarray) -> int:
        return sum(self.ask(int(np.count_nonzero(mask))))

    def merge(self, entries: Mapping[K, V]) -> dict[K, V]:
        return {key: value for answer in self.ask(dict(entries)) for key, value in answer.items()}

    def pool(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate(self.ask(values))

    def sum_by_site(self, values: np.ndarray, site: np.ndarray) -> float:
        return math.fsum(self.pool(np.bincount(site, weights=values)))
