"""Adult across real sites on loopback.

    python benchmarks/sites.py against CHECKOUT         speed and round trips, as ratios to that checkout of 5b6c84f
    python benchmarks/sites.py job [--key=value ...]    five sites against the simulation, through the commands
    python benchmarks/sites.py scale                    seconds a round and exchanges, for 3, 5 and 20 sites
    python benchmarks/sites.py delay                    five sites, with 50 ms added to each round trip

All but the first train `budget`. The last two take 20 rounds, unless they are given --train.rounds.
"""

import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from importlib.resources import files
from pathlib import Path

import pandas as pd

from afed_lightning.sites import keys

COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)
JOB = [
    *("--data.label=income", "--data.positive=>50K", "--data.sensitive=sex", "--data.drop=fnlwgt"),
    "--wandb.mode=disabled",
]
BUDGET = ["--method.budget=0.02"]
HERE = Path(__file__).resolve().parents[1]


def deal(folder: Path, count: int) -> list[str]:
    """Keys for each site, and a file with an equal, random share of Adult's 48,842 rows."""
    bundled = files("afed_lightning.data.sets") / "bundled"
    parts = [str(bundled / f"adult.{part}.xz") for part in ("data", "test")]
    rows = pd.concat(pd.read_csv(part, names=COLUMNS.split(), skipinitialspace=True, comment="|") for part in parts)
    rows = rows.assign(income=rows.income.str.rstrip(".")).sample(frac=1, random_state=0)
    sites = [f"site{number}" for number in range(count)]
    (folder / "files").mkdir()
    for number, site in enumerate(sites):
        rows[number::count].to_csv(folder / "files" / f"{site}.csv", index=False)
    keys.new_coordinator(folder / "hub", "localhost")
    keys.admit(folder / "hub", [keys.new_site(folder / site, site) for site in sites])
    return sites


def commands(folder: Path, sites: list[str], flags: list[str], delay: float = 0) -> list[list[str]]:
    port = free_port()
    dialled = relay(port, delay / 2) if delay else port
    serve = [f"--serve.keys={folder}/hub", f"--serve.address=127.0.0.1:{port}", "--serve.timeout=300"]
    join = ["join", f"127.0.0.1:{dialled}", f"--roster={folder}/hub/roster.json", "--yes"]
    return [["fit", *JOB, *flags, *serve, f"--out={folder}/real"]] + [
        [*join, f"--keys={folder / site}", f"--data.path={folder}/files/{site}.csv", f"--out={folder / site}/joint"]
        for site in sites
    ]


def run_commands(commands: list[list[str]], checkout: Path = HERE) -> tuple[float, float]:
    """Seconds on the clock and on the processors, from the first start to the last exit."""
    started, before = time.perf_counter(), os.times()
    environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'callbacks'}"}
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": checkout, "env": environment}
    processes = [subprocess.Popen([sys.executable, "-m", "afed_lightning", *words], **options) for words in commands]
    assert not any([process.wait() for process in processes])  # noqa: C419
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])


def run_forked(commands: list[list[str]]) -> None:
    """Forks share their imports, so twenty sites fit in one machine's memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["afed_lightning.jobs.tasks.fit", "afed_lightning.learners.neural.site"])
    processes = [context.Process(target=quietly, args=(words,)) for words in commands]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0


def quietly(words: list[str]) -> None:
    from afed_lightning.cli import main

    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.exit(main(words))


def relay(port: int, seconds: float) -> int:
    """A port that passes bytes to and from `port`, each this much later."""

    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        while content := await reader.read(2**20):
            loop.call_later(seconds, writer.write, content)
        loop.call_later(seconds, writer.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            back, onward = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(pass_on(reader, onward), pass_on(back, writer))
        except OSError:
            writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(connect, "127.0.0.1", own)).serve_forever()

    own = free_port()
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    return own


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def measured(name: str, checkout: Path, flags: list[str], delay: float) -> tuple[float, int]:
    """The seconds and the round trips of one job at five sites, start-up included."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        seconds, processors = run_commands(commands(folder, deal(folder, 5), flags, delay), checkout)
        log = (folder / "site0/joint/answers.jsonl").read_text().splitlines()
        round_trips = sum(json.loads(line)["event"] in ("answer", "unmask", "end") for line in log)
        test = json.loads((folder / "real/summary.json").read_text())["test"]
    print(
        f"{name}, {delay * 1000:g} ms added: {seconds:.1f} s ({processors:.1f} CPU s), {round_trips} round trips, "
        f"accuracy {test['accuracy']:.2%}, dp_gap {test['dp_gap']:.4f}",
        flush=True,
    )
    return seconds, round_trips


def against(checkout: str) -> None:
    scorecard, _ = measured("scorecard", HERE, [*BUDGET, "--method.name=scorecard"], 0.05)
    before, trips_before = measured("5b6c84f's budget", Path(checkout).resolve(), BUDGET, 0.05)
    _, trips = measured("budget", HERE, BUDGET, 0)
    print(f"The scorecard is {before / scorecard:.1f} times as fast as 5b6c84f's budget (at least 10 is wanted).")
    print(f"budget takes {trips / trips_before:.1%} of 5b6c84f's round trips (at most 55% is wanted).")


def job(*flags: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), list(flags or BUDGET)
        sites = deal(folder, 5)
        simulated = [["fit", *JOB, *settings, f"--data.path={folder}/files", f"--out={folder}/simulated"]]
        seconds = {"simulated": run_commands(simulated), "real": run_commands(commands(folder, sites, settings))}
        for run, (clock, processors) in seconds.items():
            test = json.loads((folder / run / "summary.json").read_text())["test"]
            metrics = f"accuracy {test['accuracy']:.2%}, dp_gap {test['dp_gap']:.4f}"
            print(f"{run}: {clock:.1f} s ({processors:.1f} CPU s), {metrics}")
        print(f"real sites take {seconds['real'][0] / seconds['simulated'][0]:.2f}× as long")


def rounds(count: int, delay: float = 0, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_forked(commands(folder, deal(folder, count), [*BUDGET, "--train.rounds=20", *flags], delay))
        log = pd.read_json(folder / "site0/joint/answers.jsonl", lines=True, convert_dates=["time"])
        responses, history = log[log.event == "answer"], pd.read_csv(folder / "real/history.csv")
        training = responses.question.isin(["train", "validate", "save_state"]).to_numpy().nonzero()[0]
        print(
            f"{count} sites, {delay * 1000:g} ms added: {history.seconds.median():.3f} s a round; "
            f"{len(responses)} exchanges ({training[0]} for the columns, {len(training)} in {len(history)} rounds, "
            f"{len(responses) - training[-1] - 1} after) in {(log.time.iloc[-1] - responses.time.iloc[0]).seconds} s"
        )


if __name__ == "__main__":
    part, *flags = sys.argv[1:] or ["job"]
    if part in ("against", "job"):
        {"against": against, "job": job}[part](*flags)
    else:
        for count, delay in {"scale": [(3, 0), (5, 0), (20, 0)], "delay": [(5, 0.05)]}[part]:
            rounds(count, delay, *flags)
