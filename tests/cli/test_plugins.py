import re
import shlex
import subprocess
import sys

import pytest

from afed_lightning.cli import main
from afed_lightning.runs.folder import RunFolder

PLUGIN = """
import os, signal
from dataclasses import dataclass
from afed_lightning import Method, MethodConfig, register, setting

@register("mine")
class Mine(Method):
    @dataclass(kw_only=True)
    class Settings(MethodConfig):
        stop_at: int = setting(0, "The round in which Ctrl-C is pressed.")

    def update(self, server, results):
        if server.round + 1 == self.settings.stop_at:
            os.kill(os.getpid(), signal.SIGINT)
"""


def test_a_plugins_method_and_settings_work_and_its_advised_resume_does(tmp_path):
    (tmp_path / "my-method.py").write_text(PLUGIN)

    def afed(*words):
        command = [sys.executable, "-m", "afed_lightning", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    options = "--config toy --method.name mine --method.stop_at 2 --train.rounds 3 --wandb.mode disabled --out run"
    stopped = afed("fit", "--plugin=my-method.py", *options.split())
    assert stopped.returncode == 130, stopped.stderr
    resumed = afed(*shlex.split(stopped.stderr.split("To go on: afed ")[1]))
    assert resumed.returncode == 0, resumed.stderr
    assert RunFolder(tmp_path / "run").summary()["rounds"] == 3


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("absent.py", None, "there is none"),
        ("json.py", "", "Rename the file"),
        ("raising.py", "\n1 / 0", "line 2: ZeroDivisionError"),
        ("misspelt.py", "def f(:", "SyntaxError.*line 1"),
    ],
)
def test_a_plugin_that_cannot_be_imported_is_named(tmp_path, monkeypatch, capsys, name, text, words):
    monkeypatch.setattr(sys, "path", [*sys.path])
    if text is not None:
        (tmp_path / name).write_text(text)
    assert main(["fit", "--plugin", str(tmp_path / name), "--config", "toy"]) == 2
    assert re.search(words, capsys.readouterr().err)


def test_a_config_file_cannot_name_a_plugin(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("plugin: mine.py")
    assert main(["fit", "--config", str(tmp_path / "config.yaml")]) == 2
    assert "There is no key 'plugin'" in capsys.readouterr().err


def test_the_help_opens_with_an_example_and_the_common_options(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    opening = capsys.readouterr().out.split("\nrun:")[0]
    assert "afed fit --config adult" in opening
    assert 10 <= len(re.findall(r"^  --", opening, re.MULTILINE)) <= 15
