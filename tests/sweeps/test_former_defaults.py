"""`format-1` holds the files of a sweep by the first release, without its runs. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from afed_lightning.formats import FORMAT
from afed_lightning.methods import registry
from afed_lightning.runs.folder import RunFolder
from afed_lightning.runs.identity import flat_keys
from afed_lightning.sweeps.inputs import Inputs
from afed_lightning.sweeps.sweep import prepare

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"
#: What it was started with.
KEYS = {"data.label": "hired", "data.sensitive": "sex", "data.site": "office", "train.rounds": 2}
KEYS |= {"wandb.mode": "disabled", "method.budget": 0.1}
METHODS = {"local": None, "budget": None, "afed_gan": None, "ratio": {"method.name": "budget", "method.ratio": 0.8}}


@pytest.fixture(scope="module")
def inputs():
    return Inputs(pd.read_csv(FIXTURES / "rows.csv"))


@pytest.fixture
def old(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old")
    for name in json.loads((folder / "sweep.json").read_text())["runs"]:
        (folder / "runs" / name).mkdir(parents=True)
    return folder


def new_runs(sources, inputs):
    """Plan and record, as a sweep does before it trains. Returns the runs that no folder holds, by name."""
    plan, folder = prepare(sources, inputs)
    folders = folder.assign(plan.runs)
    folder.record(plan, folders)
    return {path.name: run.config for run, path in folders.items() if not path.exists()}


@pytest.mark.parametrize("order", [("resume", "same command", "resume"), ("same command", "resume", "same command")])
def test_a_format_1_sweep_repeats_no_run_before_or_after_it_takes_todays_format(old, inputs, order):
    commands = {"resume": [{"resume": old}], "same command": [KEYS, {"methods": METHODS, "seeds": [0], "out": old}]}
    for command in order:
        assert new_runs(commands[command], inputs) == {}, command
        assert json.loads((old / "sweep.json").read_text())["format"] == FORMAT


def test_a_seed_added_to_a_format_1_sweep_is_trained_as_its_other_seeds_were(old, inputs):
    added = new_runs([{"resume": old, "seeds": [0, 1], "methods": ["budget"]}], inputs)
    assert list(added) == ["budget-seed-1"]
    assert (added["budget-seed-1"].data.quantiles, added["budget-seed-1"].method.solve_on) == ("sketch", "auto")


def test_what_is_asked_for_later_wins_over_format_1s_defaults(old, inputs):
    keys = {"methods": ["budget"], "method.solve_on": "train", "data.quantiles": "grid"}
    (config,) = new_runs([{"resume": old}, keys], inputs).values()
    assert (config.data.quantiles, config.method.solve_on) == ("grid", "train")


@pytest.mark.parametrize("current", [False, True], ids=["format 1", "format 2"])
@pytest.mark.parametrize("role", ["base", "config"])
def test_a_stored_runs_config_starts_a_sweep_with_that_runs_keys(tmp_path, inputs, role, current):
    config, file = RunFolder(FIXTURES / "run").config(), FIXTURES / "run/config.yaml"
    if current:
        RunFolder(tmp_path).write_config(config)
        file = tmp_path / "config.yaml"
    methods = {config.method.name: [config.method.lam]}
    source = {"base": str(file)} if role == "base" else file
    plan, _ = prepare([source, {"methods": methods, "seeds": [config.seed], "out": tmp_path / "new"}], inputs)
    (run,) = plan.runs
    assert {key for key, value in flat_keys(config).items() if run.keys[key] != value} == {"wandb.group", "wandb.tags"}


def test_a_format_2_sweep_repeats_no_run_when_a_default_has_changed_since(tmp_path, monkeypatch):
    stored = shutil.copytree(FIXTURES.with_name("format-2") / "sweep", tmp_path / "sweep")
    rows = Inputs(pd.read_csv(FIXTURES.with_name("format-2") / "rows.csv"))
    monkeypatch.setattr(registry.settings_of("fedreg"), "defaults", {"table": {"server.lr": 0.123}})
    assert new_runs([{"resume": stored}], rows) == {}
    (added,) = new_runs([{"resume": stored, "seeds": [0, 1], "methods": ["fedreg"]}], rows).values()
    assert added.server.lr == RunFolder(stored / "runs/fedreg-lam-0.2-seed-0").config().server.lr != 0.123


def test_the_default_comparison_in_an_earlier_formats_folder_gains_no_scorecard(old, inputs):
    added = {config.method.name for config in new_runs([KEYS, {"seeds": [0], "out": old}], inputs).values()}
    assert added == {"fedavg", "afed_g", "fedgft"}
