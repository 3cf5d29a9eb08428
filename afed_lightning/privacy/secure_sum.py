"""Secure sums by double masking (Bonawitz et al. 2017, "Practical Secure Aggregation", section 4).

Site u sends, modulo 2⁶⁴,

    yᵤ = xᵤ + PRG(bᵤ) + Σ_{v > u} PRG(sᵤᵥ) − Σ_{v < u} PRG(sᵤᵥ)

The pairwise masks cancel in Σ yᵤ. Once every yᵤ has arrived, each site reveals the seed bᵤ of its self mask. If it
has died by then, a majority of the members give their Shamir shares of bᵤ.

One step of the paper is left out. There, peers also help to remove the pairwise masks of a site whose yᵤ never came.
Here nobody ever does: that sum is abandoned with every self mask still on, and made again without the site. So a
pair's X25519 secret can serve a whole session, with sᵤᵥ derived from it for each sum. The derivation takes in the
job, the broadcasts, the request and the members, so masks cancel only if all sites were told the same, which is the
paper's consistency check.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from afed_lightning.errors import TrainingError

SEED_BYTES = 16

#: Where each array lies in the one vector that is masked: its field, its key within the field or None, its shape.
#: A field that is an empty dict has no shape.
Layout = list[list[Any]]


@dataclass
class _OpenSum:
    name: str
    seed: bytes
    #: By peer, the key under which it sealed this site's share.
    seals: dict[str, bytes]


class Masker:
    """A site's half. Its key comes from the operating system and is never stored, so no mask outlives the process."""

    def __init__(self, site: str) -> None:
        self.site = site
        self._key = X25519PrivateKey.generate()
        self.public_key = self._key.public_key().public_bytes_raw()
        self._secrets: dict[bytes, bytes] = {}
        self._used: set[str] = set()
        self._open: _OpenSum | None = None

    def mask(
        self, values: np.ndarray, name: str, binding: str, members: Mapping[str, bytes]
    ) -> tuple[np.ndarray, dict[str, bytes]]:
        """yᵤ, and each peer's sealed share of bᵤ.

        Args:
            values: xᵤ, as int64.
            name: Names this sum, and is never used twice.
            binding: A hash of all that the members must have been told alike.
            members: The public key of each site in the sum, this one included.
        """
        if name in self._used:
            raise TrainingError("The coordinator named a sum twice, which would repeat its masks.")
        self._used.add(name)
        order = sorted(members)
        context = hashlib.sha256(json.dumps([name, binding, [(site, members[site].hex()) for site in order]]).encode())
        self._open = _OpenSum(name, os.urandom(SEED_BYTES), {})
        masked = values.view(np.uint64) + _self_mask(self._open.seed, len(values))
        sealed = {}
        for peer, (_, share) in zip(order, Shamir.split(threshold(order), len(order), self._open.seed), strict=True):
            if peer == self.site:
                continue
            pairwise, upward, downward = _derive(self._secret(members[peer]), context.digest(), keys=3)
            if self.site < peer:
                masked += _expand(pairwise, len(values))
            else:
                masked -= _expand(pairwise, len(values))
            sending, self._open.seals[peer] = (upward, downward) if self.site < peer else (downward, upward)
            sealed[peer] = ChaCha20Poly1305(sending).encrypt(_NONCE, share, None)
        return masked, sealed

    def reveal(self, name: str) -> bytes:
        """bᵤ, for the latest sum only."""
        return self._latest(name).seed

    def unseal(self, name: str, sealed: Mapping[str, bytes]) -> dict[str, bytes]:
        """This site's shares of the seeds of peers that have gone."""
        seals = self._latest(name).seals
        try:
            return {peer: ChaCha20Poly1305(seals[peer]).decrypt(_NONCE, share, None) for peer, share in sealed.items()}
        except (KeyError, InvalidTag):
            raise TrainingError("The coordinator sent a share that no member of this sum had sealed.") from None

    def _latest(self, name: str) -> _OpenSum:
        if self._open is None or self._open.name != name:
            raise TrainingError("The coordinator asked to unmask a sum that was abandoned.")
        return self._open

    def _secret(self, public_key: bytes) -> bytes:
        if public_key not in self._secrets:
            self._secrets[public_key] = self._key.exchange(X25519PublicKey.from_public_bytes(public_key))
        return self._secrets[public_key]


def threshold(members: list[str]) -> int:
    """How many shares give a seed."""
    return len(members) // 2 + 1


def recover(shares: Mapping[str, bytes], members: list[str]) -> bytes:
    """A seed, from at least `threshold` shares by the sites that held them."""
    numbered = [(number, shares[site]) for number, site in enumerate(sorted(members), start=1) if site in shares]
    return Shamir.combine(numbered[: threshold(members)])


def unmask(masked: Iterable[np.ndarray], seeds: Iterable[bytes]) -> np.ndarray:
    """Σ xᵤ, from every member's yᵤ and bᵤ."""
    first, *others = masked
    total = first.copy()
    for values in others:
        total += values
    for seed in seeds:
        total -= _self_mask(seed, len(total))
    return total.view(np.int64)


def flatten(fields: Mapping[str, Any]) -> tuple[np.ndarray, Layout]:
    """Summed fields as one int64 vector, in an order that depends on their names alone."""
    arrays = [
        (field, key, np.asarray(array).astype(np.int64, casting="safe", copy=False))
        for field, value in sorted(fields.items())
        for key, array in (sorted(value.items()) if isinstance(value, dict) else [(None, value)])
    ]
    vector = np.concatenate([np.zeros(0, np.int64), *(array.ravel() for *_, array in arrays)])
    empty = [[field, None, None] for field, value in sorted(fields.items()) if isinstance(value, dict) and not value]
    return vector, [[field, key, list(array.shape)] for field, key, array in arrays] + empty


def unflatten(vector: np.ndarray, layout: Layout) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    end = 0
    for field, key, shape in layout:
        if shape is None:
            fields[field] = {}
            continue
        start, end = end, end + math.prod(shape)
        array = vector[start:end].reshape(shape)
        fields[field] = array if key is None else fields.get(field, {}) | {key: array}
    return fields


# Every key below is derived for one use, so a fixed nonce is safe.
_NONCE = bytes(12)


def _derive(secret: bytes, context: bytes, keys: int) -> list[bytes]:
    material = HKDF(SHA256(), 32 * keys, salt=None, info=b"afed secure sum 1" + context).derive(secret)
    return [material[start : start + 32] for start in range(0, len(material), 32)]


def _self_mask(seed: bytes, length: int) -> np.ndarray:
    return _expand(_derive(seed, b"own mask", keys=1)[0], length)


def _expand(key: bytes, length: int) -> np.ndarray:
    stream = Cipher(ChaCha20(key, bytes(4) + _NONCE), mode=None).encryptor()
    return np.frombuffer(stream.update(bytes(8 * length)), "<u8")
