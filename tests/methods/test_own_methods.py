"""Mistakes in a user's method are named before it trains."""

import pytest
from torch import nn

from afed_lightning import Field, InputError, Method, measurement, register
from afed_lightning.learners.neural import measurements
from afed_lightning.methods import registry
from tests.training import orchestrator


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
