"""Whole jobs in which every message is bytes, each site reads its own file, and the server is given no data."""

import numpy as np
import pytest
from lightning.fabric import Fabric

from afed_lightning import InputError, Method, load, register
from afed_lightning.data.preprocessor import Preprocessor
from afed_lightning.data.profiling import infer_schema
from afed_lightning.data.requests import AT_REAL_SITES
from afed_lightning.federation.requests import Dispatcher
from afed_lightning.federation.transport import Transport, combine
from afed_lightning.federation.wire import from_bytes, to_bytes
from afed_lightning.jobs.runner import run_job
from afed_lightning.learners.neural.requests import START
from afed_lightning.methods import registry
from afed_lightning.runs.folder import RunFolder
from afed_lightning.runs.resolve import resolve
from tests.training import FEDERATED, SMALL, applicants

SIZES = (120, 300, 1200)
SEEN_BY_SITE = {"fairfed": {"counts"}, "afed_g": {"weights"}}


class BytesLink(Transport):
    def __init__(self, sites):
        super().__init__()
        self.sites, self.log = sites, []

    def broadcast(self, broadcast, arguments):
        self.exchange(broadcast, arguments, None)

    def exchange(self, request, arguments, sites):
        message = to_bytes([request.name, arguments])
        responses = [from_bytes(to_bytes(site.handle(*from_bytes(message)))) for site in self.sites]
        self.log.append((request, responses))
        return combine(request, responses)


def site_with(folder, config, name, rows):
    (folder / name).mkdir()
    rows.drop(columns="office").to_csv(folder / name / "rows.csv", index=False)
    own = resolve(config, {"data.path": folder / name / "rows.csv"})
    files = Preprocessor(own, name=name, real=True)
    fabric = Fabric(accelerator="cpu", devices=1)
    return Dispatcher(files, registry.learner_for(own).worker(lambda: files.dataset, name, fabric, folder / name))


def whole_job(folder, layer):
    config = resolve(SMALL, {"data.site": None, "train.stack": False}, layer)
    transport = BytesLink([site_with(folder, config, name, rows) for name, rows in applicants(SIZES).groupby("office")])
    found, fabric = infer_schema(transport, config), Fabric(accelerator="cpu", devices=1)
    (folder / "run").mkdir()
    run_job(registry.learner_for(config), transport, fabric, folder / "run", found)
    return config, transport


def size(value):
    if isinstance(value, dict | list):
        return sum(map(size, value.values() if isinstance(value, dict) else value))
    return np.size(value)


@pytest.mark.parametrize("method", FEDERATED)
def test_a_whole_job_needs_only_declared_fields_whose_size_ignores_the_rows(tmp_path, method):
    config, transport = whole_job(tmp_path, {"method.name": method})
    assert RunFolder(tmp_path / "run").summary()["test"]["rows"] > 100
    assert load(tmp_path / "run").classes == ["no", "yes"]

    assert {request for request, _ in transport.log} <= {*AT_REAL_SITES, *registry.learner_for(config).requests()}
    for request, responses in transport.log:
        assert all(response.keys() <= request.fields.keys() for response in responses)
        assert len({size(response) for response in responses}) == 1, request.name

    training = transport.log[[request for request, _ in transport.log].index(START) :]
    needed = {name for request, responses in training for name in responses[0] if request.fields[name].seen == "site"}
    assert needed == SEEN_BY_SITE.get(method, set())


def test_a_limit_at_each_site_is_solved_over_bytes_and_takes_no_latecomer(tmp_path):
    _, transport = whole_job(tmp_path, {"method.site_budget": 0.3})
    assert "site" in {limit["kind"] for limit in RunFolder(tmp_path / "run").summary()["limits"]}
    start = {"sites": ["office1", "office2"], "counts": np.ones((1, 3, 2)), "stack": False, "threads": 1}
    with pytest.raises(InputError, match="none can join later"):
        transport.sites[0].handle(START.name, start)


def test_no_function_travels_to_real_sites(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @register("curious")
    class Curious(Method):
        def brief(self, server):
            return server.measure(lambda nets, rows: {"z": rows.z})

    with pytest.raises(InputError, match="no code travels"):
        whole_job(tmp_path, {"method.name": "curious"})
