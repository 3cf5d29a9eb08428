"""A mailbox over mutual TLS, on NVIDIA FLARE's CellNet. No other file imports FLARE.

By default a cell relays between peers, believes their headers, decodes objects, and dials addresses that a peer
sends. `is_plain` turns all of that off.
"""

# ruff: noqa: E402

import ipaddress
import json
import logging
import os
import re
import secrets
import socket
import ssl
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import SplitResult, unquote, urlsplit

from cryptography import x509

from afed_lightning.errors import InputError
from afed_lightning.sites.keys import COORDINATOR
from afed_lightning.sites.roster import Roster, identity, pem

# gRPC reads this as it loads. Otherwise it prints a line for each failed handshake.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def _import_lazily(name: str) -> None:
    """Make a package's modules importable, but run its `__init__` only if one of that file's names is used."""
    if name in sys.modules or not (spec := find_spec(name)) or not (loader := spec.loader):
        return
    package = sys.modules[name] = module_from_spec(spec)

    def load(attribute: str) -> object:
        del package.__getattr__
        loader.exec_module(package)
        return getattr(package, attribute)

    package.__getattr__ = load  # type: ignore[method-assign]


# FLARE's own imports its whole runtime, which takes a tenth of a scorecard's job.
_import_lazily("nvflare")

from nvflare.fuel.f3 import communicator
from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import Encoding, MessageHeaderKey, MessagePropKey, MessageType
from nvflare.fuel.f3.comm_config import CommConfigurator
from nvflare.fuel.f3.drivers.grpc_driver import GrpcDriver
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.sfm import conn_manager
from nvflare.fuel.f3.stats_pool import StatsPoolManager
from nvflare.fuel.utils.config_service import ConfigService

MAX_MESSAGE_BYTES = 512 * 2**20
CHANNEL = TOPIC = "afed"
# Seconds between a waiting site's calls. FLARE would back off to 10, which can be more than serve.timeout.
conn_manager.INIT_WAIT, conn_manager.MAX_WAIT = 0.1, 1

_GRPC_OPTIONS = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES + 2**16,
    # Without pings a frozen peer counts as connected for good.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.ping_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 5_000,
    # Otherwise a second coordinator would share the port.
    "grpc.so_reuseport": 0,
    "grpc.ssl_target_name_override": COORDINATOR,
}

#: Sends bytes to a peer, without waiting. What cannot be delivered is dropped.
Send = Callable[[str, bytes], None]
#: Called in FLARE's threads with a peer's name and its bytes, or None once it has disconnected.
Receive = Callable[[str, bytes | None], None]


def split_address(address: str, subject: str) -> tuple[str, int]:
    match = re.fullmatch(r"([A-Za-z0-9._-]+):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 2**16:
        raise InputError(f"{subject} must be HOST:PORT, such as hub.example:8443, not {address!r}.")
    return match[1], int(match[2])


def identity_of(peer: str) -> str:
    """A peer's name is its TLS identity and a random suffix, so that two processes with one key can be told apart."""
    return peer.partition("_")[0]


def check_free(address: str) -> None:
    """FLARE raises nothing when it cannot listen."""
    try:
        socket.create_server(split_address(address, "serve.address")).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "The host is not known"
        raise InputError(f"Cannot listen at {address}: {reason.lower()}. Choose another serve.address.") from error


def diagnose(address: str, roster: Roster) -> str | None:
    """Find out why a site hears nothing, since FLARE would only retry in silence.

    Raises `InputError` for what waiting cannot mend. Returns a sentence on a proxy that may yet let the site through.
    """
    host, port = split_address(address, "The address")
    connection = HTTPConnection(host, port, timeout=3)
    variable, proxy = _proxy_for(host)
    if proxy:
        connection = HTTPConnection(proxy.hostname or "", proxy.port or 443, timeout=3)
        login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
        connection.set_tunnel(host, port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {})
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=pem(roster.authority))
    context.set_alpn_protocols(["h2"])
    try:
        connection.connect()
        context.wrap_socket(connection.sock, server_hostname=COORDINATOR).close()
    except ssl.SSLCertVerificationError:
        inspected = f" The proxy in {variable} must not inspect this connection." if proxy else ""
        raise InputError(
            f"The certificate at {address} is not that of this roster's coordinator, or it has expired. Check the "
            f"address and this machine's clock, and get the current roster.{inspected}"
        ) from None
    except (OSError, HTTPException) as error:
        if proxy and not isinstance(error, ssl.SSLError):
            trouble = (
                f"The proxy {connection.host}:{connection.port} ({variable}) does not connect this site to {address}: "
                f"{error}. Have it allow that address, or add {host} to no_proxy."
            )
            # A proxy also fails, with a status of 500 or more, while the coordinator is not yet listening.
            if re.search(r"Tunnel connection failed: 4\d\d", trouble):
                raise InputError(trouble) from None
            return trouble
    finally:
        connection.close()
    return None


