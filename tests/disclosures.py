"""Writes docs/disclosures.md from the declared questions: `python -m tests.disclosures`."""

from pathlib import Path

from afed_lightning.data import requests as survey
from afed_lightning.jobs import private
from afed_lightning.learners.neural.requests import questions_of
from afed_lightning.runs import audit, monitoring
from afed_lightning.runs.resolve import resolve
from tests.config.reference import table
from tests.training import FEDERATED

PAGE = Path(__file__).parents[1] / "docs/disclosures.md"
OPENING = """# What leaves a site

This page is generated from the declarations in the code, by `python -m tests.disclosures`. A real site answers only
the questions of the job that it agreed to, with only these fields.

| Seen as | Meaning |
|---|---|
| a sum | The server gets the total over all sites. Between real sites it goes through the secure sum |
| **by site** | The server gets each site's own value |
| if shared | Each site's own value, which a real site keeps unless it chooses to share it |

In a simulation one owner holds every site, so nothing is hidden: `central` pools the rows, `local` reads each site's
weights, `latents.plot` samples single rows, and a method of your own may pass any function to `measure`.
"""
SEEN = {"sum": "a sum", "site": "**by site**", "shared": "if shared"}
HEADER = ("Question", "When", "Content", "Seen as")


def rows(questions, *more):
    return [
        (f"`{question.name}`", question.when, field.about.rstrip("."), SEEN[field.seen], *(m(question) for m in more))
        for question in dict.fromkeys(questions)
        for field in question.fields.values()
    ]


def page():
    asked = {name: questions_of(resolve("adult", {"method.name": name})) for name in FEDERATED}

    def methods(question):
        askers = [f"`{name}`" for name in asked if question in asked[name]]
        return "all" if len(askers) == len(asked) else ", ".join(askers)

    training = [question for questions in asked.values() for question in questions]
    measuring = [
        question for question in (*audit.QUESTIONS, *monitoring.QUESTIONS) if question not in survey.AT_REAL_SITES
    ]
    noisy = [
        (*row[:3], "a sum, with noise" if row[3] == "a sum" else row[3])
        for row in rows(private.questions())
        if row[3] != "if shared"
    ]
    return (
        OPENING
        + table("Before training", HEADER, rows(survey.AT_REAL_SITES))
        + table("Training and the final figures", (*HEADER, "Methods"), rows(training, methods))
        + table("An audit or an evaluation, once the label and groups are settled", HEADER, rows(measuring))
        + table("A private run, from start to end", HEADER, noisy)
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
