import math
from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule
from torch.testing import assert_close

from afed_callbacks import Callback
from afed_lightning import TrainingError, fit
from afed_lightning.config import ServerConfig
from afed_lightning.learners.neural.client import Client
from afed_lightning.learners.neural.networks import Networks
from afed_lightning.learners.neural.optimizers import ServerOptimizer
from afed_lightning.learners.neural.training import client_batches
from afed_lightning.methods.fedavg import FedAvg
from afed_lightning.metrics.counts import GroupCounts
from afed_lightning.runs.checkpoint import load_checkpoint
from tests.data import made_up
from tests.training import applicants, model_bytes, orchestrator, train

FEDAVG = {"method.name": "fedavg", "train.optimizer": "adam", "server.optimizer": "average"}


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize(("decay", "clip", "weighted"), [(0.0, None, False), (0.1, 0.05, True)])
def test_fedavg_equals_a_plain_pytorch_loop(stack, decay, clip, weighted):
    whole = {"train.batch_size": None, "train.lr": 0.01, "train.stack": stack, "fabric.precision": "64-true"}
    table = applicants().assign(times=lambda rows: 1 + 4 * (rows.office == "office3") + (rows.skill > 0))
    keys = {"train.weight_decay": decay, "train.gradient_clip_val": clip, "data.weight": "times" if weighted else None}
    run = orchestrator(FEDAVG, whole, keys, data=table)
    data, nets = run.profile, deepcopy(run.server.nets)
    model = torch.nn.Sequential(nets.extractor, nets.label_head.hidden, torch.nn.ReLU(), nets.label_head.output)
    sites = [data.held[site]["train"] for site in data.sites]
    weights = [torch.tensor(data.weights[rows] if weighted else np.ones(len(rows))) for rows in sites]
    copies = [deepcopy(model) for _ in sites]
    optimizers = [torch.optim.Adam(copy.parameters(), weight_decay=decay) for copy in copies]
    for number in range(4):
        for rows, weight, copy, optimizer in zip(sites, weights, copies, optimizers, strict=True):
            copy.load_state_dict(model.state_dict())
            optimizer.param_groups[0]["lr"] = 0.01 * (1 + math.cos(math.pi * number / 4)) / 2
            x, y = torch.tensor(data.features[rows]).double(), torch.tensor(data.label[rows]).double()
            for _ in range(2):
                optimizer.zero_grad()
                torch.nn.BCEWithLogitsLoss(weight / weight.mean())(copy(x)[:, 0], y).backward()
                if clip:
                    assert torch.nn.utils.clip_grad_norm_(copy.parameters(), clip) > 0
                optimizer.step()
        for name, value in model.state_dict().items():
            total = sum(weight.sum() * copy.state_dict()[name] for weight, copy in zip(weights, copies, strict=True))
            value.copy_(total / torch.cat(weights).sum())
    run.train()
    assert_close(run.server.weights, nets.state_dict(), atol=1e-7, rtol=0)

    held_out = [data.held[site]["validation"] for site in data.sites]
    right = (model(torch.tensor(data.features[np.arange(len(data.label))]).double())[:, 0] > 0).numpy() == data.label

    def accuracy(rows):
        return np.average(right[rows], weights=data.weights[rows] if weighted else None)

    by_site, last = [accuracy(rows) for rows in held_out if len(rows)], run.history[-1]
    assert last["validation_accuracy"] == pytest.approx(accuracy(np.concatenate(held_out)), abs=1e-4)
    assert last["validation_worst_site_accuracy"] == pytest.approx(min(by_site))
    assert last["validation_site_accuracy_spread"] == pytest.approx(np.ptp(by_site))


