"""The `afed` command. Each subcommand is a module with `main(argv)`, imported only when it is named."""

import atexit
import gc
import io
import os
import shlex
import signal
import sys
from importlib import import_module
from itertools import pairwise

from afed_lightning.errors import InputError, Stopped, TrainingError, nearest

COMMANDS = {
    "fit": "Train one model.",
    "validate": "Cross-validate: score every row with a model that never saw it.",
    "data": "Show how the data is read and split, without training.",
    "audit": "Measure the gaps of anyone's predictions.",
    "predict": "Apply a saved model to new rows.",
    "evaluate": "Check a saved model on new rows: its gaps, its limits, and drift.",
    "card": "Write a saved model's card, as one HTML page.",
    "export": "Write a saved model as ONNX, or a scorecard as CSV or SQL.",
    "keys": "Make, admit and rotate the keys of real sites.",
    "join": "Take part in a job as a real site.",
    "sweep": "Compare methods over their settings and seeds.",
    "report": "Write one HTML page about runs or sweeps.",
    "dashboard": "Build the W&B workspace that compares methods.",
}


def main(argv: list[str] | None = None) -> int:
    """Run a command and return its exit status."""
    name, *options = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if argv is None:
        _collect_less()
    for stream in (sys.stdout, sys.stderr):
        # A name such as `café` must not end a command whose terminal has only ASCII.
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(errors="backslashreplace")
    try:
        if name in ("-h", "--help"):
            print(_usage())
        elif name == "--version":
            print(import_module("importlib.metadata").version("afed-lightning"))
        elif name in COMMANDS:
            return import_module(f"{__name__}.{name}").main(options) or 0
        else:
            raise InputError(f"There is no command {name!r}.{nearest(name, COMMANDS)} See `afed --help`.")
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TrainingError, OSError) as error:
        return _fail(f"error: {error}", 1)
    except Stopped as stop:
        plugins = [word for plugin in plugins_in(options) for word in ("--plugin", plugin)]
        command = shlex.join(["afed", name, "--resume", str(stop.folder), *plugins])
        return _fail(f"stopped after round {stop.rounds}. To go on: {command}", 128 + (stop.signal or signal.SIGINT))
    except KeyboardInterrupt:
        return _fail("stopped.", 128 + signal.SIGINT)
    return 0


def plugins_in(argv: list[str]) -> list[str]:
    """The files that `--plugin` names, which have to be known before the other options can be parsed."""
    words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return [value for flag, value in pairwise(words) if flag == "--plugin"]


def _collect_less() -> None:
    """At Python's defaults, a quarter of the time of importing Lightning goes to searching it for garbage."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _usage() -> str:
    commands = "\n".join(f"  {name:<11}{job}" for name, job in COMMANDS.items())
    return (
        "usage: afed COMMAND [options]\n\n"
        "Train one fair classifier across sites that cannot pool their data.\n\n"
        f"{commands}\n\n"
        "Try `afed fit --config adult`. `afed COMMAND --help` lists a command's options."
    )


def _fail(message: str, status: int) -> int:
    from afed_lightning.terminal import printable

    print(f"afed: {printable(message)}", file=sys.stderr)
    return status
