"""Key folders. A private key is made in its folder and stays there; only requests and the roster travel."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from afed_lightning.errors import InputError, nearest
from afed_lightning.files import replacing, write_text
from afed_lightning.sites.roster import ROSTER, Roster, identity, lapse

KEY, REQUEST = "key.pem", "request.pem"
AUTHORITY_DAYS = 3650
_SERVER_DAYS = 90
MAX_SITES = 100
#: The name in the coordinator's TLS certificate. Sites know the coordinator by the roster's authority, not by its
#: address, so they can reach it by any name or through a tunnel.
COORDINATOR = "server"

_OTHER_USES = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "crl_sign")
_AUTHORITY = (
    x509.BasicConstraints(ca=True, path_length=0),
    x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        **dict.fromkeys((*_OTHER_USES, "encipher_only", "decipher_only"), False),
    ),
)


def new_coordinator(folder: Path, host: str) -> Roster:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}", host):
        raise InputError(f"--host must be a host's name or IPv4 address with no port, not {host!r}.")
    key = _new_key(folder)
    name = _name(f"AFed authority {identity(key.public_key())[-16:]}")
    authority = _sign(key, name, name, key.public_key(), AUTHORITY_DAYS, *_AUTHORITY)
    roster = Roster(host, authority, {})
    roster.write(folder / ROSTER)
    return roster


def new_site(folder: Path, site: str) -> Path:
    """Returns the request to send to the coordinator."""
    _check_site_name(site, "--site")
    return _write_request(folder, site, _new_key(folder))


def rotate(folder: Path) -> str:
    """Give a site a new key and request, and leave its ledger and policy as they are. Returns the site's name."""
    if not (folder / REQUEST).exists():
        raise InputError(
            f"{folder} is not a site's key folder. A coordinator's TLS key is new at each start, and for a new "
            "authority it makes a new folder with `afed keys new`."
        )
    site, _ = _read_request(folder / REQUEST)
    _write_request(folder, site, _write_key(folder / KEY))
    return site


def admit(folder: Path, requests: Sequence[Path], days: int = 365) -> Roster:
    """Add sites to the roster, or renew them. If one request is refused, nothing changes."""
    key, roster = open_coordinator(folder)
    for path in requests:
        site, public_key = _read_request(path)
        known = roster.site_of(public_key)
        if known not in (None, site):
            raise InputError(f"{path} has the same key as the site {known!r}. Each site needs a key of its own.")
        if known is None and site.casefold() in map(str.casefold, roster.sites):
            raise InputError(
                f"{path} is for {site!r}, which is on the roster with another key. If that site has a new key, "
                "first run `afed keys remove`."
            )
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        roster.sites[site] = _sign(key, roster.authority.subject, _name(identity(public_key)), public_key, days, usage)
    if len(roster.sites) > MAX_SITES:
        raise InputError(f"A roster holds at most {MAX_SITES} sites.")
    roster.write(folder / ROSTER)
    return roster


def remove(folder: Path, site: str) -> Roster:
    _, roster = open_coordinator(folder)
    if roster.sites.pop(site, None) is None:
        raise InputError(f"There is no site {site!r} on the roster in {folder}.{nearest(site, roster.sites)}")
    roster.write(folder / ROSTER)
    return roster


def open_coordinator(folder: Path) -> tuple[ec.EllipticCurvePrivateKey, Roster]:
    key = read_key(folder, "--host NAME")
    roster = Roster.read(folder / ROSTER) if (folder / ROSTER).exists() else None
    if roster is None or roster.authority.public_key() != key.public_key():
        raise InputError(
            f"{folder} is not a coordinator's folder. That one is made by `afed keys new DIR --host NAME`."
        )
    if reason := lapse(roster.authority):
        raise InputError(f"The coordinator's certificate in {folder} {reason}. Make a new folder with `afed keys new`.")
    return key, roster


def open_site(folder: Path, roster_path: Path) -> tuple[ec.EllipticCurvePrivateKey, Roster, str]:
    """A site's key, the roster, and the site's name on it."""
    key, roster = read_key(folder, "--site NAME"), Roster.read(roster_path)
    site = roster.site_of(key.public_key())
    if site is None:
        raise InputError(
            f"The key in {folder} is not on the roster {roster_path}. Send {folder / REQUEST} to the coordinator, and "
            "get the roster that `afed keys admit` then writes."
        )
    if reason := lapse(roster.sites[site]) or lapse(roster.authority):
        raise InputError(
            f"The certificate of {site!r} in {roster_path} {reason}. Have the coordinator admit {folder / REQUEST} "
            "again, and get the new roster."
        )
    return key, roster, site


def read_key(folder: Path, role: str) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key((folder / KEY).read_bytes(), password=None)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"There is no key in {folder}. Make one with `afed keys new DIR {role}`.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{folder / KEY} is not a key as `afed keys new` writes it.")
    return key


def server_certificate(authority_key: ec.EllipticCurvePrivateKey, roster: Roster, key_path: Path) -> x509.Certificate:
    """Write a new TLS key and certify it. This is done at each start, so the authority's key never faces a network."""
    public_key = _write_key(key_path).public_key()
    names = x509.SubjectAlternativeName([x509.DNSName(COORDINATOR)])
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return _sign(authority_key, roster.authority.subject, _name(COORDINATOR), public_key, _SERVER_DAYS, names, usage)


def _new_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    if folder.exists() and (not folder.is_dir() or any((folder / name).exists() for name in (KEY, REQUEST, ROSTER))):
        raise InputError(
            f"{folder} is in use, and keys are never replaced here. Name a new folder, or for a site's "
            "new key run `afed keys rotate`."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _write_key(folder / KEY)


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with replacing(path) as scratch:
        scratch.touch(0o600)
        scratch.write_bytes(text)
    return key


def _write_request(folder: Path, site: str, key: ec.EllipticCurvePrivateKey) -> Path:
    request = x509.CertificateSigningRequestBuilder().subject_name(_name(site)).sign(key, hashes.SHA256())
    write_text(folder / REQUEST, request.public_bytes(serialization.Encoding.PEM).decode())
    return folder / REQUEST


def _read_request(path: Path) -> tuple[str, ec.EllipticCurvePublicKey]:
    try:
        request = x509.load_pem_x509_csr(path.read_bytes())
        (name,) = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        key = request.public_key() if request.is_signature_valid else None
    except OSError as error:
        raise InputError(f"The request {path} cannot be read: {error.strerror}.") from error
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise InputError(f"{path} is not a site's {REQUEST}, as `afed keys new DIR --site NAME` writes it.")
    _check_site_name(str(name.value), f"The name in {path}")
    return str(name.value), key


def _check_site_name(site: str, subject: str) -> None:
    if not re.fullmatch(r"\w([\w .-]*[\w.])?", site) or len(site.encode()) > 64:
        raise InputError(f"{subject} must be up to 64 letters, digits, spaces, dots or hyphens, not {site!r}.")


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _sign(
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    subject: x509.Name,
    public_key: ec.EllipticCurvePublicKey,
    days: int,
    *extensions: x509.ExtensionType,
) -> x509.Certificate:
    now = datetime.now(UTC)
    # It starts a day early, for hosts whose clocks are behind.
    start, end = now - timedelta(days=1), now + timedelta(days=days)
    builder = x509.CertificateBuilder(issuer, subject, public_key, x509.random_serial_number(), start, end)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(key, hashes.SHA256())
