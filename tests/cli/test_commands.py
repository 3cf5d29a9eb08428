"""The command as a process: statuses, signals and what it imports."""

import json
import signal
import subprocess
import sys

import pytest

from afed_lightning import fit
from afed_lightning.cli import COMMANDS, main
from tests.processes import TOY, afed, start, wait_for_round
from tests.training import SMALL, applicants, model_bytes

MISTAKES = {
    "fit": "Say what to train on",
    "fitt": "Did you mean 'fit'",
    "fit --config adlt": "Did you mean 'adult'",
    "fit --config adult --train.round 3": "--train.rounds",
    "fit --config adult --method fedavg": "--method.name",
    "fit --config adult --train.lr fast": "train.lr must be a number",
    "fit --config adult --train.lr": "--train.lr",
    "fit --config adult --method.lamda 2": "method.lam",
    "fit --config adult --fabric.num_nodes 2": "MASTER_ADDR",
    "fit --config adult --data.sensitive sx": "'sex'",
    "fit --data.path nowhere.csv --data.label y --data.sensitive a": "nowhere.csv",
    "fit --config utkface": "utkface",
    "fit --resume nowhere": "no run folder nowhere",
    "predict nowhere rows.csv --out out.csv": "no run folder nowhere",
    "predict run rows.csv --out out.csv --reasons few": "--reasons must be a whole number, not 'few'",
    "audit rows.csv --prediction granted --sensitive sex": "Did you mean '--data.sensitive'",
    "evaluate . rows.csv": "model.json",
}
CHECK = """
import sys
from afed_lightning.cli import main
for line in sys.argv[1:]:
    try:
        status = main(line.split())
    except SystemExit as exit:
        status = exit.code
    print(f"<{status} {'torch' in sys.modules}>", file=sys.stderr)
"""


def test_help_and_mistakes_import_no_torch_and_leave_nothing_behind(tmp_path):
    helps = ["--help", *(f"{command} --help" for command in COMMANDS)]
    done = subprocess.run(
        [sys.executable, "-c", CHECK, *helps, *MISTAKES],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr.count("<0 False>") == len(helps)
    for message, said in zip(done.stderr.split("<2 False>"), [*MISTAKES.values(), ""], strict=True):
        assert said in message
    assert "--train.rounds" in done.stdout
    assert not list(tmp_path.iterdir())


def test_fit_shows_progress_results_and_the_folder(tmp_path, capsys):
    lists = ["--model.hidden", "8", "8", "--wandb.tags", "a,b"]
    assert main(["fit", "--train.rounds", "2", *lists, "--config", "toy", "--out", str(tmp_path)]) == 0
    out, err = capsys.readouterr()
    assert "round 2/2  validation accuracy" in err
    assert all(said in out for said in ("dp_gap", "95% interval", f"Run folder: {tmp_path}", "wandb sync"))
    config = fit({"resume": tmp_path}).config
    assert (config.train.rounds, config.model.hidden, config.wandb.tags) == (2, [8, 8], ["a", "b"])


@pytest.mark.parametrize(("method", "advised"), [("fedreg", True), ("fedavg", False)])
def test_a_fair_method_that_leaves_a_wide_gap_says_what_to_do(tmp_path, capsys, method, advised):
    applicants((2000, 2000), favour=4).to_csv(tmp_path / "rows.csv", index=False)
    keys = SMALL | {"data.path": tmp_path / "rows.csv", "train.rounds": 20, "train.lr": 0.02, "out": tmp_path / "run"}
    keys |= {"method.name": method} | ({"method.lam": 0.01} if advised else {})
    assert main(["fit", *(f"--{key}={value}" for key, value in keys.items())]) == 0
    assert ("remains. Compare stronger settings" in capsys.readouterr().out) == advised


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    assert main(["fit", *TOY, "--out", str(out)]) == 0
    return model_bytes(out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_loses_nothing(tmp_path, undisturbed, number):
    out = tmp_path / "a run"
    pause = "0" if number == signal.SIGKILL else "1000"
    with start(afed("fit", *TOY, "--out", out, "--train.checkpoint_seconds", pause)) as process:
        wait_for_round(process, out, 3)
        process.send_signal(number)
        _, err = process.communicate(timeout=120)
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert f"afed fit --resume '{out}'" in err
    assert list(out.glob("checkpoint*.safetensors"))
    assert not (out / "summary.json").exists()
    assert main(["fit", "--resume", str(out)]) == 0
    assert model_bytes(out) == undisturbed


def test_a_result_is_written_though_nobody_reads_the_output_any_more(tmp_path):
    applicants().to_csv(tmp_path / "rows.csv", index=False)
    audit = ["audit", "rows.csv", "--prediction=hired", "--data.sensitive=sex", "--out=audit.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "afed_lightning", *audit], cwd=tmp_path, stdout=subprocess.PIPE
    ) as run:
        run.stdout.close()
    assert run.returncode == 0
    assert json.loads((tmp_path / "audit.json").read_text())["rows"] == len(applicants())
