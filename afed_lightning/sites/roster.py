"""The public list of who may take part: the coordinator's certificate authority, and a certificate for each site."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from typing_extensions import TypedDict

from afed_lightning.errors import InputError
from afed_lightning.federation.wire import BadMessage
from afed_lightning.files import write_json

ROSTER = "roster.json"
FORMAT = 1
_SIGNATURE = ec.ECDSA(hashes.SHA256())


class SignedKey(TypedDict):
    """A site's public key for one job's secure sums, signed with its key on the roster."""

    key: str
    #: Whether the site has that rule. It is signed too, so the coordinator cannot keep it from the other sites.
    same_sites: bool
    signature: str


@dataclass
class Roster:
    host: str
    authority: x509.Certificate
    sites: dict[str, x509.Certificate]

    @classmethod
    def read(cls, path: Path) -> "Roster":
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > FORMAT:
                raise InputError(f"{path} is from a later version of AFed. Upgrade this one.")
            sites = {name: x509.load_pem_x509_certificate(text.encode()) for name, text in content["sites"].items()}
            roster = cls(str(content["host"]), x509.load_pem_x509_certificate(content["authority"].encode()), sites)
            for certificate in sites.values():
                certificate.verify_directly_issued_by(roster.authority)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"The roster {path} cannot be read: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError, AttributeError, InvalidSignature) as error:
            raise InputError(f"{path} is not a roster as `afed keys admit` writes it. Get a new copy.") from error
        return roster

    def write(self, path: Path) -> None:
        write_json(path, self._content())

    @property
    def fingerprint(self) -> str:
        """128 bits, in groups that can be read out. Line ends and spacing in the file do not count."""
        return hashlib.sha256(json.dumps(self._content(), sort_keys=True).encode()).digest()[:16].hex("-", 2)

    def site_of(self, key: ec.EllipticCurvePublicKey) -> str | None:
        return next((name for name, certificate in self.sites.items() if certificate.public_key() == key), None)

    def sum_key(self, site: str, job: str, signed: SignedKey) -> bytes:
        """A site's public key for a job's secure sums, if `sign_sum_key` made it with that site's key."""
        try:
            signer, key = self.sites[site].public_key(), bytes.fromhex(signed["key"])
            assert isinstance(signer, ec.EllipticCurvePublicKey)
            signer.verify(bytes.fromhex(signed["signature"]), _statement(job, key, signed["same_sites"]), _SIGNATURE)
        except (KeyError, ValueError, InvalidSignature):
            raise BadMessage("A key for the secure sum is not signed by its site on the roster.") from None
        return key

    def _content(self) -> dict[str, Any]:
        sites = {name: pem(certificate) for name, certificate in sorted(self.sites.items())}
        return {"format": FORMAT, "host": self.host, "authority": pem(self.authority), "sites": sites}


def sign_sum_key(signer: ec.EllipticCurvePrivateKey, job: str, key: bytes, same_sites: bool) -> SignedKey:
    signature = signer.sign(_statement(job, key, same_sites), _SIGNATURE)
    return {"key": key.hex(), "same_sites": same_sites, "signature": signature.hex()}


def _statement(job: str, key: bytes, same_sites: bool) -> bytes:
    return f"afed secure sum key for job {job}: {key.hex()}, same sites: {same_sites}".encode()


def identity(key: Any) -> str:
    """What TLS knows a site by. It follows from the key, so an old certificate cannot pass for a newer site's."""
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return f"site-{hashlib.sha256(encoded).hexdigest()[:40]}"


def pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(Encoding.PEM).decode()


def lapse(certificate: x509.Certificate) -> str | None:
    """Why a certificate does not hold now, as the rest of a sentence about it."""
    now = datetime.now(UTC)
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    if now < certificate.not_valid_before_utc:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d}, by this machine's clock"
    return None
