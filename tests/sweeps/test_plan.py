"""From sweep files and flags to runs. Nothing here trains."""

from dataclasses import dataclass

import numpy as np
import pytest

from afed_lightning import MethodConfig, setting
from afed_lightning.cli import main
from afed_lightning.config.layers import shipped_configs
from afed_lightning.errors import InputError
from afed_lightning.methods import registry
from afed_lightning.privacy.accountant import PrivacyBudget, together
from afed_lightning.sweeps import sweep as sweeping
from afed_lightning.sweeps.inputs import Inputs
from tests.sweeps.samples import TINY, people


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "paper.yaml").write_text(
        "method: {name: afed_gan, lam: 9, noise: 7}\ntrain: {local_epochs: 2}\nseed: 8"
    )
    (tmp_path / "study.yaml").write_text(
        """
        base: toy
        train: {rounds: 7}
        seeds: [3, 4]
        methods:
          fedavg:
          budget: [0.02, 0.1]
          afed_gan: [0.1, 0.5]
          paper settings:
            base: paper.yaml
            values: 1
            train.rounds: 9
        """
    )
    return tmp_path / "study.yaml"


def prepare(sources, frame=None):
    return sweeping.prepare(sources, Inputs(frame))


def configs(*sources):
    return {run.title: run.config for run in prepare(sources)[0].runs}


def test_methods_times_values_times_seeds(file):
    plan, folder = prepare([file])
    titles = ["fedavg", "budget", "afed_gan, lam 0.1", "afed_gan, lam 0.5", "paper settings, lam 1"]
    assert [run.title for run in plan.runs] == [f"{title}, seed {seed}" for seed in (3, 4) for title in titles]
    assert [trial.value for trial in plan.trials if trial.label == "budget"] == [0.02, 0.02, 0.1, 0.1]
    assert folder.path.as_posix() == "sweeps/study"
    assert not folder.path.exists()


def test_an_entry_keeps_its_keys_to_itself(file):
    runs = configs(file)
    paper, usual = runs["paper settings, lam 1, seed 3"], runs["afed_gan, lam 0.1, seed 3"]
    assert (paper.method.noise, paper.train.rounds, paper.train.local_epochs) == (7, 9, 2)
    assert (usual.method.noise, usual.train.rounds, usual.train.local_epochs) == (32, 7, None)
    assert (paper.train.threads, paper.wandb.group) == (1, "study")
    assert "paper settings" in paper.wandb.tags


def test_a_base_written_for_another_method_does_not_change_the_method(file):
    (config,) = configs(TINY, {"methods": {"fedreg": {"base": "paper.yaml", "values": 2}}, "seed": 0}).values()
    assert (config.method.name, config.method.lam, config.train.local_epochs) == ("fedreg", 2, 2)


def test_flags_win_over_everything(file):
    runs = configs(file, {"train.rounds": "2", "train.local_steps": "1", "method.lam": "0.3", "seed": "5"})
    assert list(runs) == [f"{t}, seed 5" for t in ("fedavg", "budget", "afed_gan, lam 0.3", "paper settings, lam 0.3")]
    assert {(c.train.rounds, c.train.local_steps, c.train.local_epochs) for c in runs.values()} == {(2, 1, None)}


def test_naming_a_method_keeps_the_files_values(file):
    assert list(configs(file, {"method.name": "afed_gan", "seed": 0})) == [
        "afed_gan, lam 0.1, seed 0",
        "afed_gan, lam 0.5, seed 0",
    ]


def test_the_written_sweep_file_gives_the_same_runs(file, tmp_path):
    plan, _ = prepare([file, {"grid": {"train.lr": "0.1,1e-3"}, "method.noise": 3}])
    (tmp_path / "again.yaml").write_text(plan.design.to_yaml())
    again, _ = prepare([tmp_path / "again.yaml"])
    assert [run.keys for run in again.runs] == [run.keys for run in plan.runs]


def test_a_method_that_lacks_the_grids_key_trains_once():
    grid = {"method.attribute_head": [True, False], "method.lam": [0.2]}
    plan, _ = prepare([TINY, {"methods": "fedavg,afed_g", "grid": grid, "seed": 0}])
    assert len(plan.trials) == 4
    assert [run.title for run in plan.runs] == [
        "fedavg, seed 0",
        "afed_g, lam 0.2, attribute_head true, seed 0",
        "afed_g, lam 0.2, attribute_head false, seed 0",
    ]


