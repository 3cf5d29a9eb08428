"""Keys, and real processes on loopback. They are forked from one server, so each costs no imports."""

import contextlib
import io
import json
import multiprocessing
import os
import sys
import time
from importlib import import_module

from afed_lightning.cli import main
from afed_lightning.federation.loop import Run
from afed_lightning.sites import keys
from tests.processes import free_port
from tests.tables import applicants

THREE = ("north", "south", "east")
FOUR = (*THREE, "west")
COLUMNS = ["--data.label=hired", "--data.sensitive=sex", "--wandb.mode=disabled"]
SCORECARD = [*COLUMNS, "--method.name=scorecard", "--method.budget=0.05", "--data.bins=4"]
SMALL = [
    *("--data.label=hired", "--data.sensitive=sex", "--data.bins=4", "--model.latent=12", "--model.head=8"),
    *("--train.rounds=6", "--train.local_steps=2", "--server.lr=0.1", "--wandb.mode=disabled"),
]

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "tests.sites.preloaded", "tests.sites.consortium"])


class Consortium(contextlib.ExitStack):
    def __init__(self, folder, sites):
        super().__init__()
        self.folder, self.sites, self.address = folder, sites, f"127.0.0.1:{free_port()}"
        self.hub, self.roster = folder / "hub", folder / "hub" / "roster.json"
        keys.new_coordinator(self.hub, "localhost")
        keys.admit(self.hub, [keys.new_site(folder / site, site) for site in sites])
        self.started = 0

    def start(self, function, *arguments, **options):
        """Run `module:function` in a process of its own."""
        self.started += 1
        output = self.folder / f"output-{self.started}"
        output.touch()
        process = PROCESSES.Process(target=_run, args=(output, function, arguments, options))
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return Running(process, output)


class Offices(Consortium):
    """Sites that run `afed join`, each on its own file of applicants, and a coordinator that runs any command."""

    def __init__(self, folder, sites=THREE, sizes=(400, 300, 260, 200)):
        super().__init__(folder, sites)
        rows, self.files = applicants(sizes[: len(sites)]), folder / "files"
        self.rows = rows.assign(office=rows.office.map(dict(zip(rows.office.unique(), sites, strict=True))))
        self.files.mkdir()
        for site in sites:
            self.write(site, self.rows)

    def write(self, site, rows):
        rows[rows.office == site].drop(columns="office").to_csv(self.files / f"{site}.csv", index=False)

    def afed(self, *arguments, **options):
        return self.start("tests.sites.consortium:afed", *map(str, arguments), **options)

    def serve(self, command, *arguments, **options):
        return self.afed(command, *arguments, "--serve.keys", self.hub, "--serve.address", self.address, **options)

    def fit(self, *arguments, job=SMALL, **options):
        return self.serve("fit", *job, "--out", self.folder / "run", *arguments, **options)

    def resume(self, *arguments):
        return self.afed("fit", "--resume", self.folder / "run", *arguments)

    def log(self, site, event, out="joint"):
        entries = map(json.loads, (self.folder / site / out / "answers.jsonl").read_text().splitlines())
        return [entry for entry in entries if entry["event"] == event]

    def join(self, site, *arguments, out="joint", typed=None):
        own = ["--keys", self.folder / site, "--roster", self.roster, "--data.path", self.files / f"{site}.csv"]
        own += ["--out", self.folder / site / out, *(["--yes"] if typed is None else [])]
        return self.afed("join", self.address, *own, *arguments, typed=typed)

    def join_all(self, *arguments, **options):
        return [self.join(site, *arguments, **options) for site in self.sites]

    def read(self, *path):
        return json.loads(self.folder.joinpath(*path).read_text())


def afed(*arguments, typed=None, at_round=None):
    """`at_round` is a round and a signal, which the coordinator then sends itself."""
    sys.stdin = io.StringIO(typed)
    if at_round:
        step = Run._step

        def interrupted(run):
            if run.round == at_round[0]:
                os.kill(os.getpid(), at_round[1])
            return step(run)

        Run._step = interrupted
    status = main(list(arguments))
    print("Imported torch." * ("torch" in sys.modules))
    return status


def succeed(*processes):
    """Wait for them all to end with status 0. The first that fails ends the wait."""
    running, deadline = list(processes), time.monotonic() + 120
    while running:
        assert time.monotonic() < deadline, running[0].output
        running[0].process.join(0.05)
        for process in [process for process in running if not process.process.is_alive()]:
            assert process.status() == 0, process.output
            running.remove(process)


class Running:
    def __init__(self, process, output):
        self.process, self.pid, self._output = process, process.pid, output

    @property
    def output(self):
        return self._output.read_text()

    def status(self):
        self.process.join(120)
        return self.process.exitcode

    def wait_until(self, done):
        deadline = time.monotonic() + 120
        while not done():
            assert done() or (self.process.is_alive() and time.monotonic() < deadline), self.output
            time.sleep(0.01)

    def ends(self, status, text):
        assert (self.status(), text in self.output, "Traceback" in self.output) == (status, True, False), self.output

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output)


def _run(output, function, arguments, options):
    with output.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    module, name = function.split(":")
    sys.exit(getattr(import_module(module), name)(*arguments, **options))
