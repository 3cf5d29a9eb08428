"""Each update rule against values worked by hand."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from afed_lightning.learners.neural.networks import AttributeHead, Generator
from afed_lightning.methods import afed_g, fairfed, fedfb, fedgft, moon
from tests.training import batch_of, orchestrator


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def first_batch(run, rows=12):
    x = run.site.trainers[0].rows.x(slice(rows))
    noise = run.method.noise(run.server.rng(), (1, rows))
    draws = {name: run.site.client.as_tensor(values[0]) for name, values in noise.items()}
    return batch_of([0, 1, 1] * (rows // 3), [0, 1] * (rows // 2), x, **draws)


def test_sparsity_adds_a_lasso_on_the_first_layer_over_the_root_of_the_rows():
    run = orchestrator({"method.name": "fedavg", "train.sparsity": 0.5, "data.validation": 0, "data.test": 0})
    nets, batch = run.server.nets, first_batch(run)
    terms = run.method.phases()[0].objectives[0].loss(nets, batch, {}, {})
    lasso = 0.5 / math.sqrt(150 + 90 + 61 + 40 + 23) * nets.extractor[0].weight.abs().sum()
    assert_close(terms["loss"], terms["label_loss"] + lasso)


def test_fairfed_measures_by_gap_and_by_accuracy_where_a_site_has_none():
    nobody = [[0, 0], [0, 0]]
    counts = doubles(
        [
            [[[4, 1], [1, 4]], [[5, 0], [3, 2]], nobody],  # selects 0.5 and 0.2
            [[[1, 4], [0, 5]], nobody, nobody],  # one group, with accuracy 0.6
        ]
    )
    # Together: 0.7 and 0.2, with accuracy 0.7. Among positives: 0.9 and 0.4, against the first site's 0.8 and 0.4.
    assert_close(fairfed.distances(counts, doubles([1, 1])), doubles([0.2, 0.1]))
    assert_close(fairfed.distances(counts, doubles([0, 1])), doubles([0.1, 0.1]))


def test_fairfed_moves_weight_to_the_closer_sites_and_stops_at_zero():
    assert_close(fairfed.next_weights(doubles([0.5, 0.4, 0.1]), doubles([0, 0.1, 0.5]), 1), doubles([0.7, 0.5, 0]))


def test_fairfed_stays_finite_when_it_samples_only_sites_of_weight_zero():
    run = orchestrator({"method.name": "fairfed", "method.beta": 0})
    run.method.state["weights"] = doubles([1, 0, 0, 0, 0])
    run.server.select = lambda rng: [2, 3]
    run.train()
    assert [record["clients"] for record in run.history] == [2] * 4
    assert all(weight.isfinite().all() for weight in run.server.weights.values())


def test_reweighting_makes_group_and_label_independent():
    found = fairfed.reweighting(doubles([[30, 10], [20, 40], [7, 7]]))
    assert_close(found, doubles([[2 / 3, 2], [1.5, 0.75], [1, 1]]))


def test_fedfbs_disparity_under_zero_one_loss_is_the_difference_in_selection_rates():
    counts, errors = doubles([[6, 4], [10, 10], [3, 2]]), doubles([[1, 2], [4, 1], [0, 2]])
    assert_close(fedfb.disparities(errors, counts), doubles([0, 13 / 20 - 3 / 10, 0 - 3 / 10]))


def test_fedfb_steps_its_weights_within_their_bounds():
    shares = doubles([0.5, 0.4, 0.1])
    assert_close(fedfb.next_weights(shares, doubles([0, 0.4, -0.3]), shares, 0.5), doubles([0.45, 0.6, 0]))
    assert_close(fedfb.next_weights(shares, doubles([0, 2, 0]), shares, 0.5), doubles([0, 0.8, 0.1]))


def test_fedfb_starts_as_fedavg():
    run = orchestrator({"method.name": "fedfb"})
    assert_close(run.method.brief(run.server)["weights"], torch.ones(3, 2).double())


def test_fedgfts_coefficients():
    counts, scores = doubles([[30, 10], [20, 40], [0, 0]]), doubles([[4, 6], [9, 36], [0, 0]])
    # dp: F = 10/40 − 45/60 = −0.5, times n/nₐ. eo: F = 0.6 − 0.9.
    assert_close(fedgft.coefficients(scores, counts, doubles([[1, 1]])), doubles([[-1.25] * 2, [5 / 6] * 2, [0, 0]]))
    assert_close(fedgft.coefficients(scores, counts, doubles([[0, 1]])), doubles([[0, -3], [0, 0.75], [0, 0]]))


def test_fedgfts_shares_add_up_to_the_squared_global_gap():
    run = orchestrator({"method.name": "fedgft", "fabric.precision": "64-true"})
    rows, nets, briefing = run.site.trainers[0].rows, run.server.nets, run.method.brief(run.server)
    total = 0
    for span in rows.spans.values():
        batch = batch_of(rows.y[span], rows.a[span], rows.x(span))
        total += run.method.loss(nets, batch, briefing, {})["penalty"].item() * len(batch.y) / len(rows)
    score = nets.label_head(nets.extractor(rows.x(slice(None)))).sigmoid()
    assert total == pytest.approx((score[rows.a == 0].mean() - score[rows.a == 1].mean()).item() ** 2, rel=1e-5)


def test_fedprox_adds_half_mu_times_the_squared_distance():
    run = orchestrator({"method.name": "fedprox", "method.mu": 0.2, "fabric.precision": "64-true"})
    briefing = {name: weight + 0.5 for name, weight in run.method.brief(run.server).items()}
    terms = run.method.loss(run.server.nets, first_batch(run), briefing, {})
    size = sum(weight.numel() for weight in briefing.values())
    assert (terms["loss"] - terms["label_loss"]).item() == pytest.approx(0.1 * 0.25 * size)


def test_moons_contrastive_loss():
    found = moon.contrastive_loss(doubles([[2, 0]]), doubles([[1, 0]]), doubles([[0, 3]]), 0.5)
    assert found.item() == pytest.approx(-math.log(math.e**2 / (math.e**2 + 1)))


def test_moons_previous_model_stays_the_clients_own_through_evaluation():
    run = orchestrator({"method.name": "moon", "train.lr": 0.05, "train.local_steps": 1, "train.rounds": 2})
    run.train()
    first, second = (record["penalty"] for record in run.history)
    assert first == pytest.approx(math.log(2))
    assert second < math.log(2) - 1e-3


def test_eq_13_scores_every_clients_head_against_the_group_asked_for():
    head = AttributeHead(3, 4, groups=2)
    heads = {name: torch.zeros(2, *weight.shape) for name, weight in head.state_dict().items()}
    heads["output.bias"][1] = torch.tensor([0, math.log(3)])
    expected = -(math.log(0.5) * 2 + math.log(0.25) + math.log(0.75)) / 4
    assert afed_g.head_loss(head, heads, torch.randn(1, 2, 5, 3)).item() == pytest.approx(expected)


def test_the_moment_loss_leaves_out_a_cell_that_was_withheld():
    moments = doubles([[[2], [4], [10]], [[0], [0], [0]]])  # z = 1 and 3: mean 2, variance 1
    fakes = doubles([[[1], [4], [7]], [[9], [9], [9]]])  # mean 4, standard deviation 3
    assert afed_g.moment_loss(fakes, moments).item() == pytest.approx(2**2 + 2**2)


def test_afed_g_withholds_the_moments_of_a_few_rows_and_sends_none_at_weight_zero():
    batch = batch_of([0] * 9, [0] * 5 + [1] * 4)
    arguments = (torch.ones(9, 12).double(), torch.zeros(9).double(), batch, {})
    moments = orchestrator({"method.name": "afed_g"}).method.report(*arguments)["moments"]
    assert (moments[0].all(), moments[1].any()) == (True, False)
    assert "moments" not in orchestrator({"method.name": "afed_g", "method.moment_weight": 0}).method.report(*arguments)


@pytest.mark.parametrize(
    ("form", "d_loss", "g_loss"),
    [
        ("cross_entropy", -math.log(0.75) - math.log(0.25), -math.log(0.75)),
        ("printed", math.log(0.25) + math.log(0.75), math.log(0.25)),
    ],
)
def test_the_gans_losses_when_d_says_three_in_four(form, d_loss, g_loss):
    run = orchestrator({"method.gan_loss": form, "method.score_weight": 0, "fabric.precision": "64-true"})
    nets, batch = run.server.nets, first_batch(run)
    nets.discriminator.output.weight.data.zero_()
    nets.discriminator.output.bias.data.fill_(math.log(3))
    terms = run.method.discriminator_loss(nets, batch, {}, {})
    assert terms["loss"].item() == pytest.approx(d_loss)
    assert run.method.generator_loss(nets, batch._replace(noise=terms), {}, {})["loss"].item() == pytest.approx(g_loss)


def test_the_score_error_compares_each_groups_means():
    method = orchestrator({"method.lam": 1}).method
    nets = SimpleNamespace(label_head=torch.logit)
    batch = batch_of([0] * 4, [0, 0, 0, 1], doubles([0.1, 0.2, 0.6, 0.9]))
    found = method.score_error(nets, batch.x, doubles([0.5, 0.4, 0.3, 0.7]), batch, {})
    assert found.item() == pytest.approx(0.75 * 0.1**2 + 0.25 * 0.2**2)


def test_a_dead_output_of_the_generator_is_zero_but_can_come_back():
    generator = Generator(2, 4, 3, cells=2, scale=1, relu=True)
    generator.output.bias.data.fill_(-3)
    z = generator(torch.zeros(5, 2), torch.zeros(5).long())
    z.sum().backward()
    assert not z.any()
    assert generator.output.bias.grad.all()


@pytest.mark.parametrize("shapes_extractor", [True, False])
def test_the_attribute_head_can_be_cut_off_from_the_extractor(shapes_extractor):
    run = orchestrator({"method.attribute_head": shapes_extractor, "method.lam": 1, "fabric.precision": "64-true"})
    nets = run.server.nets
    run.method.loss(nets, first_batch(run), {}, {})["attribute_loss"].backward()
    assert nets.attribute_head.hidden.weight.grad.any()
    assert (nets.extractor[0].weight.grad is not None) == shapes_extractor


def test_adam_on_the_server_equals_torchs_adamw_on_the_mean_change():
    server = {"optimizer": "adam", "lr": 0.1, "weight_decay": 0.3}
    run = orchestrator({"method.name": "fedavg", "server": server, "train.schedule": "constant"})
    expected = {name: weight.clone() for name, weight in run.server.weights.items()}
    optimizer = torch.optim.AdamW(expected.values(), lr=0.1, weight_decay=0.3)
    for _ in range(3):
        changes = {name: torch.randn_like(weight) for name, weight in expected.items()}
        for name, weight in expected.items():
            weight.grad = -changes[name]
        optimizer.step()
        run.server.optimizer.step(changes, decay=1)
    assert_close(run.server.weights, expected)


def test_a_balanced_class_weight_is_negatives_over_positives():
    method = orchestrator({"method.name": "fedavg", "train.class_weight": "balanced"}).method
    negatives, positives = method.counts.sum((0, 1))
    found = method.label_loss(torch.zeros(2).double(), batch_of([0, 1], [0, 0]))
    assert found.item() == pytest.approx(math.log(2) * (1 + negatives / positives) / 2)
