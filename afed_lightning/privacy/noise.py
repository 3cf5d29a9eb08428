"""How much noise each field of an answer gets, and drawing it."""

import math
import os
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from afed_lightning.errors import TrainingError
from afed_lightning.federation.requests import Arguments, Request
from afed_lightning.privacy.accountant import PrivacyBudget

#: The argument by which the server gives a question its share of the budget.
SHARE = "share"

#: In whole units, at one site. Below the first, rounding would eat the noise; above the second, floats skip integers.
_LEAST, _MOST = 2.0, 2.0**30


class Release(NamedTuple):
    """One field of one answer."""

    bound: float
    #: The noise on each value, from the fewest sites that a sum may have.
    sigma: float
    share: float


def releases_of(request: Request, arguments: Arguments, terms: PrivacyBudget, parts: int) -> dict[str, Release]:
    """The fields that need noise, which divide the question's share evenly. Both ends work this out alike.

    A field whose bound is 0 does not depend on any row, and one that a site may withhold is never sent.
    """
    bounds = {}
    for name, field in request.fields.items():
        if field.seen == "shared":
            continue
        bound = None if field.bound is None else float(field.bound(arguments))
        if bound is None or (bound and field.seen != "sum"):
            raise TrainingError(
                f"Under privacy.epsilon, {request.name!r} is refused: its field {name!r} is no sum with a bound on "
                "what one row adds."
            )
        if bound:
            bounds[name] = bound
    share = arguments.get(SHARE)
    if bounds and not (isinstance(share, int | float) and 0 < share <= 1):
        raise TrainingError(f"Under privacy.epsilon, {request.name!r} needs a share of the budget between 0 and 1.")

    releases = {}
    for name, bound in bounds.items():
        field, own = request.fields[name], arguments[SHARE] / len(bounds)
        sigma = terms.sigma(bound, own)
        if not 0 < sigma / field.unit < _MOST:
            raise TrainingError(f"No sound noise can be drawn for {name!r} of {request.name!r}: its σ is {sigma:g}.")
        least = _LEAST * field.unit * math.sqrt(parts)
        releases[name] = Release(bound, max(sigma, least), own)
    return releases


def gaussian(sigma: float, shape: tuple[int, ...]) -> np.ndarray:
    """Normal draws from the operating system's generator, rounded to int64.

    Noise is added to integers, so the low bits of a float cannot give the true value away (Mironov 2012).
    """
    bits = np.frombuffer(os.urandom(16 * math.prod(shape)), np.uint64).reshape(2, *shape)
    # One tail and a sign, because floats are far finer near 0 than near 1.
    tail = (bits[0] + ((bits[1] >> np.uint64(1)) + 0.5) * 2.0**-63) * 2.0**-65
    return np.rint(np.where(bits[1] & np.uint64(1), sigma, -sigma) * ndtri(tail)).astype(np.int64)