@pytest.mark.parametrize("stack", [False, True])
def test_the_default_run_goes_through_lightning_torch_optim_and_torchmetrics(tmp_path, monkeypatch, stack):
    calls = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counted(self, *arguments, **keywords):
            calls[f"{type(self).__name__.removeprefix('Fabric')}.{name}"] += 1
            return original(self, *arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)

    count(Client, "training_step")
    count(LightningModule, "manual_backward")
    count(GroupCounts, "update")
    for optimizer in (torch.optim.SGD, torch.optim.RMSprop):
        count(optimizer, "step")
    train(tmp_path, {"train.stack": stack, "train.rounds": 1, "method.gan_steps": 3})
    client_batches = 1 if stack else 5
    assert calls.pop("GroupCounts.update") >= 1
    assert calls == {
        "Client.training_step": client_batches * (2 + 3),
        "Client.manual_backward": client_batches * (2 + 2 * 3),
        "SGD.step": client_batches * 2,
        "RMSprop.step": client_batches * 2 * 3,
    }


def test_buffers_are_averaged_under_the_servers_adam_and_counters_stay_integers():
    nets = Networks(extractor=torch.nn.BatchNorm1d(1))
    optimizer = ServerOptimizer(nets, ["extractor"], ServerConfig(optimizer="adam", lr=0.5), rows=1)
    changes = {"bias": [0.01], "running_mean": [3.0], "num_batches_tracked": 3.75}
    optimizer.step({f"extractor.{name}": torch.tensor(change) for name, change in changes.items()}, decay=1)
    assert_close(nets.extractor.bias, torch.tensor([0.5]))
    assert_close(nets.extractor.running_mean, torch.tensor([3.0]))
    assert_close(nets.extractor.num_batches_tracked, torch.tensor(4))


def test_a_weight_that_two_layers_share_moves_once():
    layer = torch.nn.Linear(1, 1, bias=False)
    nets, before = Networks(extractor=torch.nn.Sequential(layer, layer)), layer.weight.detach().clone()
    changes = {name: torch.ones(1, 1) for name in nets.state_dict()}
    ServerOptimizer(nets, ["extractor"], ServerConfig(), rows=1).step(changes, decay=1)
    assert_close(layer.weight.detach(), before + 1)


def test_rows_too_many_to_keep_expanded_give_the_same_model(tmp_path, monkeypatch):
    resident = train(tmp_path / "resident")
    monkeypatch.setattr("afed_lightning.learners.neural.rows.RESIDENT_VALUES", 0)
    assert model_bytes(train(tmp_path / "compact").folder) == model_bytes(resident.folder)


def test_small_sites_are_not_padded_up_to_a_huge_one():
    client = orchestrator({"train.batch_size": None}).site.client
    assert list(client_batches(client, {0: 30, 1: 50_000, 2: 40, 3: 35})) == [[1], [2, 3, 0]]


def test_sites_go_to_the_least_loaded_process_that_holds_them(monkeypatch):
    server, costs = orchestrator(FEDAVG).server, {"a": 1, "b": 9, "c": 4, "d": 4}
    monkeypatch.setattr(server.transport, "request", lambda _: {"sites": {0: list(costs), 1: list(costs)}})
    assert server.assign(costs) == {"b": 0, "c": 1, "d": 1, "a": 1}
    monkeypatch.setattr(server.transport, "request", lambda _: {"sites": {0: ["b", "c"], 1: ["a", "d"]}})
    assert server.assign(costs) == {"b": 0, "c": 0, "d": 1, "a": 1}


def test_participation_samples_a_share_and_dropouts_are_named():
    run = orchestrator(FEDAVG, {"train.participation": 0.4, "train.dropout": 0.5, "train.rounds": 20})
    run.train()
    assert {record["clients"] for record in run.history} == {0, 1, 2}
    assert sum(record["clients"] for record in run.history) + len(run.dropped) == 2 * 20
    assert len({drop["site"] for drop in run.dropped}) > 2


