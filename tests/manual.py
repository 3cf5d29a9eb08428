"""Runs a page of the manual as its reader would, in a process that imports AFed from an installed wheel.

The `bash` and `python` blocks run in order. A block that follows "… as `NAME`:" is saved under that name instead.
"""

import importlib
import io
import multiprocessing
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parents[1]
SITES = ("north", "south", "east")
_BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
#: The examples train for minutes in all, and a few rounds show as well that they run.
_BRIEF = {"--method.name budget": ["--train.rounds", "10"], "--methods": ["--train.rounds", "10", "--workers", "0"]}


def use_wheel(installed):
    """Make this process, and those that it starts, import the package from where the wheel was installed."""
    sys.path.insert(0, installed)
    os.environ["PYTHONPATH"] = installed
    for package in ("afed_lightning", "afed_callbacks"):
        assert importlib.import_module(package).__file__.startswith(installed)
    preloaded = ["afed_lightning.cli.join", "afed_lightning.jobs.join", "afed_lightning.sites.cell"]
    multiprocessing.set_forkserver_preload([*preloaded, "afed_lightning.learners.additive.learner"])


def run(page, folder, stand_ins):
    """Run a page in this folder. Returns what it printed, and the variables that are plain arrays."""
    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    reader, scope = Reader(stand_ins), {"__name__": "__main__"}
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        try:
            for name, language, text in _BLOCK.findall(Path(page).read_text(encoding="utf-8")):
                if name:
                    Path(name).write_text(text, encoding="utf-8")
                elif language == "python":
                    exec(compile(text, page, "exec"), scope)
                elif language == "bash":
                    for line in text.replace("\\\n", " ").splitlines():
                        reader.type(line)
        except Exception as error:
            error.add_note(printed.getvalue()[-3000:])
            raise
        finally:
            for process in reader.background:
                process.kill()
    return printed.getvalue(), {name: value for name, value in scope.items() if type(value).__name__ == "ndarray"}


class Reader:
    """Types the commands. Where a page shows only one side of a job across real sites, it plays the others."""

    def __init__(self, stand_ins):
        self.background, self._jobs, self._offered = [], 0, None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = f"127.0.0.1:{free.getsockname()[1]}"
        self._stand_ins = stand_ins

    def type(self, line):
        words = [self._stand_ins.get(word, word) for word in shlex.split(line, comments=True)]
        words = [self._address if word.endswith(":8443") else word for word in words]
        match words:
            case [] | ["source", _]:
                pass
            case ["make", *targets]:
                subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)
            case ["python", script]:
                runpy.run_path(script, run_name="__main__")
            case ["wait"]:
                self._wait()
            case ["afed", *arguments, ">", log, "2>&1", "&"]:
                self._start(arguments, log)
            case ["afed", "join", *_]:
                self._join(words[1:])
            case ["afed", *arguments] if "0.0.0.0:8443" in line:
                self._coordinate(arguments)
            case ["afed", *arguments]:
                afed(*arguments, *(word for sign, brief in _BRIEF.items() if sign in line for word in brief))
            case _:
                raise AssertionError(f"The tests cannot run: {line}")

    def _coordinate(self, arguments):
        self._admit()
        self._offered, self._jobs = arguments, self._jobs + 1
        for site in SITES:
            self._start(self._joining(site), f"{site}.log")
        afed(*arguments)
        self._wait()

    def _join(self, arguments):
        """The page's command is north's. It has no terminal to be asked at, so it gets `--yes`."""
        if not Path("keys").exists():
            shutil.copytree("north", "keys")
        self._admit(north="keys/request.pem")
        shutil.copy("hub/roster.json", "roster.json")
        self._jobs += 1
        self._start([*arguments, "--yes"], "north.log")
        for site in SITES[1:]:
            self._start(self._joining(site), f"{site}.log")
        job = ["fit", "--serve.keys=hub", f"--serve.address={self._address}", "--data.label=repaid"]
        afed(*self._offered or [*job, "--data.sensitive=sex", "--method.name=scorecard"])
        self._wait()

    def _admit(self, north="north.pem"):
        if not Path("hub").exists():
            afed("keys", "new", "hub", "--host", "hub.example")
            afed("keys", "admit", "hub", north, "south.pem", "east.pem")

    def _joining(self, site):
        files = [f"--keys={site}", "--roster=hub/roster.json", f"--data.path={site}.csv"]
        return ["join", self._address, *files, f"--out=jobs/{site}-{self._jobs}", "--yes"]

    def _start(self, arguments, log):
        self.background.append(multiprocessing.get_context("forkserver").Process(target=_logged, args=(arguments, log)))
        self.background[-1].start()

    def _wait(self):
        for process in self.background:
            process.join(300)
            assert process.exitcode == 0, [log.read_text() for log in Path().glob("*.log")]
        self.background = []


def afed(*arguments):
    from afed_lightning.cli import main

    assert main(list(arguments)) == 0, arguments


def _logged(arguments, log):
    with Path(log).open("w", buffering=1, encoding="utf-8") as file, redirect_stdout(file), redirect_stderr(file):
        afed(*arguments)
