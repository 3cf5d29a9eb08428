"""SCAFFOLD and q-FFL against plain loops over one flat vector of weights, written from the papers' equations."""

import math

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from afed_lightning import InputError
from tests.training import orchestrator

STEPS, LR, ROUNDS = 3, 0.3, 4
PLAIN = {"train": {"local_steps": STEPS, "lr": LR, "batch_size": None}, "fabric.precision": "64-true"}


def flat(run):
    return torch.cat([weight.flatten() for weight in run.server.weights.values()])


def client_losses(run):
    """For each client, its number of rows, and its loss as a function of the flat weights."""
    data, shapes = run.profile, [weight.shape for weight in run.server.weights.values()]

    def of(rows):
        x, y = torch.tensor(data.features[rows]).double(), torch.tensor(data.label[rows]).double()

        def loss(w):
            a, b, c, d, e, f = map(torch.reshape, w.split([shape.numel() for shape in shapes]), shapes)
            return binary_cross_entropy_with_logits((((x @ a.T + b).relu() @ c.T + d).relu() @ e.T + f)[:, 0], y)

        return len(rows), loss

    return [of(data.held[site]["train"]) for site in data.sites]


def rate(number):
    return LR * (1 + math.cos(math.pi * number / ROUNDS)) / 2


def sent_by_each(run, values):
    """Beside these values in float64: two mean losses, and the validation counts."""
    return 8 * (values + 2), 3 * 2 * 2 * 8


@pytest.mark.parametrize("stack", [False, True])
def test_scaffold_equals_a_plain_loop_when_some_clients_sit_out(stack):
    run, sampled = orchestrator(PLAIN, {"method.name": "scaffold", "train.stack": stack}), [[0, 1, 2], [1, 3, 4]] * 2
    run.method.select_clients = lambda server, rng: sampled[server.round]
    clients, w0 = client_losses(run), flat(run)
    c, controls = 0 * w0, [0 * w0 for _ in clients]
    for number, chosen in enumerate(sampled):
        eta, change, control_change = rate(number), 0, 0
        for k in chosen:
            (rows, loss), w = clients[k], w0
            for _ in range(STEPS):
                w = w - eta * (torch.func.grad(loss)(w) - controls[k] + c)
            new = controls[k] - c + (w0 - w) / (STEPS * eta)
            change, control_change, controls[k] = change + rows * (w - w0), control_change + new - controls[k], new
        w0, c = w0 + change / sum(clients[k][0] for k in chosen), c + control_change / len(clients)
    run.train()
    assert not run.server.warnings
    assert_close(flat(run), w0, atol=1e-9, rtol=0)
    trained, validated = sent_by_each(run, 2 * len(w0))
    assert {record["bytes_sent"] for record in run.history} == {3 * trained + 5 * validated}


@pytest.mark.parametrize(("q", "stack"), [(0, True), (0.5, False), (5, True)])
def test_qffl_equals_a_plain_loop(q, stack):
    run = orchestrator(PLAIN, {"method.name": "qffl", "method.q": q, "train.stack": stack})
    clients, w0 = client_losses(run), flat(run)
    for number in range(ROUNDS):
        lipschitz, deltas, hs = 1 / rate(number), 0, 0
        for _, loss in clients:
            w, f = w0, loss(w0)
            for _ in range(STEPS):
                w = w - torch.func.grad(loss)(w) / lipschitz
            delta = lipschitz * (w0 - w)
            deltas, hs = deltas + f**q * delta, hs + q * f ** (q - 1) * delta.square().sum() + lipschitz * f**q
        w0 = w0 - deltas / hs
    run.train()
    assert not run.server.warnings
    assert_close(flat(run), w0, atol=1e-8, rtol=0)
    assert {record["bytes_sent"] for record in run.history} == {5 * sum(sent_by_each(run, len(w0) + 1))}


@pytest.mark.parametrize("method", ["scaffold", "qffl"])
def test_an_optimizer_for_which_the_equations_do_not_hold_is_refused(method):
    with pytest.raises(InputError, match=r"train\.optimizer to sgd"):
        orchestrator({"method.name": method, "train.optimizer": "adam"})
