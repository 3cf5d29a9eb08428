"""A site that handles toy requests, and can be made to die, hang or misbehave."""

import os
import signal

import numpy as np

from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.requests import Admitted, Field, Request
from afed_lightning.sites import member
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.policy_filter import PolicyFilter
from afed_lightning.sites.response_log import ResponseLog

SCALE = Request("scale", "", {})
SHIFT = Request("shift", "", {})
SET_UP = Request("set_up", "", {}, setup=True)
ADD = Request(
    "add",
    "",
    {
        "total": Field("Its number, scaled and shifted"),
        "calls": Field("How often it has answered", "site"),
        "own": Field("Its own counts", "shared"),
    },
)
ROWS = Request("rows", "", {"rows": Field("Its rows", "site")})
NUMBERS = {"north": 1, "south": 20, "east": 300, "west": 4000}


class Toy:
    run = ""

    def __init__(self, site, fault=None):
        self.site, self.fault, self.calls = site, fault, 0

    def restart(self):
        self.broadcasts = {}

    def accumulates(self, broadcast):
        return broadcast.setup

    def admit(self, request, arguments):
        return Admitted(dict(arguments), {})

    def finish(self):
        pass

    def handle(self, name, arguments):
        if name != "add":
            self.broadcasts[name] = arguments["by"]
            return {}
        self.calls += 1
        if self.fault == "cell":
            raise InputError("Line 7 has 'Jane Doe' for a number.")
        value = NUMBERS[self.site]
        for broadcast, by in self.broadcasts.items():
            value = value * by if broadcast == "scale" else value + by
        per_site = {"calls": {self.site: f"{self.calls}×"}, "own": {self.site: np.array([0, NUMBERS[self.site], 9])}}
        length = 5 if self.fault == "shape" else 4
        return per_site if self.fault == "fails" else per_site | {"total": np.full(length, value * arguments["times"])}


def site(address, folder, roster, fault=None, at=None, share=False, wait=300, environment=()):
    """`fault` may be a signal, which the site sends itself at the first message whose step is `at`."""
    os.environ.update(environment)
    if fault == "version":
        member.VERSION = "0.0.1"
    if at:
        reply, pending = PolicyFilter.reply, [fault]

        def interrupted(policy_filter, request):
            if request["step"] == at and pending:
                os.kill(os.getpid(), signal.Signals[pending.pop()])
            return reply(policy_filter, request)

        PolicyFilter.reply = interrupted
    try:
        joining = member.Member(address, folder, roster, wait)
        log = ResponseLog(folder / "answers.jsonl", folder)
        joining.take_part(lambda job: (Consent(job, [SCALE, SHIFT, ADD], share), Toy(joining.site, fault)), log)
    except (InputError, TrainingError) as error:
        print(error)
        return 2 if isinstance(error, InputError) else 1
    return 0
