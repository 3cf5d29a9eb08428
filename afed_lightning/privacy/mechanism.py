"""The sites' end of differential privacy: nothing that depends on a row leaves without Gaussian noise."""

import math
import os
import threading
from typing import Any

import numpy as np
from scipy.special import ndtri

from afed_lightning.errors import TrainingError
from afed_lightning.federation.arguments import BadRequest
from afed_lightning.federation.requests import REQUESTS, Arguments, Handler, Request, Response
from afed_lightning.privacy.accountant import PrivacyBudget
from afed_lightning.privacy.release_log import Release, ReleaseLog

#: The argument by which the server gives a request its share of the privacy budget.
SHARE = "share"

#: In whole units, at one site. Below the first, rounding would eat the noise; above the second, floats skip integers.
_LEAST_SIGMA, _MOST_SIGMA = 2.0, 2.0**30


class GaussianMechanism:
    """Wraps the sites of one process. What it does with a field follows from the field's declaration:

    - summed, with a bound: it adds noise;
    - a bound of 0: public, and sent as it is;
    - `shared`: withheld;
    - any other: the request is refused.

    Args:
        sites: Gives the exact responses.
        release_log: Holds the privacy budget, and each noisy response so far.
        parts: The fewest mechanisms that add to any sum. Each adds 1 / `parts` of the variance.
        rows: How many rows the sites hold. If it is given, a sum larger than so many rows could make is never sent.
    """

    def __init__(self, sites: Handler, release_log: ReleaseLog, parts: int = 1, rows: int | None = None) -> None:
        self.sites, self.release_log, self.parts, self.rows = sites, release_log, parts, rows
        self._one_at_a_time = threading.Lock()

    def handle(self, name: str, arguments: Arguments) -> Response:
        if name not in REQUESTS:
            raise TrainingError(f"The request {name!r} is not known at this site.")
        request = REQUESTS[name]
        releases = releases_of(request, arguments, self.release_log.budget, self.parts)
        with self._one_at_a_time:
            if not releases:
                return self._noisy(request, arguments, {})
            return self.release_log.once(name, arguments, releases, lambda: self._noisy(request, arguments, releases))

    def _noisy(self, request: Request, arguments: Arguments, releases: dict[str, Release]) -> Response:
        exact = self.sites.handle(request.name, without_share(arguments))
        response = {}
        for name, field in request.fields.items():
            if field.seen == "shared":
                continue
            if name not in exact:
                raise TrainingError(f"The response to {request.name!r} lacks {name!r}, and a gap would get no noise.")
            response[name] = exact[name]
            if release := releases.get(name):
                row_bound = release.bound / self.release_log.budget.unit_rows
                if self.rows is not None and norm(exact[name]) * field.unit > self.rows * row_bound * (1 + 1e-9):
                    raise TrainingError(f"The field {name!r} of {request.name!r} is past its declared bound.")
                response[name] = _with_noise(exact[name], release.sigma / field.unit / math.sqrt(self.parts))
        return response


def without_share(arguments: Arguments) -> dict[str, Any]:
    """The arguments that a private request's handler gets."""
    return {key: value for key, value in arguments.items() if key != SHARE}


def releases_of(request: Request, arguments: Arguments, budget: PrivacyBudget, parts: int) -> dict[str, Release]:
    """The fields that need noise, which divide the request's share evenly. Both ends work this out alike.

    A field whose bound is 0 does not depend on any row, and one that a site may withhold is never sent.
    """
    bounds = {}
    for name, field in request.fields.items():
        if field.seen == "shared":
            continue
        bound = None if field.bound is None else float(field.bound(arguments))
        if bound is None or (bound and field.seen != "sum"):
            raise BadRequest(
                f"Under privacy.epsilon, {request.name!r} is refused: its field {name!r} is no sum with a bound on "
                "what one row adds."
            )
        if bound:
            bounds[name] = bound * budget.unit_rows
    share = arguments.get(SHARE)
    if bounds and not (isinstance(share, int | float) and 0 < share <= 1):
        raise BadRequest(f"Under privacy.epsilon, {request.name!r} needs a share of the budget between 0 and 1.")

    releases = {}
    for name, bound in bounds.items():
        unit, field_share = request.fields[name].unit, arguments[SHARE] / len(bounds)
        sigma = budget.sigma(bound, field_share)
        if not 0 < sigma / unit < _MOST_SIGMA:
            raise BadRequest(f"No sound noise can be drawn for {name!r} of {request.name!r}: its σ is {sigma:g}.")
        releases[name] = Release(bound, max(sigma, _LEAST_SIGMA * unit * math.sqrt(parts)), field_share)
    return releases


def gaussian(sigma: float, shape: tuple[int, ...]) -> np.ndarray:
    """Normal draws from the operating system's generator, rounded to int64.

    Noise is added to integers, so the low bits of a float cannot give the true value away (Mironov 2012).
    """
    bits = np.frombuffer(os.urandom(16 * math.prod(shape)), np.uint64).reshape(2, *shape)
    # One tail and a sign, because floats are far finer near 0 than near 1.
    tail = (bits[0] + ((bits[1] >> np.uint64(1)) + 0.5) * 2.0**-63) * 2.0**-65
    return np.rint(np.where(bits[1] & np.uint64(1), sigma, -sigma) * ndtri(tail)).astype(np.int64)


def norm(value: Any) -> float:
    """The L2 norm over all values of an array, or of a dict of arrays."""
    if isinstance(value, dict):
        return math.hypot(*map(norm, value.values()))
    return float(np.linalg.norm(np.ravel(value)))


def _with_noise(value: Any, sigma: float) -> Any:
    if isinstance(value, dict):
        return {name: _with_noise(inner, sigma) for name, inner in value.items()}
    counts = np.asarray(value).astype(np.int64, casting="safe")
    return np.asarray(counts + gaussian(sigma, counts.shape))
