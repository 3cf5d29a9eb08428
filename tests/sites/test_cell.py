import subprocess
import sys

import pytest
from nvflare.fuel.f3.cellnet.defs import MessageHeaderKey as Header
from nvflare.fuel.f3.cellnet.defs import MessagePropKey as Prop
from nvflare.fuel.f3.endpoint import Endpoint
from nvflare.fuel.f3.message import Message

from afed_lightning.errors import InputError
from afed_lightning.sites.cell import is_plain, split_address

PLAIN = {
    **{Header.ORIGIN: "north", Header.FROM_CELL: "north", Header.DESTINATION: "server", Header.MSG_TYPE: "req"},
    **{Header.CHANNEL: "afed", Header.TOPIC: "afed", Header.PAYLOAD_ENCODING: "bytes", Header.SECURE: False},
}


def arriving(changes=(), endpoint="north", certificate="north"):
    message = Message(PLAIN | dict(changes), b"content")
    message.set_prop(Prop.ENDPOINT, Endpoint(endpoint))
    message.set_prop(Prop.COMMON_NAME, certificate)
    return message


@pytest.mark.parametrize(
    "message",
    [
        pytest.param(arriving({Header.ORIGIN: "south"}), id="another origin"),
        pytest.param(arriving({Header.FROM_CELL: "south"}), id="relayed"),
        pytest.param(arriving({Header.DESTINATION: "south"}), id="for another site"),
        pytest.param(arriving({Header.PAYLOAD_ENCODING: "fobs"}), id="an object"),
        pytest.param(arriving({Header.CONN_URL: "grpc://127.0.0.1:1"}), id="an address to dial"),
        pytest.param(arriving({Header.CHANNEL: "credential_manager"}), id="a channel of FLARE's own"),
        pytest.param(arriving(certificate="south"), id="another certificate"),
        pytest.param(arriving(endpoint="north.child"), id="a child cell"),
    ],
)
def test_a_cell_takes_only_plain_bytes_from_its_authenticated_peer(message):
    assert is_plain(arriving(), "server")
    second = {Header.ORIGIN: "north_2", Header.FROM_CELL: "north_2"}
    assert is_plain(arriving(second, endpoint="north_2"), "server")
    assert not is_plain(message, "server")


@pytest.mark.parametrize("address", ["hub", "hub:0", "hub:70000", "https://hub:443", "hub:443?secure=false"])
def test_an_address_is_a_host_and_a_port_and_nothing_else(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        split_address(address, "serve.address")


def test_flares_runtime_is_imported_only_for_whoever_uses_it():
    code = (
        "import sys, afed_lightning.sites.cell\n"
        "assert 'nvflare.job_config' not in sys.modules\n"
        "from nvflare import FedJob"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