def break_loss(monkeypatch, how, broken):
    """`broken(rows)` says which sites fail, from their number of training rows."""
    loss = FedAvg.loss

    def faulty(self, nets, batch, briefing, state):
        terms, fails = loss(self, nets, batch, briefing, state), broken(state["counts"].sum())
        if how == "raises" and fails:
            raise OSError("the disk is gone")
        return terms | {"loss": terms["loss"] * torch.where(fails, math.nan, 1.0)}

    monkeypatch.setattr(FedAvg, "loss", faulty)


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize(("how", "said"), [("raises", "the disk is gone"), ("nan", "not finite")])
def test_a_failing_site_is_named_and_leaves_no_trace(monkeypatch, how, said, stack):
    layer = FEDAVG | {"train.stack": stack, "fabric.precision": "64-true"}
    without = orchestrator(layer)
    without.method.select_clients = lambda server, rng: [1, 2, 3, 4]
    without.train()
    break_loss(monkeypatch, how, lambda rows: rows > 100)
    run = orchestrator(layer)
    run.train()
    assert [(drop["round"], drop["site"]) for drop in run.dropped] == [(number, "office0") for number in (1, 2, 3, 4)]
    assert said in run.dropped[0]["reason"]
    assert_close(run.snapshot().tensors, without.snapshot().tensors)


def test_a_loss_that_cannot_be_stacked_trains_and_the_cause_is_said_once(tmp_path, monkeypatch, caplog):
    loss = FedAvg.loss
    monkeypatch.setattr(FedAvg, "loss", lambda self, *given: given[1].y.sum().item() * 0 or loss(self, *given))
    summary = train(tmp_path, FEDAVG, {"train.stack": True}).summary
    notes = [note for note in summary["warnings"] if "one at a time" in note]
    assert [".item()" in note for note in notes] == [True]
    assert caplog.messages == notes
    assert not summary["dropped"]


def test_adams_moments_follow_an_extractor_that_is_stored_channels_last(tmp_path):
    made_up.utkface(tmp_path / "faces", 40)
    data = {"name": "utkface", "path": tmp_path / "faces", "size": 8, "cache": tmp_path / "cache"}
    layer = FEDAVG | {"data": data, "train.rounds": 2, "fabric.precision": "64-true", "wandb.mode": "disabled"}
    plain = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten())
    found = [
        fit(layer, {"out": tmp_path / name}, extractor=extractor, progress=False).history.loss.tolist()
        for name, extractor in {"plain": plain, "last": deepcopy(plain).to(memory_format=torch.channels_last)}.items()
    ]
    assert found[1] == pytest.approx(found[0], abs=1e-7)


def test_a_score_that_is_not_a_number_ends_the_run():
    run = orchestrator(FEDAVG)
    run.server.weights["label_head.output.bias"].fill_(math.nan)
    with pytest.raises(TrainingError, match="not numbers"):
        run.server.validate()


def test_when_every_site_fails_the_last_checkpoint_is_intact(tmp_path, monkeypatch):
    class Break(Callback):
        def on_round_end(self, run, record):
            failing.append(run.round == 2)

    failing = [False]
    with monkeypatch.context() as patch:
        break_loss(patch, "nan", lambda rows: (rows > 0) & failing[-1])
        with pytest.raises(TrainingError, match="Every client failed in round 3"):
            train(tmp_path / "broken", FEDAVG, {"train.checkpoint_seconds": 0}, callbacks=[Break()])
    assert load_checkpoint(tmp_path / "broken").round == 2
    resumed = fit({"resume": tmp_path / "broken"}, data=applicants(), progress=False)
    assert model_bytes(resumed.folder) == model_bytes(train(tmp_path / "whole", FEDAVG).folder)


def test_a_hundred_very_skewed_clients_share_two_hundred_rows(tmp_path):
    partition = {
        "data.site": None,
        "partition": {"by": "cell", "clients": 100, "alpha": 0.01},
        "train.rounds": 1,
    }
    summary = train(tmp_path, partition, data=applicants((200,))).summary
    assert len(summary["sites"]) == 100
    assert not summary["dropped"]


def test_bytes_sent_are_the_weights_and_sums_of_each_site():
    run = orchestrator(FEDAVG)
    run.train()
    weights, losses, counts = (
        sum(weight.nbytes for weight in run.server.weights.values()),
        2 * 4,
        3 * 2 * 2 * 8,
    )
    assert run.history[0]["bytes_sent"] == 5 * (weights + losses + counts)