def _proxy_for(host: str) -> tuple[str, SplitResult | None]:
    """The environment variable that sends gRPC's connections to this host through a proxy, and its URL."""
    variable = next((name for name in ("grpc_proxy", "https_proxy", "http_proxy") if name in os.environ), "")
    for exempt in os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", "")).split(","):  # noqa: SIM112
        if (exempt := exempt.strip().lower()) and host.lower().endswith(exempt):
            return variable, None
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(exempt, strict=False):
                return variable, None
    proxy = urlsplit(os.environ.get(variable, ""))
    return variable, proxy if proxy.scheme == "http" else None


@contextmanager
def open_cell(
    address: str, roster: Roster, certificate: x509.Certificate, key: Path, receive: Receive
) -> Iterator[Send]:
    """The coordinator listens at the address. A site dials it and opens no port."""
    listens = certificate not in roster.sites.values()
    role = "server" if listens else "client"
    name = COORDINATOR if listens else f"{identity(certificate.public_key())}_{secrets.token_hex(8)}"
    logging.getLogger("nvflare").setLevel(logging.CRITICAL)
    with TemporaryDirectory(prefix="afed-") as scratch:
        folder = Path(scratch)
        (folder / "authority.pem").write_text(pem(roster.authority))
        (folder / "certificate.pem").write_text(pem(certificate))
        # Each connection holds one worker.
        grpc = {"max_workers": 2 * len(roster.sites) + 16, "options": list(_GRPC_OPTIONS.items())}
        settings = {"allow_adhoc_conns": False, "use_aio_grpc": False, "grpc": grpc}
        (folder / "comm_config.json").write_text(json.dumps(settings))
        ConfigService.reset()
        ConfigService.initialize({}, [scratch])
        CommConfigurator.reset()
        # Otherwise FLARE would load a driver for every protocol that it knows.
        communicator.driver_mgr.register(GrpcDriver)
        communicator.driver_loaded = True
        files = {
            "ca_cert": folder / "authority.pem",
            f"{role}_cert": folder / "certificate.pem",
            f"{role}_key": key.resolve(),
        }
        cell = CoreCell(name, f"grpcs://{address}", True, {use: str(path) for use, path in files.items()})
        cell.identity_resolver.resolve = identity_of

        def drop_unless_plain(message: Message) -> Message | None:
            return None if is_plain(message, name) else Message()

        def deliver(message: Message) -> None:
            receive(message.get_header(MessageHeaderKey.ORIGIN), bytes(message.payload))

        def send(peer: str, content: bytes) -> None:
            if len(content) > MAX_MESSAGE_BYTES:
                raise InputError(f"A message would be over {MAX_MESSAGE_BYTES >> 20} MB. Use a smaller model.")
            cell.fire_and_forget(CHANNEL, TOPIC, [peer], Message(payload=content), optional=True)

        cell.add_incoming_filter("*", "*", drop_unless_plain)
        cell.register_request_cb(CHANNEL, TOPIC, deliver)
        cell.set_cell_disconnected_cb(lambda agent: receive(agent.get_fqcn(), None))
        try:
            cell.start()
            if listens:
                _await_listener(cell)
            yield send
        finally:
            # This waits half a second for a goodbye that no peer answers, in which the last messages go out.
            cell.stop()
            # FLARE keeps both for the life of the process, and would refuse the next job's cell.
            CoreCell.ALL_CELLS.pop(name)
            StatsPoolManager.pools.clear()


def _await_listener(cell: CoreCell) -> None:
    """FLARE starts it in a thread, and a `stop` that comes sooner waits for that thread for ever."""
    connectors = cell.communicator.conn_manager.connectors.values()
    for _ in range(1000):
        made = all(connector.driver.server for connector in connectors)
        time.sleep(0.02)
        if made:
            return


def is_plain(message: Message, name: str) -> bool:
    """Whether it is bytes for this cell, straight from the peer that TLS has authenticated."""
    # gRPC tells only the listener who its peer is. A site's TLS accepts nobody but the coordinator.
    authenticated = message.get_prop(MessagePropKey.COMMON_NAME) if name == COORDINATOR else COORDINATOR
    peer = message.get_prop(MessagePropKey.ENDPOINT).name
    required = {
        MessageHeaderKey.ORIGIN: peer,
        MessageHeaderKey.FROM_CELL: peer,
        MessageHeaderKey.DESTINATION: name,
        MessageHeaderKey.MSG_TYPE: MessageType.REQ,
        MessageHeaderKey.CHANNEL: CHANNEL,
        MessageHeaderKey.TOPIC: TOPIC,
        MessageHeaderKey.PAYLOAD_ENCODING: Encoding.BYTES,
        MessageHeaderKey.SECURE: False,
        MessageHeaderKey.CONN_URL: None,
    }
    return (
        identity_of(peer) == authenticated
        and isinstance(message.payload, bytes | bytearray | memoryview)
        and all(message.get_header(header) == value for header, value in required.items())
    )
