"""Programs written against a release keep working. Never edit the copy of its manual."""

import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from afed_lightning import GroupCounts, Method, register
from afed_lightning.methods import registry
from tests.training import orchestrator

MANUALS = sorted(Path(__file__).with_name("fixtures").glob("python-api-*.md"))


@pytest.fixture(autouse=True)
def no_method_stays_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.mark.parametrize("manual", MANUALS, ids=lambda path: path.stem)
def test_a_released_api_page_runs_unchanged(manual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual.read_text(encoding="utf-8"), re.DOTALL)), scope)
    assert scope["result"].summary["method"] in ("worst_group", "adversarial")


@pytest.mark.parametrize("stack", [False, True])
def test_a_method_reads_each_sites_weights_and_may_replace_their_average(stack):
    @register("median")
    class Median(Method):
        def update(self, server, results):
            shares = (self.sizes[results.sites] / self.sizes[results.sites].sum()).float()
            for name, weight in server.nets.state_dict().items():
                assert_close(torch.tensordot(shares, results.weights[name], 1), weight)
                weight.copy_(results.weights[name].median(0).values)
            self.median = {name: weight.clone() for name, weight in server.nets.state_dict().items()}
            return {"seen": len(results.weights["label_head.output.bias"])}

    run = orchestrator({"method.name": "median", "train.stack": stack, "train.participation": 0.6})
    run.train()
    assert [record["seen"] for record in run.history] == [3] * 4
    assert_close(run.site.client.weights, run.method.median)


def test_a_method_measures_with_a_lambda_in_all_and_by_site():
    run = orchestrator({"method.name": "fedavg"})
    by_site, summed = (
        run.server.measure(
            lambda nets, rows: {"rows": torch.ones_like(rows.y), "half": 0.5 + 0 * rows.z}, "test", apart
        )
        for apart in (True, False)
    )
    assert by_site["rows"].tolist() == run.profile.counts[:, 2].tolist()
    assert summed["half"].shape == (3, 2, 12)
    assert summed["half"][..., 0].tolist() == (run.profile.totals[2] / 2).tolist()


def test_a_loss_reads_what_the_servers_half_set_on_the_method():
    @register("scaled")
    class Scaled(Method):
        def brief(self, server):
            self.scale = server.round + 1.0
            return {}

        def loss(self, nets, batch, briefing, state):
            terms = super().loss(nets, batch, briefing, state)
            return terms | {"scale": 0 * terms["loss"] + self.scale}

    run = orchestrator({"method.name": "scaled"})
    run.train()
    assert [record["scale"] for record in run.history] == pytest.approx([1, 2, 3, 4])


@pytest.mark.filterwarnings("error")
def test_group_counts_takes_in_counts_that_are_already_summed():
    metric, right = GroupCounts(2), torch.eye(2, dtype=torch.long).expand(3, 2, 2)
    metric.add(right)
    assert metric.compute()["accuracy"] == 1
    metric.add(1 - right)
    assert (metric.compute()["rows"], metric.compute()["accuracy"]) == (12, 0.5)
