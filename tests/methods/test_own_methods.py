"""A user's method: its hooks, and the mistakes that are named before it trains."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from afed_lightning import ClientUpdate, Field, InputError, Method, MethodConfig, measurement, register
from afed_lightning.learners.neural import measurements
from afed_lightning.learners.neural.method import mistakes
from afed_lightning.methods import registry
from afed_lightning.methods.fedprox import FedProx
from tests.training import orchestrator, train


@pytest.fixture(autouse=True)
def no_method_stays_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.mark.parametrize(("name", "value"), [("trade_off", "step"), ("sweep", (0.1, 0.2))])
def test_what_belongs_on_the_settings_is_refused_on_the_method(name, value):
    with pytest.raises(InputError, match=f"`{name}`.*Settings"):
        register("misplaced")(type("Misplaced", (Method,), {name: value}))


def test_a_network_that_nothing_trains_is_refused_unless_it_is_frozen():
    for name, trainable in {"idle": True, "frozen": False}.items():
        networks = {"networks": lambda self, trainable=trainable: {"spare": nn.Linear(1, 1).requires_grad_(trainable)}}
        register(name)(type("Spare", (Method,), networks))
    with pytest.raises(InputError, match="Nothing trains the network 'spare'"):
        orchestrator({"method.name": "idle"})
    assert "spare.weight" in orchestrator({"method.name": "frozen"}).server.weights


def test_a_measurement_may_share_a_built_in_ones_name():
    @measurement("Never", positives=Field("Positive rows"))
    def scores(nets, rows):
        return {"positives": rows.y}

    run = orchestrator({"method.name": "fedavg"})
    assert run.server.measure(scores)["positives"].sum() == run.profile.totals[0, :, 1].sum()
    assert run.server.measure(measurements.scores)["histogram"].sum() == run.profile.totals[0].sum()


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"updte": lambda self, server, results: {}}, "Did you mean update"),
        ({"aggregate": lambda self, server, results: {}}, "Did you mean aggregate_updates"),
        ({"seen_by_sites": ()}, "Did you mean seen_by_site"),
        ({"defaults": {"table": {}}}, "belongs on the `Settings`"),
        ({"Settings": type("Flat", (MethodConfig,), {"defaults": {"train.lr": 1}})}, "'train.lr', which is ignored"),
    ],
)
def test_what_would_be_ignored_gets_a_warning_and_still_trains(members, said):
    with pytest.warns(UserWarning, match=said):
        register("sloppy")(type("Sloppy", (Method,), members))
    assert [said in warning for warning in orchestrator({"method.name": "sloppy"}).server.warnings] == [True]


@pytest.mark.filterwarnings("error")
def test_helpers_and_shipped_methods_get_no_warning():
    register("tidy")(type("Tidy", (FedProx,), {"rate": 0.1, "distance": print, "loss": print, "losses": print}))
    neural = [name for name, settings in registry.loaded().items() if settings.learner == "neural"]
    assert not [sentence for name in neural for sentence in mistakes(registry.method_of(name))]


@pytest.mark.parametrize("name", ["scaffold", "qffl", "scorecard"])
def test_a_users_method_wins_over_a_newly_shipped_one(name):
    with pytest.warns(UserWarning, match="now ships"):
        mine = register(name)(type("Mine", (Method,), {}))
    assert type(orchestrator({"method.name": name}).method) is mine
    with pytest.raises(InputError, match="built-in"):
        register("fedavg")


def test_a_plug_in_wins_over_a_newly_shipped_method(tmp_path, monkeypatch):
    (tmp_path / "my_scaffold.py").write_text("from afed_lightning import Method\nclass Mine(Method): ...")
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1")
    (info / "entry_points.txt").write_text("[afed.methods]\nscaffold = my_scaffold:Mine")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="now ships"):
        assert registry.method_of("scaffold").__name__ == "Mine"


def test_a_subclass_of_a_shipped_method_whose_update_returns_nothing_trains_as_its_parent(tmp_path):
    register("quiet")(type("Quiet", (FedProx,), {"update": lambda self, server, results: None}))
    child, parent = (train(tmp_path / name, {"method.name": name}) for name in ("quiet", "fedprox"))
    assert child.history.loss.tolist() == parent.history.loss.tolist()


@pytest.mark.parametrize("stack", [False, True])
def test_a_method_chooses_its_clients_counts_their_steps_and_takes_their_median(stack):
    @register("median")
    class Median(Method):
        seen_by_site = ("label_head",)

        def select_clients(self, server, rng):
            return self.sizes.topk(3).indices.roll(1)

        def initial_state(self, parameters):
            return {"steps": 0}

        def client_update(self, local):
            steps = local.state["steps"] + local.steps
            gain = local.evaluate()["loss"] - local.evaluate(trained=True)["loss"]
            return ClientUpdate(sums={"steps": steps, "gain": gain}, state={"steps": steps})

        def aggregate_updates(self, server, results):
            self.medians = {name: stack.median(0).values for name, stack in results.weights.items()}
            return {name: median - server.weights[name] for name, median in self.medians.items()}

        def update(self, server, results):
            assert results.sites == [0, 1, 2]
            return results.sums

    run = orchestrator({"method.name": "median", "train.stack": stack, "train.batch_size": None})
    before = {name: weight.clone() for name, weight in run.server.weights.items()}
    run.train()
    assert [record["steps"] for record in run.history] == [6, 12, 18, 24]
    assert all(record["gain"] > 0 for record in run.history)
    assert_close(run.server.weights, before | run.method.medians)
    assert not torch.equal(before["label_head.output.bias"], run.server.weights["label_head.output.bias"])
