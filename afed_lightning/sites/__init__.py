"""Real sites: who gets in, what each agrees to, and the transport between them and the coordinator."""

from importlib.util import find_spec

from afed_lightning.errors import InputError


def require_extra() -> None:
    if not all(map(find_spec, ("nvflare", "cryptography", "Crypto"))):
        raise InputError("Real sites need an extra: pip install 'afed-lightning[sites]'")
