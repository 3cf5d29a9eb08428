import pytest
import torch

from afed_lightning.learners.neural.networks import LabelHead
from afed_lightning.methods.penalties import (
    Cells,
    _by_product,
    attribute_loss,
    fair_mixup,
    mixup_slopes,
    oriented_penalty,
    soft_gap,
    totals,
)
from tests.training import batch_of

DP = Cells(2, "dp")


@pytest.fixture
def head():
    torch.manual_seed(0)
    head = LabelHead(5, 16).double()
    head.output.weight.data *= 5
    return head


def slopes_between(head, z, partner, t):
    return mixup_slopes(head, head.hidden(z), head.hidden(partner), t)


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


def test_slopes_equal_finite_differences(head):
    z, partner, t = torch.randn(20, 5).double(), torch.randn(20, 5).double(), torch.rand(20).double()

    def f(t):
        return head(t[:, None] * z + (1 - t[:, None]) * partner).sigmoid()

    torch.testing.assert_close(slopes_between(head, z, partner, t), (f(t + 1e-6) - f(t - 1e-6)) / 2e-6)


def test_the_penaltys_gradient_equals_finite_differences(head):
    batch = batch_of([0] * 6, [0, 1, 0, 1, 1, 0], t=torch.rand(6).double(), shift=torch.ones(6).long())
    fake = torch.randn(6, 5).double()

    def penalty(z, *weights):
        return oriented_penalty(slopes_between(head, z, fake, batch.noise["t"]), batch.mask, batch, DP)

    assert torch.autograd.gradcheck(penalty, (torch.randn(6, 5).double().requires_grad_(), *head.parameters()))


def test_over_uniform_t_the_penalty_is_theorem_3s_gap_in_mean_score(head):
    first, second, steps = torch.randn(8, 5).double() + 2, torch.randn(8, 5).double() - 2, 4000
    z, partner = torch.cat([first, second]).repeat(steps, 1), torch.cat([second, first]).repeat(steps, 1)
    a = torch.arange(2).repeat_interleave(8).repeat(steps)
    t = ((torch.arange(steps).double() + 0.5) / steps).repeat_interleave(16)
    slopes, batch = slopes_between(head, z, partner, t), batch_of(a * 0, a, shift=a * 0 + 1)

    gap = (head(first).sigmoid().mean() - head(second).sigmoid().mean()).abs().item()
    assert gap > 0.05
    assert oriented_penalty(slopes, batch.mask, batch, DP).item() == pytest.approx(gap, abs=1e-4)
    # Eq. 21 as printed: the two groups cancel.
    assert slopes.mean().item() == pytest.approx(0, abs=1e-6)


def test_each_pair_of_groups_and_each_label_has_its_own_mean():
    batch = batch_of([1, 1, 1, 0, 1], [0, 1, 0, 1, 3], shift=torch.tensor([1, 2, 2, 1, 1]))
    slopes = doubles(0.4, -0.2, -0.1, 0.6, 9.0)
    for fairness, expected in [("eo", (0.3 + 0.1) / 2), ("eodds", (0.3 + 0.1 + 0.6) / 2)]:
        cells = Cells(3, fairness)
        assert oriented_penalty(slopes, cells.counted(batch), batch, cells).item() == pytest.approx(expected)


def test_fair_mixup_pairs_a_row_with_a_real_row_of_the_other_group(head):
    z, t = torch.randn(5, 5).double(), torch.rand(5).double()
    noise = {"t": t, "shift": torch.ones(5).long(), "pick": doubles(0.1, 0.5, 0.9, 0.5, 0.5)}
    batch = batch_of([0] * 5, [0, 1, 0, 1, 1], mask=[1, 1, 1, 1, 0], **noise)
    slopes = slopes_between(head, z[:4], z[[1, 2, 3, 2]], t[:4])
    torch.testing.assert_close(
        fair_mixup(head, head.hidden(z), batch, DP), (slopes * doubles(1, -1, 1, -1)).mean().abs()
    )
    assert fair_mixup(head, head.hidden(z), batch_of([0] * 5, [1] * 5, **noise), DP) == 0


@pytest.mark.parametrize(("fairness", "expected"), [("dp", 0.6 - 0.3), ("eo", 0.9 - 0.4), ("eodds", 0.5 + 0.1)])
def test_the_soft_gap(fairness, expected):
    batch = batch_of([1, 0, 1, 0, 1, 1], [0, 0, 1, 1, 3, 2], mask=[1, 1, 1, 1, 1, 0])
    assert soft_gap(doubles(0.9, 0.3, 0.4, 0.2, 0, 0), batch, Cells(3, fairness)).item() == pytest.approx(expected)


def test_the_soft_gap_is_zero_with_one_group():
    assert soft_gap(doubles(0.9, 0.1), batch_of([1, 0], [1, 1]), DP) == 0


def test_the_attribute_loss_passes_over_rows_with_no_group():
    logits = torch.randn(4, 3).double()
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor([2, 0, 3, 1]), ignore_index=3, reduction="sum")
    torch.testing.assert_close(attribute_loss(logits, batch_of([0] * 4, [2, 0, 3, 1])), expected / 4)


def test_the_repeatable_sum_for_gpus_equals_the_cpus_also_under_vmap():
    torch.manual_seed(0)
    values, index = torch.randn(2, 50, 3, 4), torch.randint(5, (2, 50))
    expected = torch.stack([totals(*own, 6) for own in zip(values, index, strict=True)])
    torch.testing.assert_close(torch.vmap(_by_product, (0, 0, None))(values, index, 6), expected)


def test_whole_weights_give_the_penalties_of_repeated_rows():
    values, times = torch.linspace(-1, 2, 6).double().square(), torch.tensor([1, 3, 2, 1, 4, 1])
    y, a, shift = torch.tensor([[0, 1, 1, 0, 1, 1], [0, 0, 1, 1, 2, 2], [1, 2, 1, 1, 2, 1]])
    cells, rows = Cells(3, "eodds"), torch.arange(6).repeat_interleave(times)
    weighted = batch_of(y, a, mask=(times / 16).tolist(), shift=shift)
    repeated = batch_of(y[rows], a[rows], shift=shift[rows])
    assert soft_gap(values, weighted, cells) == pytest.approx(soft_gap(values[rows], repeated, cells))
    assert oriented_penalty(values, cells.counted(weighted), weighted, cells) == pytest.approx(
        oriented_penalty(values[rows], cells.counted(repeated), repeated, cells)
    )
