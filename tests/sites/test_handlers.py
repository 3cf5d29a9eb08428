"""Every site-side handler, given the arguments of honest jobs and seeded changes to them, in one process.

Each kind of job is run once and what a site is sent is recorded. The record is then replayed to a new site.
"""

import math
import shutil
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import REQUESTS
from afed_lightning.federation.wire import from_bytes
from afed_lightning.jobs.join import TASKS
from afed_lightning.privacy.mechanism import SHARE, norm, without_share
from afed_lightning.sites.job import Job
from afed_lightning.sites.settings import site_config
from tests.sites.consortium import COLUMNS, SCORECARD, SMALL, succeed
from tests.sites.rehearsal import Rehearsal

ONE_ROUND = ["fit", *SMALL, "--train.rounds=1", "--data.drop=[offered,weight]"]
PRIVATE = ["--privacy.epsilon=50"]
AUDIT = ["audit", "--prediction=offered", "--score=skill", *COLUMNS[:2]]
JOBS = {
    "scorecard": ["fit", *SCORECARD, "--data.weight=weight", "--data.control=degree", "--data.drop=offered"],
    "scorecard with a pair": ["fit", *SCORECARD, "--data.label=both", "--data.bins=16", "--data.drop=[offered,weight]"],
    "share": [*ONE_ROUND, "--method.name=fedavg", "--decision.share=0.2"],
    "classes": [*ONE_ROUND, "--method.name=fedavg", "--data.label=degree"],
    "budget": [*ONE_ROUND, "--method.budget=0.05", "--method.exchanges=2", "--data.numeric=standard"],
    "site budget": [*ONE_ROUND, "--method.site_budget=0.1", "--method.exchanges=2"],
    **{name: [*ONE_ROUND, f"--method.name={name}"] for name in ("fairfed", "fedfb", "fedgft", "afed_g", "scaffold")},
    "audit": [*AUDIT, "--data.weight=weight"],
    "evaluate": ["evaluate", "{model}", "--against=offered"],
    "evaluate against a run": ["evaluate", "{model}", "--against", "{model}"],
    "private budget": [*ONE_ROUND, "--method.budget=0.05", *PRIVATE],
    "private scorecard": ["fit", *SCORECARD, "--data.drop=[offered,weight]", "--train.rounds=2", *PRIVATE],
    "private audit": [*AUDIT, *PRIVATE],
    "private evaluate": ["evaluate", "{model}", "--against=offered", *PRIVATE],
}
#: What the site's neighbours have more: a usual row, and rows that are as odd as can be.
EXTRA_ROWS = [
    {"skill": 0.25, "height": 1.5, "degree": "none", "sex": "f", "hired": "yes", "offered": "no", "weight": 1},
    {"skill": 1e30, "height": -1e30, "degree": "unheard of " * 9, "sex": "m", "hired": "no", "offered": "yes"},
    {"skill": 0.5, "height": "tall", "degree": 7, "sex": "x", "hired": "yes", "offered": "yes"},
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives a job's messages to one site, and a maker of that site with any further rows."""
    folder = tmp_path_factory.mktemp("handlers")

    @cache
    def record(name):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
        model = record("scorecard")[2] / "run" if "{model}" in JOBS[name] else None
        with Rehearsal(folder / name, ("north", "south"), (400, 400)) as offices:
            rows = offices.rows.assign(offered=np.where(offices.rows.skill > 0, "yes", "no"), weight=2)
            if name == "scorecard with a pair":
                rows["both"] = np.where((rows.skill > 0) == (rows.height > rows.height.median()), "yes", "no")
            messages = []
            offices.on_send = lambda site, message: site == "north" and messages.append(message)
            for site in offices.sites:
                offices.write(site, rows)
            flags = [flag.format(model=model) for flag in JOBS[name]]
            out = offices.folder / ("run" if flags[0] == "fit" else "out.json")
            succeed(offices.serve(*flags, "--serve.min_sites=2", "--out", out), *offices.join_all())
        job = Job.read(messages[0]["job"])
        contents = [part for sent in messages for part in (*sent.get("broadcasts", []), sent.get("content"))]
        calls = [from_bytes(content.tobytes()) for content in contents if content is not None]

        def site(*extra_rows):
            path = folder / name / f"rows-{len(list((folder / name).iterdir()))}.csv"
            text = (offices.files / "north.csv").read_text()
            extra = pd.DataFrame(extra_rows, columns=text.partition("\n")[0].split(","))
            path.write_text(text + extra.to_csv(index=False, header=False))
            kind = resolve_name(f"afed_lightning.jobs.tasks.{TASKS[job.kind]}")
            config = site_config(job.settings, {"data.path": str(path), "data.drop": []}, kind.extras)
            task = kind(job, "north", config, folder / name)
            task.restart()
            return task

        return [(REQUESTS[call["name"]], call["arguments"]) for call in calls], site, offices.folder

    return record


def places(value, path=()):
    """Every place in the arguments, with its value. Of a list, only the first entry's."""
    if path:
        yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value[:1])):
            yield from places(value[key], (*path, key))


