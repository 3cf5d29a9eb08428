import math
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from afed_lightning.metrics.fronts import best_within, hypervolume, non_dominated

# A coarse lattice makes ties common, and lets an area be counted square by square.
STEPS = 8
coordinate = st.integers(0, STEPS).map(lambda step: step / STEPS)
pair = st.tuples(coordinate, coordinate)
pairs = st.lists(pair, max_size=12)


def dominates(one, other):
    return one != other and one[0] <= other[0] and one[1] >= other[1]


@given(pairs)
def test_the_front_is_the_points_that_nothing_dominates(points):
    expected = sorted({point for point in points if not any(dominates(other, point) for other in points)})
    assert non_dominated(points) == [points.index(point) for point in expected]


@given(pairs, coordinate)
def test_the_best_within_a_gap_is_found_by_trying_all(points, gap):
    allowed = [point for point in points if point[0] <= gap]
    expected = max(allowed, key=lambda point: (point[1], -point[0]), default=None)
    assert best_within(points, gap) == (None if expected is None else points.index(expected))


@given(pairs, pair)
def test_the_hypervolume_counts_the_dominated_squares(points, reference):
    centres = product([(step + 0.5) / STEPS for step in range(STEPS)], repeat=2)
    squares = sum(
        dominates(centre, reference) and any(dominates(point, centre) for point in points) for centre in centres
    )
    assert hypervolume(points, reference) == pytest.approx(squares / STEPS**2)


@given(pairs, pair, pair)
def test_a_further_point_never_shrinks_the_hypervolume(points, further, reference):
    assert hypervolume([*points, further], reference) >= hypervolume(points, reference)


def test_undefined_points_are_passed_over():
    points = [(math.nan, 0.9), (0.1, 0.8), (0.0, math.nan)]
    assert non_dominated(points) == [1]
    assert best_within(points, 0.05) is None
    assert hypervolume(points, (0.2, 0.5)) == pytest.approx(0.1 * 0.3)
