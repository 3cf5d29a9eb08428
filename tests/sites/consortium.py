"""Keys, and real processes on loopback. They are forked from one server, so each costs no imports."""

import contextlib
import multiprocessing
import os
import sys
import time
from importlib import import_module

from afed_lightning.sites import keys
from tests.processes import free_port

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "tests.sites.preloaded"])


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


class Running:
    def __init__(self, process, output):
        self.process, self.pid, self._output = process, process.pid, output

    @property
    def output(self):
        return self._output.read_text()

    def status(self):
        self.process.join(300)
        return self.process.exitcode

    def wait_until(self, done):
        deadline = time.monotonic() + 300
        while not done():
            assert done() or (self.process.is_alive() and time.monotonic() < deadline), self.output
            time.sleep(0.01)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output)


def _run(output, function, arguments, options):
    with output.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    module, name = function.split(":")
    sys.exit(getattr(import_module(module), name)(*arguments, **options))
