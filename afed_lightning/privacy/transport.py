"""The server's end of differential privacy: it knows how noisy each answer is, and keeps what it was told."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from afed_lightning.federation.requests import QUESTIONS, Answer, Arguments, Question
from afed_lightning.federation.transport import Link
from afed_lightning.privacy.noise import releases_of
from afed_lightning.privacy.release_log import Journal


class PrivateLink(Link):
    """A link to `guards` guards, whose noise is sized for sums of `parts` of them."""

    def __init__(self, link: Link, journal: Journal, parts: int = 1, guards: int | None = None) -> None:
        super().__init__()
        self.link, self.journal, self.parts, self.guards = link, journal, parts, guards or parts

    def noise(self, question: Question, arguments: Arguments | None = None) -> dict[str, float]:
        """When every guard answers. With some absent there is less, but never less than the accountant needs."""
        releases = releases_of(question, arguments or {}, self.journal.terms, self.parts)
        surplus = math.sqrt(self.guards / self.parts)
        return super().noise(question) | {name: surplus * release.sigma for name, release in releases.items()}

    def tell(self, notice: Question, arguments: Arguments) -> None:
        self.link.tell(notice, arguments)

    def exchange(self, question: Question, arguments: Arguments, sites: Sequence[str] | None) -> Answer:
        def ask() -> Answer:
            # Always every site: which rows a simulated site holds may depend on the other rows.
            answer = self.link.exchange(question, arguments, None)
            self.absent = self.link.absent
            return answer

        releases = releases_of(question, arguments, self.journal.terms, self.parts)
        return self.journal.once(question.name, arguments, releases, ask) if releases else ask()

    def account(self) -> dict[str, Any]:
        """`privacy` in `summary.json`."""
        terms = self.journal.terms
        releases = [
            {
                "name": f"{question}.{name}",
                "about": QUESTIONS[question].fields[name].about,
                "times": times,
                "sensitivity": release.bound,
                "noise": release.sigma,
                "share": round(times * release.share, 10),
            }
            for (question, name, release), times in Counter(self.journal.releases()).items()
        ]
        message = (
            f"Differentially private for each row, with ε = {terms.epsilon:g} and δ = {terms.delta:g} for the whole "
            "run. Every count and figure here carries noise."
        )
        return {"epsilon": terms.epsilon, "delta": terms.delta, "releases": releases, "message": message}
