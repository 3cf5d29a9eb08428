import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from afed_lightning import InputError
from afed_lightning.data.columns.schema import Schema
from afed_lightning.learners.neural.classifier import Classifier
from afed_lightning.learners.neural.folds import each_member, ensemble
from afed_lightning.learners.neural.networks import LabelHead, Networks

STORED = Path(__file__).parents[2] / "fixtures" / "format-1"


def stored(run):
    record = json.loads((STORED / run / "model.json").read_text())
    return record, load_file(STORED / run / "model.safetensors"), Schema.from_json(record["schema"])


def test_a_format_1_budget_becomes_a_limit_that_follows_the_point_in_force():
    classifier = Classifier.from_record(*stored("budget"), fairness="eo")
    assert classifier.decision.limits == [
        {"kind": "gap", "figure": "eo_gap", "limit": 0.1, "attribute": None, "exempt": []}
    ]
    assert classifier.decision.within(0.03).limits[0]["limit"] == 0.03


def test_with_no_limit_in_force_the_margin_is_the_logit():
    record, weights, schema = stored("budget")
    record["decision"]["front"] = [{"budget": 0.1, "gains": [[-1, 1], [-1, 1]]}]
    logit, margin = Classifier.from_record(record, weights, schema)(torch.rand(9, *schema.shape))
    torch.testing.assert_close(margin, logit)


def test_weights_that_are_not_numbers_are_refused_by_name():
    record, weights, schema = stored("run")
    weights["label_head.output.bias"] = torch.tensor([torch.nan])
    with pytest.raises(InputError, match=r"damaged: label_head\.output\.bias"):
        Classifier.from_record(record, weights, schema)


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("model", {"hidden": [4096] * 200}),
        ("model", {"hidden": [4096] * 3}),
        ("decision", {"folds": 10**9}),
        ("decision", {"front": []}),
        ("decision", {"front": [{"budget": 0, "gains": [[1, float("nan")], [1, 1]]}]}),
    ],
)
def test_a_record_that_the_weights_do_not_bear_out_is_refused(section, change):
    record, weights, schema = stored("budget")
    record[section] |= change
    with pytest.raises(InputError, match="do not describe one model"):
        Classifier.from_record(record, weights, schema)


def test_an_ensemble_gives_the_mean_of_its_members_logits():
    members = [Networks(extractor=torch.nn.Linear(3, 4), label_head=LabelHead(4, 5)) for _ in range(3)]
    nets, x = ensemble(members), torch.rand(7, 3)
    apart = torch.stack([member.label_head(member.extractor(x)) for member in members])
    torch.testing.assert_close(each_member(nets.label_head, nets.extractor(x)), apart)
    torch.testing.assert_close(nets.label_head(nets.extractor(x)), apart.mean(0))
