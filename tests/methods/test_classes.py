"""Training on more than two classes, and on rows that have no group."""

import pytest
import torch
from torch.testing import assert_close

from afed_lightning import InputError
from afed_lightning.learners.neural.networks import LabelHead
from afed_lightning.methods import registry
from afed_lightning.methods.penalties import Cells, oriented_penalty, soft_gap
from tests.methods.test_contract import assert_stacking_changes_nothing
from tests.training import METHODS, applicants, batch_of, graded, orchestrator, train

FOR_TWO = ["fairfed", "fedfb", "fedgft"]
FORMS = [(name, gap) for name in METHODS if name not in FOR_TWO for gap in registry.settings_of(name).closes or ["dp"]]
LONGER = {"train.rounds": 60, "train.batch_size": 256, "data.test": 0.1}


@pytest.mark.parametrize(("method", "fairness"), FORMS)
def test_three_classes_train_the_same_stacked_and_one_at_a_time(method, fairness):
    layer = {"method.name": method, "method.fairness": fairness, "train.rounds": 2, "train.class_weight": "balanced"}
    assert_stacking_changes_nothing(layer, graded((90, 60, 40), groups=tuple("abc")))


def test_momentum_and_a_projection_head_train_the_same_stacked():
    layer = {"method.name": "moon", "train.optimizer": "momentum", "model.projection": 5, "train.local_epochs": 1}
    assert_stacking_changes_nothing(layer, graded())


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        *(({"method.name": method}, f"{method} takes two classes, and the label has 3") for method in FOR_TWO),
        ({"decision.threshold": 0.3}, "decision.threshold needs a positive class"),
        ({"decision.share": 0.3}, "decision.share needs a positive class"),
        ({"train.class_weight": 2}, "train.class_weight needs a positive class"),
        ({"train.augment": True}, "train.augment changes images"),
    ],
)
def test_what_has_no_meaning_for_three_classes_of_a_table_is_refused(tmp_path, layer, cause):
    with pytest.raises(InputError, match=cause):
        train(tmp_path / "run", layer, data=graded())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("method", METHODS)
def test_only_a_method_that_closes_a_gap_needs_a_sensitive_column(tmp_path, method):
    layer = {"method.name": method, "data.sensitive": [], "train.rounds": 1}
    if registry.settings_of(method).closes:
        with pytest.raises(InputError, match=rf"{method} closes a gap between groups, so set data\.sensitive"):
            train(tmp_path, layer)
    else:
        test = train(tmp_path, layer).summary["test"]
        assert (test["dp_gap"], test["by_group"]) == (None, [])
        assert test["accuracy"] > 0


def test_sites_alone_need_a_sensitive_column_for_a_limit(tmp_path):
    with pytest.raises(InputError, match="local closes a gap"):
        train(tmp_path, {"method.name": "local", "method.budget": 0.1, "data.sensitive": []}, data=applicants())


def test_the_balanced_loss_of_three_classes_is_torchs_weighted_cross_entropy():
    method = orchestrator({"method.name": "fedavg", "train.class_weight": "balanced"}, data=graded()).method
    rows = method.counts.sum((0, 1))
    logit, y = torch.linspace(-2, 2, 12, dtype=torch.float64).sin().view(4, 3), torch.tensor([0, 2, 1, 2])
    expected = torch.nn.functional.cross_entropy(logit, y, rows.sum() / (3 * rows), reduction="sum") / 4
    assert_close(method.label_loss(logit, batch_of(y, [0] * 4)), expected)


@pytest.mark.parametrize("projection", [None, 5])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_slope_is_the_derivative_of_the_probabilities(classes, projection):
    torch.manual_seed(0)
    head, (z, direction) = LabelHead(4, 6, classes, projection).double(), torch.randn(2, 7, 4).double()

    def probability(z):
        return (2 * head(z)).sigmoid() if classes == 2 else (2 * head(z)).softmax(-1)

    expected = (probability(z + 1e-6 * direction) - probability(z - 1e-6 * direction)) / 2e-6
    assert_close(head.slope(head.hidden(z), direction @ head.hidden.weight.T, 2.0), expected)


def test_the_penalties_take_the_widest_gap_over_classes():
    scores = torch.tensor([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6], [0.3, 0.1, 0.6]], dtype=torch.float64)
    batch = batch_of([0, 1, 0, 1], [0, 0, 1, 1], shift=torch.ones(4, dtype=torch.long))
    # The groups' means are (0.4, 0.4, 0.2) and (0.3, 0.1, 0.6).
    assert soft_gap(scores, batch, Cells(2, "dp", 3)).item() == pytest.approx(0.4)
    assert oriented_penalty(scores, batch.mask, batch, Cells(2, "dp", 3)).item() == pytest.approx(0.2)
    assert soft_gap(scores, batch, Cells(2, "eo", 3)).item() == pytest.approx((0.6 - 0.3) + (0.5 - 0.1))


@pytest.fixture(scope="module")
def rows():
    return graded((1500, 1000))


@pytest.mark.parametrize(
    ("layer", "figure"),
    [
        ({"method.budget": 0.03}, "dp_gap"),
        ({"method.budget": 0.05, "method.fairness": "eo"}, "eo_gap"),
        ({"method.budget": 0.05, "method.fairness": "eodds"}, "eodds_gap"),
        ({"method.ratio": 0.9}, "dp_ratio"),
        ({"method.site_budget": 0.04}, "dp_gap"),
        ({"method.name": "local", "method.budget": 0.04}, "dp_gap"),
    ],
)
def test_a_rule_meets_its_limit_for_every_class_on_the_rows_that_fixed_it(tmp_path, rows, layer, figure):
    fixed = {"method.folds": 1, "method.solve_on": "validation", "data.validation": 0.5, "method.slack": 0}
    summary = train(tmp_path, LONGER, fixed, layer, data=rows).summary
    [limit], validation = summary["limits"], summary["validation"]
    for own in validation["by_site"] if limit["kind"] == "site" else validation["by_class"]:
        assert own[figure] >= limit["limit"] if figure == "dp_ratio" else own[figure] <= limit["limit"]
    assert validation["accuracy"] > 0.6
    assert summary["rule"]["unconstrained"]["dp_gap"] > 0.1


def test_afed_steers_the_gap_of_three_classes_down(tmp_path, rows):
    layer = LONGER | {"method.name": "afed_g", "data.validation": 0.4}
    free, steered = (
        train(tmp_path / str(budget), layer, {"method.budget": budget}, data=rows).summary["validation"]
        for budget in (1, 0.02)
    )
    assert steered["dp_gap"] < free["dp_gap"] / 2
    assert not steered["collapsed"]
