"""What a site agrees to: the questions that it will answer, and the fields that may leave it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from afed_lightning.boundary.question import Answer, Arguments, Question
from afed_lightning.sites.job import Job, Refusal

#: No count from 1 to one below this is shared site by site.
SMALL_COUNT = 5


@dataclass
class Consent:
    job: Job
    #: With the notices. Nothing else is answered.
    questions: Collection[Question]
    #: Whether the site lets the coordinator see its own figures.
    share: bool = False
    #: Raises `Refusal` if a question's arguments go beyond the job.
    check: Callable[[Question, Arguments], None] = lambda question, arguments: None

    def admit(self, name: str, arguments: Arguments) -> Question:
        question = next((question for question in self.questions if question.name == name), None)
        if question is None:
            raise Refusal(
                f"The coordinator asked {name[:80]!r}, which is not part of the job that this site agreed to."
            )
        self.check(question, arguments)
        return question

    def divide(self, question: Question, answer: Answer, site: str) -> tuple[Answer, Answer]:
        """The fields for the secure sum, and this site's values of those that may be seen apart."""
        summed, apart = {}, {}
        for name, value in answer.items():
            seen = question.fields[name].seen
            if seen == "sum":
                summed[name] = value
            elif site in value and (seen == "site" or (self.share and not _has_small_count(value[site]))):
                apart[name] = value[site]
        return summed, apart

    def describe(self) -> Iterator[str]:
        """What will leave the site, in lines for whoever decides."""
        shared = (
            f"Seen under this site's name, unless it holds a count under {SMALL_COUNT} (you gave --share):"
            if self.share
            else "Kept here (--share would show it to the coordinator):"
        )
        headings = {
            "sum": f"Leaves only inside a secure sum over at least {self.job.min_sites} sites:",
            "site": "Seen by the coordinator under this site's name:",
            "shared": shared,
        }
        for seen, heading in headings.items():
            fields = [field for question in self.questions for field in question.fields.values() if field.seen == seen]
            if fields:
                yield heading
                yield from dict.fromkeys(f"  - {field.about}" for field in fields)


def _has_small_count(value: Any) -> bool:
    """Such a value is withheld whole: a single hidden cell could be worked out from the others."""
    if isinstance(value, dict | list | tuple):
        return any(map(_has_small_count, value.values() if isinstance(value, dict) else value))
    array = np.asarray(value.cpu() if hasattr(value, "cpu") else value)
    return array.dtype.kind in "iu" and bool(((array > 0) & (array < SMALL_COUNT)).any())