def test_seeds_and_values_may_be_ranges_and_arrays():
    keys = {
        "seeds": range(2),
        "methods": {"fedreg": np.array([0.5])},
        "grid": {"train.rounds": np.arange(3, 4)},
    }
    assert list(configs(TINY, keys)) == [f"fedreg, lam 0.5, train.rounds 3, seed {seed}" for seed in (0, 1)]


def test_data_options_alone_give_the_default_comparison():
    plan, _ = prepare([{"data.label": "hired", "data.sensitive": "group"}], people(300))
    assert tuple(dict.fromkeys(entry.method for entry in plan.design.entries)) == registry.COMPARED
    assert {run.config.seed for run in plan.runs} == {0, 1, 2}


@pytest.mark.parametrize(
    ("named", "limits"),
    [({}, {"gap": 0.05}), ({"method.budget": 0.03}, {"gap": 0.03}), ({"method.ratio": 0.8}, {"ratio": 0.8})],
)
def test_sites_train_alone_both_with_no_limit_and_with_that_of_the_joint_model(named, limits):
    runs = configs(TINY, named, {"seed": 0, "method.confidence": 0.9})
    assert runs["local, seed 0"].method.limits() == {}
    assert runs["local, limited, seed 0"].method.limits() == runs["budget, seed 0"].method.limits() == limits


def test_a_run_with_no_lambda_is_steered_to_the_sweeps_gap():
    methods = {"afed_gan": [None, 0.5], "afed_g": {"method.lam": None}}
    runs = configs(TINY, {"seed": 0, "within": 0.04, "method.budget": None, "methods": methods})
    assert [(run.method.lam, run.method.budget) for run in runs.values()] == [(None, 0.04), (0.5, None), (None, 0.04)]


def test_a_steered_run_is_stored_beside_a_method_that_needs_its_lambda():
    plan, _ = prepare([TINY, {"seed": 0, "methods": {"afed_gan": [None], "fedreg": [0.5]}}])
    assert "values: [null]" in plan.design.to_yaml()


def test_methods_with_no_form_are_left_out_with_a_note():
    keys = {
        "data.label": "hired",
        "data.sensitive": "site",
        "methods": "all",
        "method.fairness": "eo",
        "seed": 0,
    }
    plan, _ = prepare([keys], people(300))
    assert set(registry.names()) - {trial.label for trial in plan.trials} == {"fairfed", "fedfb"}
    assert "fairfed is left out: fairfed has no form for method.fairness eo with 4 groups" in plan.notes[0]


