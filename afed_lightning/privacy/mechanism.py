"""The sites' end of differential privacy: nothing that depends on a row leaves without noise."""

import math
import threading
from typing import Any

import numpy as np

from afed_lightning.errors import TrainingError
from afed_lightning.federation.requests import REQUESTS, Arguments, Handler, Request, Response
from afed_lightning.privacy.noise import SHARE, Release, gaussian, releases_of
from afed_lightning.privacy.release_log import ReleaseLog


class GaussianMechanism:
    """Wraps the sites of one process. What it does with a field follows from the field's declaration:

    - summed, with a bound: it adds 1 / `parts` of the variance, since at least `parts` guards add to any sum;
    - a bound of 0: public, and sent as it is;
    - `shared`: withheld;
    - any other: the question is refused.
    """

    def __init__(self, sites: Handler, release_log: ReleaseLog, parts: int = 1) -> None:
        self.sites, self.release_log, self.parts = sites, release_log, parts
        self._one_at_a_time = threading.Lock()

    def handle(self, name: str, arguments: Arguments) -> Response:
        if name not in REQUESTS:
            raise TrainingError(f"The question {name!r} is not known at this site.")
        request = REQUESTS[name]
        releases = releases_of(request, arguments, self.release_log.terms, self.parts)
        with self._one_at_a_time:
            if not releases:
                return self._noisy(request, arguments, {})
            return self.release_log.once(name, arguments, releases, lambda: self._noisy(request, arguments, releases))

    def _noisy(self, request: Request, arguments: Arguments, releases: dict[str, Release]) -> Response:
        exact = self.sites.handle(request.name, {key: value for key, value in arguments.items() if key != SHARE})
        response = {}
        for name, field in request.fields.items():
            if field.seen == "shared":
                continue
            if name not in exact:
                raise TrainingError(f"The answer to {request.name!r} lacks {name!r}, and a gap would get no noise.")
            if name in releases:
                response[name] = _blurred(exact[name], releases[name].sigma / field.unit / math.sqrt(self.parts))
            else:
                response[name] = exact[name]
        return response


def _blurred(value: Any, sigma: float) -> Any:
    if isinstance(value, dict):
        return {name: _blurred(inner, sigma) for name, inner in value.items()}
    counts = np.asarray(value).astype(np.int64, casting="safe")
    return np.asarray(counts + gaussian(sigma, counts.shape))
