"""A mailbox over mutual TLS, on NVIDIA FLARE's CellNet. No other file imports FLARE.

By default a cell relays between peers, believes their headers, decodes objects, and dials addresses that a peer
sends. `is_plain` turns all of that off.
"""

import json
import logging
import os
import re
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509

from afed_lightning.errors import InputError
from afed_lightning.sites.keys import COORDINATOR
from afed_lightning.sites.roster import Roster, identity, pem

# gRPC reads this as it loads. Otherwise it prints a line for each failed handshake.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import Encoding, MessageHeaderKey, MessagePropKey, MessageType
from nvflare.fuel.f3.comm_config import CommConfigurator
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.sfm import conn_manager
from nvflare.fuel.f3.stats_pool import StatsPoolManager
from nvflare.fuel.utils.config_service import ConfigService

MAX_MESSAGE_BYTES = 512 * 2**20
CHANNEL = TOPIC = "afed"
# Seconds between a waiting site's calls. FLARE would back off to 10, which can be more than serve.timeout.
conn_manager.MAX_WAIT = 2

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
#: Called in FLARE's threads with a peer's TLS identity and its bytes, or None once it has disconnected.
Receive = Callable[[str, bytes | None], None]


def split_address(address: str, subject: str) -> tuple[str, int]:
    match = re.fullmatch(r"([A-Za-z0-9._-]+):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 2**16:
        raise InputError(f"{subject} must be HOST:PORT, such as hub.example:8443, not {address!r}.")
    return match[1], int(match[2])


def check_free(address: str) -> None:
    """FLARE raises nothing when it cannot listen."""
    try:
        socket.create_server(split_address(address, "serve.address")).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "The host is not known"
        raise InputError(f"Cannot listen at {address}: {reason.lower()}. Choose another serve.address.") from error


def answers_to_another_authority(address: str, roster: Roster) -> bool:
    """Whether a TLS server is there whose certificate is not the roster's. FLARE would only retry in silence."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=pem(roster.authority))
    context.set_alpn_protocols(["h2"])
    try:
        with socket.create_connection(split_address(address, "The address"), timeout=3) as plain:
            context.wrap_socket(plain, server_hostname=COORDINATOR).close()
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return False


@contextmanager
def open_cell(
    address: str, roster: Roster, certificate: x509.Certificate, key: Path, receive: Receive
) -> Iterator[Send]:
    """The coordinator, which holds the authority's key, listens at the address. A site dials it and opens no port."""
    listens = certificate.public_key() == roster.authority.public_key()
    name, role = (COORDINATOR, "server") if listens else (identity(certificate.public_key()), "client")
    logging.getLogger("nvflare").setLevel(logging.CRITICAL)
    with TemporaryDirectory(prefix="afed-") as scratch:
        folder = Path(scratch)
        (folder / "authority.pem").write_text(pem(roster.authority))
        (folder / "own.pem").write_text(pem(certificate))
        # Each connection holds one worker.
        grpc = {"max_workers": 2 * len(roster.sites) + 16, "options": list(_GRPC_OPTIONS.items())}
        (folder / "comm_config.json").write_text(json.dumps({"allow_adhoc_conns": False, "grpc": grpc}))
        ConfigService.reset()
        ConfigService.initialize({}, [scratch])
        CommConfigurator.reset()
        files = {"ca_cert": folder / "authority.pem", f"{role}_cert": folder / "own.pem", f"{role}_key": key.resolve()}
        cell = CoreCell(name, f"grpcs://{address}", True, {use: str(path) for use, path in files.items()})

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


def is_plain(message: Message, own_name: str) -> bool:
    """Whether it is bytes for this cell, straight from the peer that TLS has authenticated."""
    # gRPC tells only the listener who its peer is. A site's TLS accepts nobody but the coordinator.
    peer = message.get_prop(MessagePropKey.COMMON_NAME) if own_name == COORDINATOR else COORDINATOR
    required = {
        MessageHeaderKey.ORIGIN: peer,
        MessageHeaderKey.FROM_CELL: peer,
        MessageHeaderKey.DESTINATION: own_name,
        MessageHeaderKey.MSG_TYPE: MessageType.REQ,
        MessageHeaderKey.CHANNEL: CHANNEL,
        MessageHeaderKey.TOPIC: TOPIC,
        MessageHeaderKey.PAYLOAD_ENCODING: Encoding.BYTES,
        MessageHeaderKey.SECURE: False,
        MessageHeaderKey.CONN_URL: None,
    }
    return (
        message.get_prop(MessagePropKey.ENDPOINT).name == peer
        and isinstance(message.payload, bytes | bytearray | memoryview)
        and all(message.get_header(header) == value for header, value in required.items())
    )
