"""`afed data`."""

import re
import subprocess
import sys

import numpy as np
import pytest

from afed_lightning.cli import main
from tests.data import made_up

KEYS = ["--data.label", "approved", "--data.sensitive", "sex", "--data.site", "branch"]


def test_it_tells_what_became_of_each_column_and_site(tmp_path, capsys):
    frame = made_up.loans().assign(id=range(120))
    frame.loc[frame.branch == "East", "sex"] = "Male"
    frame.to_csv(tmp_path / "loans.csv", index=False)
    assert main(["data", "--data.path", str(tmp_path / "loans.csv"), *KEYS]) == 0
    out = capsys.readouterr().out
    for line in (
        "Read 120 rows from loans.csv",
        r"The model reads \d columns, encoded as \d+ numbers. A row is positive where approved is",
        "Test +Positive",
        r"opened +date from 2019-\d\d-\d\d to 2021",
        "job title +category, 4 named",
        "id +left out: an identifier",
        "'Female' has no training rows at 1 site: 'East'",
    ):
        assert re.search(line, out)
    north = re.search(r"North +all +(\d+) +(\d+) +(\d+)", out)
    assert sum(map(int, north.groups())) == np.sum(frame.branch == "North")


@pytest.mark.parametrize("sites", [3, 60])
def test_names_stay_text_on_screen_and_in_the_plot(sites, tmp_path, capsys):
    names = ["[/bold]", "$\\frac{$", "a\x1b[2J", *(f"site {i}" for i in range(sites - 3))]
    frame = made_up.loans(600).assign(branch=np.resize(names, 600), sex=["_$x_$"] * 300 + ["[red]"] * 300)
    frame.to_csv(tmp_path / "loans.csv", index=False)
    plot = tmp_path / "sites.svg"
    assert main(["data", "--data.path", str(tmp_path / "loans.csv"), *KEYS, "--plot", str(plot)]) == 0
    out = capsys.readouterr().out
    assert all(text in out for text in ("[/bold]", "[red]", "a\\x1b[2J"))
    assert ("40 more sites" in out) == (sites == 60)
    assert "_$x_$" in plot.read_text("utf-8")


def test_it_lists_the_classes_of_a_label_that_has_more_than_two(tmp_path, capsys):
    made_up.loans().to_csv(tmp_path / "loans.csv", index=False)
    assert main(["data", f"--data.path={tmp_path / 'loans.csv'}", "--data.label=job title"]) == 0
    shown = capsys.readouterr().out
    assert "job title has 4 classes" in shown
    assert "driver, bus" in shown
    assert "Positive" not in shown


def test_a_label_is_shown_as_predictions_write_it(tmp_path, capsys):
    made_up.loans().assign(approved=[0.0, 1.0] * 60).to_csv(tmp_path / "loans.csv", index=False)
    assert main(["data", "--data.path", str(tmp_path / "loans.csv"), *KEYS]) == 0
    assert "where approved is 1.\n" in capsys.readouterr().out


def test_it_never_imports_torch(tmp_path):
    commands = [
        ["data", "--config", "toy"],
        ["data", "--config", "celeba", "--data.path", str(made_up.celeba(tmp_path))],
    ]
    script = f"import sys, afed_lightning.cli as c; print(*map(c.main, {commands}), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "0 0 False"


def test_a_plot_needs_a_known_format(capsys):
    assert main(["data", "--config", "toy", "--plot", "sites.doc"]) == 2
    assert "--plot must be" in capsys.readouterr().err
