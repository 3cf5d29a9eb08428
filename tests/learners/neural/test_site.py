"""The neural learner at real sites, in one process: every message is bytes, and every request is checked."""

import numpy as np
import pytest
import torch
from lightning.fabric import Fabric
from safetensors.numpy import load_file

from afed_lightning import FairFed, InputError, load
from afed_lightning.data.load import load_dataset
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import Transport, combine
from afed_lightning.federation.wire import from_bytes, to_bytes
from afed_lightning.jobs.runner import run_job
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import resolve
from tests.sites.consortium import succeed
from tests.sites.rehearsal import Rehearsal
from tests.training import SMALL, applicants, train

ROWS = applicants((150, 90, 61))


class CheckedTransport(Transport):
    def __init__(self, workers):
        super().__init__()
        self.workers, self.log = workers, []

    def broadcast(self, request, arguments):
        self.exchange(request, arguments, None)

    def exchange(self, request, arguments, sites):
        responses = []
        for site in (Dispatcher(worker) for worker in self.workers if sites is None or worker.name in sites):
            received = from_bytes(to_bytes(arguments))
            admitted = site.admit(request.name, received)
            responses.append(from_bytes(to_bytes(site.handle(request.name, received))))
            admitted.check(responses[-1])
        self.log.append((request, from_bytes(to_bytes(arguments)), responses))
        return combine(request, responses)


def job(folder, *layers):
    config = resolve(SMALL, {"train.stack": False}, *layers)
    learner, dataset, workers = registry.learner_for(config), load_dataset(config, ROWS), []
    for site in dataset.sites:
        held = type(dataset)(**vars(dataset) | {"held": {site: dataset.held[site]}})
        (folder / site).mkdir()
        workers.append(learner.worker(lambda held=held: held, site, Fabric(accelerator="cpu"), folder / site))
    transport = CheckedTransport(workers)
    (folder / "run").mkdir()
    run = run_job(learner, transport, Fabric(accelerator="cpu"), folder / "run", dataset.profile)
    assert {request for request, _, _ in transport.log} <= set(learner.requests())
    return run, transport


@pytest.mark.parametrize("method", ["fedavg", "afed_gan", "scaffold", "qffl"])
def test_a_round_is_one_exchange_and_gives_the_simulations_model(tmp_path, method):
    run, _ = job(tmp_path, {"method.name": method})
    simulated = train(tmp_path / "simulated", {"method.name": method, "train.stack": False}, data=ROWS)
    for name, weight in load_file(simulated.folder / "model.safetensors").items():
        assert np.array_equal(weight, run.algorithm.weights[name])
    assert run.exchanges == 4 + 1
    for metric in ("validation_accuracy", "validation_worst_site_accuracy"):
        expected = simulated.history[metric].tolist()
        assert [record[metric] for record in run.history[1:]] == pytest.approx([*expected[:2], expected[3]])


def test_a_personal_part_is_in_no_message_and_is_the_simulations(tmp_path):
    keys = {"method.name": "scaffold", "model.personal": ["label_head"], "train.patience": 1, "train.lr": 2.0}
    _, transport = job(tmp_path, keys)
    assert not any(b"label_head." in to_bytes([arguments, responses]) for _, arguments, responses in transport.log)
    simulated = load_file(train(tmp_path / "all", keys, {"train.stack": False}, data=ROWS).folder / "model.safetensors")
    for position, worker in enumerate(transport.workers):
        assert len(kept := worker.personal_weights()) == 4
        assert all(np.array_equal(weight, simulated[name][position]) for name, weight in kept.items())
    with pytest.raises(InputError, match="never left their sites"):
        load(tmp_path / "run")


def test_each_site_ends_a_job_with_a_whole_model_whose_head_is_its_own(tmp_path):
    with Rehearsal(tmp_path) as offices:
        keys = "--method.name=qffl", "--model.personal=label_head", "--train.patience=2", "--train.gradient_clip_val=1"
        succeed(offices.fit(*keys), *offices.join_all())
    shared = load_file(tmp_path / "run" / "model.safetensors")
    north, south = (load_file(tmp_path / site / "joint" / "model.safetensors") for site in ("north", "south"))
    assert {name for name in north if np.array_equal(north[name], south[name])} == set(shared) < set(north)
    assert load(tmp_path / "north" / "joint").predict(offices.rows).score.notna().all()
    log = (tmp_path / "north" / "joint" / "answers.jsonl").read_text().splitlines()
    assert ["hand_over" in line for line in log if "label_head." in line] == [True]


def test_a_site_refuses_what_the_job_would_never_send(tmp_path, monkeypatch):
    monkeypatch.setattr(FairFed, "weigh", lambda self, sites: torch.tensor([0.0, 1.0, 1.0]))
    _, transport = job(tmp_path, {"method.name": "fairfed"})
    honest = {request.name: arguments for request, arguments, _ in transport.log}
    assert min(honest["train"]["factors"].values()) == 0.1
    weights, decision = honest["model"]["weights"], honest["count_predictions"]["decision"]
    for name, change in [
        ("train", {"factors": {"office0": 0.0}}),
        ("train", {"round": 4}),
        ("train", {"decay": 1e6}),
        ("model", {"weights": weights | {"label_head.output.bias": np.zeros(2)}}),
        ("model", {"weights": weights | {"label_head.output.bias": np.array([np.nan])}}),
        ("start", {"owners": {"office0": "nobody"}}),
        ("count_predictions", {"decision": decision | {"sites": ["office0"]}}),
        ("count_predictions", {"decision": decision | {"budget": 0.1}}),
    ]:
        with pytest.raises(BadRequest):
            Dispatcher(transport.workers[0]).admit(name, honest[name] | change)


def test_a_model_too_large_for_one_message_is_refused_from_its_config_alone():
    registry.learner_for(resolve(SMALL, {"model.hidden": [4096] * 4})).check_at_real_sites()
    for keys in ({"model.hidden": [4096] * 5}, {"model.hidden": [4096] * 3, "method.budget": 0.1}):
        with pytest.raises(InputError, match="a real site can send"):
            registry.learner_for(resolve(SMALL, keys)).check_at_real_sites()
