"""`data.ordered`."""

import numpy as np
import pytest

from afed_lightning.data.columns.encoding import Numeric
from afed_lightning.errors import InputError
from tests.data.loading import column, load, said
from tests.data.made_up import loans


def with_values(values, order):
    return load(loans(600).assign(level=np.resize(values, 600)), ordered={"Level": order})


@pytest.mark.parametrize(
    "bands",
    [
        ["<20%", "20%-<30%", "30%-<36%", "36", "43", "50%-60%", ">60%"],
        ["under 5", "5 to 9", "10-14", "45-54", "65+"],
        ["less than $9,999", "$10,000 - $24,999", "25-50k", "$100,000 or more"],
        ["(-inf, -10]", "(-10, -2.5]", "(-2.5, 0]", "(0, 7]", "(7, inf]"],
        ["< 6 months", "6-11 months", "1 year", "2 years", "10+ years"],
        ["x<0", "0<=x<200", ">=200"],
        ["0,5-1,5", "1,5-10", "1.000.000+"],
    ],
)
def test_an_empty_list_orders_bands_and_numbers(bands):
    dataset = with_values([*bands[::-1], "exempt"], [])
    level = column(dataset, "level")
    assert (level.categories, level.ordered) == ([*bands, "exempt"], len(bands))
    assert said(dataset, "left unordered: 'exempt'")


def test_a_list_gives_the_order_and_may_hold_values_that_no_row_has():
    level = column(with_values(["Good", "poor", "poor", "refused"], ["poor", "fair", "good"]), "level")
    assert (level.categories, level.ordered) == (["poor", "fair", "good", "refused"], 3)
    assert level.counts[0] > level.counts[2] > level.counts[1] == 0


def test_numbers_follow_a_list_and_otherwise_stay_numbers():
    assert column(with_values([1, 2, 3], ["3", "1", "2"]), "level").categories == ["3", "1", "2"]
    assert isinstance(column(with_values([1, 2, 3], []), "level"), Numeric)


@pytest.mark.parametrize(
    ("order", "message"), [([], "no bands or numbers"), (["low", "LOW"], "twice"), (["a", "b"], "has 'high', 'low'")]
)
def test_an_order_that_does_not_fit_is_refused(order, message):
    with pytest.raises(InputError, match=message):
        with_values(["low", "high"], order)
