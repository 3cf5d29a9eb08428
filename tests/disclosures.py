"""Writes docs/disclosures.md from the declared requests: `python -m tests.disclosures`."""

from pathlib import Path

import pandas as pd

from afed_lightning.data import requests as data_requests
from afed_lightning.methods import registry
from afed_lightning.runs.audit import Audited, AuditSite
from afed_lightning.runs.monitoring import EvaluationSite
from afed_lightning.runs.resolve import resolve
from tests.config.reference import table

PAGE = Path(__file__).parents[1] / "docs/disclosures.md"
OPENING = """# What leaves a site

This page is generated from the declarations in the code, by `python -m tests.disclosures`. A real site handles only
the requests of the job that it agreed to, and sends only these fields. [For a privacy officer](officer.md) says what
they can reveal.

| Seen as | Meaning |
|---|---|
| a sum | The server gets the total over all sites. Between real sites it goes through the secure sum |
| **by site** | The server gets each site's own value |
| if shared | Each site's own value, which a real site keeps unless it chooses to share it |

In a simulation one owner holds every site, so nothing is hidden: `central` pools the rows, `local` reads each site's
weights, `latents.plot` samples single rows, and a method of your own may pass any function to `measure`. A resumed
job of format 2 may also have sent `count_units`: its rows by 16 bits of a hash of `data.unit`. No new job can.
"""
SEEN = {"sum": "a sum", "site": "**by site**", "shared": "if shared"}
HEADER = ("Request", "When", "Content", "Seen as")


def rows(requests, *more):
    return [
        (f"`{request.name}`", request.when, field.about.rstrip("."), SEEN[field.seen], *(m(request) for m in more))
        for request in dict.fromkeys(requests)
        for field in request.fields.values()
        if not field.simulated
    ]


def measuring(**privacy):
    """The requests of an audit and of an evaluation."""
    config = resolve({"data.sensitive": "group", "privacy": privacy})
    frame = pd.DataFrame({"decision": [0, 1], "score": [0.2, 0.8], "group": ["a", "b"]})
    audit = AuditSite(frame, config.data, Audited("decision", "score"), privacy=config.privacy)
    return [*audit.requests, *EvaluationSite(frame, config.data, privacy=config.privacy).requests]


def training(name, **privacy):
    return registry.learner_for(resolve("adult", {"method.name": name, "privacy": privacy})).requests()


def page():
    by_method = {name: training(name) for name in registry.built_in() if name not in ("central", "local")}

    def methods(request):
        users = [name for name in by_method if request in by_method[name]]
        if len(users) >= len(by_method) - 1:
            return "all" if "scorecard" in users else "all but `scorecard`"
        return ", ".join(f"`{name}`" for name in users)

    schema = [request for request in data_requests.AT_REAL_SITES if request is not data_requests.COUNT_UNITS]
    trained = [request for requests in by_method.values() for request in requests]
    counted = [request for request in measuring() if request not in schema]
    private = rows([*data_requests.UNDER_PRIVACY, *training("scorecard", epsilon=1), *measuring(epsilon=1)])
    noisy = [(*row[:3], row[3].replace("a sum", "a sum, with noise")) for row in private if row[3] != "if shared"]
    return (
        OPENING
        + table("Schema inference", HEADER, rows(schema))
        + table("Training and the final metrics", (*HEADER, "Methods"), rows(trained, methods))
        + table("An audit or an evaluation, once the label and groups are inferred", HEADER, rows(counted))
        + table("Under differential privacy, from start to end", HEADER, noisy)
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
