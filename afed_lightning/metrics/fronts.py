"""Fronts of accuracy against gap. A point is (gap, accuracy): less gap and more accuracy are better."""

import math
from collections.abc import Sequence

Pair = tuple[float, float]


def non_dominated(points: Sequence[Pair]) -> list[int]:
    """The indices of the points that no other matches or beats on both counts, by rising gap.

    Of equal points the first is kept. A point with an undefined (NaN) value is never on the front.
    """
    defined = [index for index, point in enumerate(points) if not any(map(math.isnan, point))]
    front: list[int] = []
    for index in sorted(defined, key=lambda index: (points[index][0], -points[index][1])):
        if not front or points[index][1] > points[front[-1]][1]:
            front.append(index)
    return front


def best_within(points: Sequence[Pair], gap: float) -> int | None:
    """The index of the most accurate point whose gap is at most `gap`; the fairer one wins a tie."""
    return next((index for index in reversed(non_dominated(points)) if points[index][0] <= gap), None)


def hypervolume(points: Sequence[Pair], reference: Pair) -> float:
    """The area that the points dominate, up to the reference's gap and down to its accuracy.

    Zitzler and Thiele (1999). With best(g) the greatest accuracy at a gap of at most g, it is

        ∫ max(0, best(g) − reference accuracy) dg   over g ≤ reference gap.
    """
    widest, floor = reference
    area = 0.0
    for gap, accuracy in (points[index] for index in non_dominated(points)):
        if gap < widest and accuracy > floor:
            area += (widest - gap) * (accuracy - floor)
            floor = accuracy
    return area
