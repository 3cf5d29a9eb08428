"""Writes docs/disclosures.md from the declared questions: `python -m tests.disclosures`."""

from pathlib import Path

from afed_lightning.data import requests as profile
from afed_lightning.methods import registry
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
HEADER = ("Request", "When", "Content", "Seen as")


def rows(requests, *more):
    return [
        (f"`{request.name}`", request.when, field.about.rstrip("."), SEEN[field.seen], *(m(request) for m in more))
        for request in dict.fromkeys(requests)
        for field in request.fields.values()
    ]


def page():
    asked = {name: registry.learner_for(resolve("adult", {"method.name": name})).requests() for name in FEDERATED}

    def methods(request):
        askers = [f"`{name}`" for name in asked if request in asked[name]]
        return "all" if len(askers) == len(asked) else ", ".join(askers)

    training = [request for requests in asked.values() for request in requests]
    measuring = [request for request in (*audit.REQUESTS, *monitoring.REQUESTS) if request not in profile.AT_REAL_SITES]
    noisy = [
        (*row[:3], "a sum, with noise" if row[3] == "a sum" else row[3])
        for row in rows(
            [*profile.UNDER_PRIVACY, *registry.learner_for(resolve("adult", {"privacy.epsilon": 1})).requests()]
        )
        if row[3] != "if shared"
    ]
    return (
        OPENING
        + table("Before training", HEADER, rows(profile.AT_REAL_SITES))
        + table("Training and the final figures", (*HEADER, "Methods"), rows(training, methods))
        + table("An audit or an evaluation, once the label and groups are settled", HEADER, rows(measuring))
        + table("A private run, from start to end", HEADER, noisy)
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