def test_a_named_method_is_left_out_only_of_the_cells_that_it_refuses():
    plan, _ = prepare([TINY, {"methods": "fedavg,local", "grid": {"train.participation": [0.5, 1]}, "seed": 0}])
    assert [trial.cell for trial in plan.trials if trial.label == "local"] == [{"train.participation": 1}]
    assert plan.notes[0].startswith("local is left out at train.participation 0.5")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"method": {"fairness": "eo"}, "methods": ["fedavg", "fedfb"]}, "fedfb has no form"),
        ({"methods": ["afed_gen"]}, "Did you mean 'afed_gan'"),
        ({"methods": [{"afed_g": [1]}]}, "list of names, or a map"),
        ({"methods": {"fedavg": [1, 2]}}, "no trade-off setting"),
        ({"methods": {"afed_g": []}}, "empty list"),
        ({"methods": {"afed_g": {"method.beta": 1}}}, "afed_g has no setting method.beta"),
        ({"methods": {"afed_g": {"valeus": [1]}}}, "Did you mean 'values'"),
        ({"methods": {"afed_g": {"seed": 1}}}, "whole sweep"),
        ({"method.lam": -1}, "method.lam must be at least 0"),
        ({"method.lamb": 1}, "Did you mean 'method.lam'"),
        ({"train.round": 1}, "Did you mean 'train.rounds'"),
        ({"withn": 1}, "Did you mean 'within'"),
        ({"seeds": [1, 1]}, "different numbers"),
        ({"seeds": [-1]}, "seeds must be at least 0"),
        ({"within": 5}, "within must be"),
        ({"grid": {"seed": [1, 2]}}, "under `seeds`"),
        ({"grid": ["train.lr"]}, "grid must map"),
        ({"grid": {"train.lr": []}}, "no values"),
        ({"grid": {"train.lr": [1, -1]}}, "train.lr must be above 0"),
        ({"grid": {"train.rate": [1]}}, "no key 'train.rate'"),
        ({"tune": {"partition.alpha": [1, 2]}}, "would not be judged alike"),
        ({"tune": {"train.lr": [1]}, "grid": {"train.lr": [2]}}, "both grid and tune"),
        ({"tune": {"train.lr": [1, -1]}}, "train.lr must be above 0"),
        ({"rank_by": "worst_site_acuracy"}, "Did you mean 'worst_site_accuracy'"),
        ({"methods": ["scorecard"]}, "No method of this sweep has the setting train.batch_size"),
        ({"base": "nowhere"}, "no config file 'nowhere'"),
        ({"data.validation": 0}, "validation rows"),
        ({"data.test": 0}, "test rows"),
        ({"fabric.devices": 2}, "--workers"),
        ({"serve.keys": "hub"}, "leave serve.keys out"),
        ({"methods": {"fedavg": {"serve.keys": "hub"}}}, "leave serve.keys out"),
        ({"resume": "nowhere"}, "no sweep to resume"),
    ],
)
def test_a_mistake_in_a_sweep_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        prepare([TINY, keys])


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="something other than a sweep"):
        prepare([TINY, {"out": tmp_path}])
    (tmp_path / "sweep.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="has format 99"):
        prepare([TINY, {"out": tmp_path}])


def test_the_adult_sweep_has_every_method():
    plan, _ = prepare([shipped_configs() / "sweeps" / "adult.yaml"])
    assert list(dict.fromkeys(entry.method for entry in plan.design.entries)) == registry.names()


def test_a_dry_run_lists_the_runs_and_writes_nothing(file, capsys):
    flags = "--methods fedavg budget --seeds 1 2 --grid train.lr=0.1,0.2 --out new --dry-run"
    assert main(["sweep", "--config", str(file), *flags.split()]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split(maxsplit=1) == ["new", "fedavg, train.lr 0.1, seed 1"]
    assert lines[-1] == "8 runs in new, 8 to train."
    assert not (file.parent / "new").exists()


@pytest.mark.parametrize(("given", "rows"), [(None, "train"), ("auto", "train"), ("all", "all")])
def test_a_rule_is_fixed_without_the_validation_rows_that_rank_it_unless_they_are_asked_for(given, rows):
    (config,) = configs(TINY, {"methods": "budget", "seed": 0} | ({"method.solve_on": given} if given else {})).values()
    assert config.method.solve_on == rows


def test_a_users_method_may_give_its_sweep_values_as_a_plain_tuple(monkeypatch):
    @dataclass(kw_only=True)
    class Settings(MethodConfig):
        trade_off = "weight"
        sweep = (0.5, 2)
        weight: float = setting(1.0, "")

    monkeypatch.setattr(registry, "_registered", {"mine": type("Mine", (), {"Settings": Settings})})
    assert list(configs(TINY, {"methods": "mine", "seed": 0})) == ["mine, weight 0.5, seed 0", "mine, weight 2, seed 0"]


PRIVATE = TINY | {"privacy.epsilon": 1, "methods": ["fedavg", "budget"], "seeds": [0, 1]}


def test_a_private_sweep_says_what_its_runs_spend_together_with_earlier_ones():
    def spent(runs):
        epsilon = together([PrivacyBudget(1.0)] * runs).epsilon
        return f"With its {runs} private runs, this sweep spends ε = {epsilon:.3g} and"

    plan, folder = prepare([PRIVATE])
    assert plan.notes[0].startswith(spent(4))
    with folder.locked():
        folder.record(plan, folders := folder.assign(plan.runs))
    for path in folders.values():
        path.mkdir()
    assert prepare([PRIVATE])[0].notes == plan.notes
    assert prepare([PRIVATE, {"seeds": [2]}])[0].notes[0].startswith(spent(6))


def test_a_private_sweep_trains_each_budget_apart_and_stores_no_digest():
    plan, _ = prepare([PRIVATE, {"methods": {"budget": [0.02, 0.1]}, "seeds": [0]}])
    assert [(run.title, run.digest) for run in plan.runs] == [(f"budget, budget {b}, seed 0", "") for b in (0.02, 0.1)]


def test_a_sweep_with_a_run_that_is_not_private_claims_no_guarantee():
    plan, _ = prepare([PRIVATE, {"grid": {"privacy.epsilon": [1, None]}}])
    assert plan.notes[0].endswith("With 4 runs that had no privacy.epsilon, the sweep as a whole has no guarantee.")


@pytest.mark.parametrize(
    ("keys", "within", "ratio"),
    [
        ({}, 0.05, None),
        ({"method.budget": "0.1"}, 0.1, None),
        ({"method.budget": 0.1, "within": 0.03}, 0.03, None),
        ({"method.ratio": 0.8}, 1, 0.8),
    ],
)
def test_methods_are_ranked_within_the_users_limits(keys, within, ratio):
    goal = prepare([TINY, {"methods": "fedavg,budget", "seed": 0}, keys])[0].goal
    assert (goal.within, goal.ratio) == (within, ratio)


def test_a_whole_front_also_offers_the_limits_that_are_tighter_than_the_users():
    plan, _ = prepare([TINY, {"methods": "budget", "seed": 0, "method.budget": 0.015}])
    assert [trial.value for trial in plan.trials] == [0.005, 0.01, 0.015]
    assert [run.config.method.budget for run in plan.runs] == [0.015]


def test_each_method_that_has_something_to_tune_gets_equally_many_trials():
    tune = {"train.lr": [0.01, 0.1, 1], "method.mu": [0.1, 1]}
    plan, _ = prepare([TINY, {"methods": "fedavg,fedprox,scorecard", "tune": tune, "seeds": [0, 1]}])
    trials = {
        label: {str(t.tuned) for t in plan.trials if t.label == label} for label in ("fedavg", "fedprox", "scorecard")
    }
    assert [len(tried) for tried in trials.values()] == [3, 3, 1]
    assert len(plan.runs) == 2 * 7
    assert plan.notes[1:] == [
        "So that the trials are equal, fedprox tries 3 of its 6 combinations.",
        "scorecard has nothing to tune.",
    ]


def test_a_scorecard_and_a_network_each_get_the_shared_keys_that_they_take():
    keys = {"data.label": "hired", "data.sensitive": "group", "model.increasing": "skill", "train.lr": 0.5, "seed": 0}
    scorecard, fedavg = (run.config for run in prepare([keys, {"methods": "scorecard,fedavg"}], people(300))[0].runs)
    assert (scorecard.model.increasing, fedavg.model.increasing, fedavg.train.lr) == (["skill"], [], 0.5)


METHOD = """
from dataclasses import dataclass
from afed_lightning import Method, MethodConfig, register, setting
SCALE = 2
@dataclass(kw_only=True)
class MineConfig(MethodConfig):
    step: float = setting(0.5, "")
def helper(loss):
    return SCALE * loss  # a comment
@register("mine")
class Mine(Method):
    Settings = MineConfig
    def loss(self, nets, batch, briefing, state):
        return {name: helper(value) for name, value in super().loss(nets, batch, briefing, state).items()}
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("a comment", "another", True),
        ("= 2", "= 3", False),
        ("* loss", "+ loss", False),
        ("(value)", "(-value)", False),
    ],
)
def test_a_run_is_made_again_once_the_users_method_or_what_it_uses_was_edited(monkeypatch, old, new, same):
    monkeypatch.setattr(registry, "_registered", {})
    names = []
    for source in (METHOD, METHOD.replace(old, new)):
        exec(source, {"__name__": "__main__"})
        plan, folder = prepare([TINY, {"methods": "mine,fedavg", "seed": 0, "out": "out"}])
        with folder.locked():
            folder.record(plan, folders := folder.assign(plan.runs))
        for path in folders.values():
            path.mkdir(exist_ok=True)
        names.append([path.name for path in folders.values()])
    assert names[1] == ["mine-seed-0" if same else "mine-seed-0_2", "fedavg-seed-0"]