def changed(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = changed(value[path[0]], path[1:], new)
    return copy


def malformed(arguments):
    """Arguments with an unknown key, or with a value of another type, a further axis or NaN in one place."""
    options = [st.text(min_size=1).map(lambda key: arguments | {f"unknown {key}": 0})]
    for path, value in places(arguments):
        wrong = st.nothing()
        if isinstance(value, np.ndarray):
            wrong = st.sampled_from([value.tolist(), "text", None, np.full((*value.shape, 1), np.nan)])
        elif len(path) == 1 and path[0] != SHARE:
            others = {str: st.text(), list: st.just([[{}]]), dict: st.just({"": [{}]}), float: st.just(math.nan)}
            wrong = st.one_of(other for kind, other in others.items() if not isinstance(value, kind) or kind is float)
            wrong = st.just(np.array([np.nan])) if value is None else wrong
        options.append(wrong.map(lambda new, path=path: changed(arguments, path, new)))
    return st.one_of(options)


def like(value):
    """Values of the same type, which a schema may well accept."""
    if isinstance(value, np.ndarray):
        reshaped = [value[:0], value[::-1], np.concatenate([value, value]), np.stack([value] * 9, -1), value[:1]]
        scaled = st.sampled_from([0, -1, 1000, 10**9]).map(lambda factor: value * factor)
        drawn = st.integers(0, 99).map(lambda seed: np.random.default_rng(seed).normal(0, 10, value.shape))
        return scaled | drawn.map(lambda array: array.astype(value.dtype)) | st.sampled_from(reshaped)
    if isinstance(value, list):
        return st.sampled_from([[], value * 9, value[::-1], value[:1]])
    if isinstance(value, dict):
        return st.sampled_from([{}, dict([*value.items()][:1])])
    if isinstance(value, bool):
        return st.booleans()
    if isinstance(value, int):
        return st.integers(-1, 9)
    return st.floats() if isinstance(value, float) else st.sampled_from(["", "none", "skill", "degree", None])


@st.composite
def hostile(draw, arguments):
    for _ in range(draw(st.integers(1, 2))):
        if found := [*places(without_share(arguments))]:
            path, value = draw(st.sampled_from(found))
            arguments = changed(arguments, path, draw(like(value)))
    return arguments


def respond(task, request, arguments):
    """The response before noise, checked as the policy filter does."""
    admitted = task.admit(request, arguments)
    response = task.dispatcher.handle(request.name, without_share(arguments) if task.job.private else arguments)
    admitted.check(response)
    return response


@pytest.mark.parametrize("job", JOBS)
def test_each_handler_accepts_honest_arguments_and_refuses_malformed_ones(recorded, job):
    calls, site, _ = recorded(job)
    task, tried = site(), set()
    for request, arguments in calls:

        @settings(max_examples=20)
        @given(malformed(arguments))
        def refuses(wrong):
            with pytest.raises(BadRequest):
                task.admit(request, wrong)  # noqa: B023

        if request not in tried:
            refuses()
        tried.add(request)
        respond(task, request, arguments)


def test_those_jobs_reach_every_handler_of_a_table(recorded):
    allowed = {request.name for job in JOBS for request in recorded(job)[1]().requests}
    reached = {request.name for job in JOBS for request, _ in recorded(job)[0]}
    # Three come only after a fault, which other tests cause. FairFed asks for `local_counts` only by site.
    assert allowed - reached <= {"restore", "start_again", "find_other_labels", "local_counts"}


def difference(one, other):
    if isinstance(one, dict):
        assert one.keys() == other.keys()
        return {key: difference(one[key], other[key]) for key in one}
    assert np.shape(one) == np.shape(other)
    return np.subtract(one, other)


def check_neighbours(tasks, request, arguments):
    """Returns whether the site handled it. It must then do so whatever its rows, and within the bounds."""
    try:
        shapes = tasks[0].admit(request, arguments).shapes
    except BadRequest:
        return False
    if norm({key: np.prod(shape) for key, shape in shapes.items() if isinstance(shape, tuple)}) > 1e6:
        return False
    responses = []
    for task in tasks:
        with suppress(InputError, TrainingError, ArithmeticError, LookupError, TypeError, ValueError):
            responses.append(respond(task, request, arguments))
    assert len(responses) in (0, len(tasks)), "Whether it fails depends on the rows."
    for name, field in request.fields.items() if responses else []:
        for response in responses[1:] if field.seen != "shared" else []:
            if field.seen == "site":
                assert repr(response[name]) == repr(responses[0][name])
            else:
                assert name in shapes
                moved = norm(difference(response[name], responses[0][name])) * field.unit
                assert moved <= field.bound(arguments) * (1 + 1e-9)
    return bool(responses)


@pytest.mark.parametrize("job", [job for job in JOBS if "private" in job])
def test_whatever_a_private_handler_accepts_one_row_moves_it_within_its_bound_and_never_its_shape(recorded, job):
    calls, site, _ = recorded(job)
    tasks, tried = [site(), *map(site, EXTRA_ROWS)], set()
    for request, arguments in calls:

        @settings(max_examples=25)
        @given(hostile(arguments))
        def holds(chosen):
            check_neighbours(tasks, request, chosen)  # noqa: B023

        if request.fields and request not in tried:
            holds()
        tried.add(request)
        assert check_neighbours(tasks, request, arguments)


@pytest.mark.parametrize("job", ["private scorecard", "private evaluate"])
def test_the_bounds_also_hold_after_a_hostile_broadcast(recorded, job):
    calls, site, _ = recorded(job)
    tasks, calls = [site(), site(*EXTRA_ROWS[1:2])], list({call[0]: call for call in calls}.values())
    broadcasts = [number for number, (request, _) in enumerate(calls) if not request.fields][:5]

    @settings(max_examples=25)
    @given(st.data())
    def holds(data):
        target = data.draw(st.sampled_from(broadcasts))
        for task in tasks:
            task.restart()
        for number, (request, arguments) in enumerate(calls):
            if number == target and not check_neighbours(tasks, request, data.draw(hostile(arguments))):
                return
            if number > target or (number < target and not request.fields):
                with suppress(AttributeError):
                    check_neighbours(tasks, request, arguments)

    holds()
