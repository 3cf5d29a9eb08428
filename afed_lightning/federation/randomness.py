"""Every draw comes from (seed, round, name), so it is the same wherever it is made, and after a resume."""

from hashlib import blake2b

import numpy as np


def stream(seed: int, round: int, name: str) -> np.random.Generator:
    key = blake2b(f"{seed}/{round}/{name}".encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64(np.frombuffer(key[::-1], "<u4")))
