"""The coordinator runs in the test's process, and each site in a real one."""

import json
import os
import shutil
import signal
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
from cryptography import x509

from afed_lightning.config.serve import ServeConfig
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.wire import from_bytes
from afed_lightning.sites import keys
from afed_lightning.sites.cell import identity_of
from afed_lightning.sites.hub import Hub
from afed_lightning.sites.job import Job
from afed_lightning.sites.roster import pem
from afed_lightning.sites.transport import open_transport
from tests.sites.consortium import THREE, Consortium
from tests.sites.toy import ADD, ROWS, SCALE, SHIFT


class Toys(Consortium):
    def join(self, site, roster=None, **options):
        return self.start("tests.sites.toy:site", self.address, self.folder / site, roster or self.roster, **options)

    def join_all(self, sites=THREE, **options):
        return [self.join(site, **options) for site in sites]

    @contextmanager
    def transport(self, sites=0, job=None, **settings):
        """Yields once so many sites are present. Only then do the settings apply, so a slow start fails no test."""
        self.said, config = [], ServeConfig(keys=str(self.hub), address=self.address)
        with open_transport(config, job or Job("fit", {}), self.said.append) as transport:
            wait_for_sites(transport, sites)
            transport.hub.gather = lambda: None
            vars(config).update(settings)
            yield transport


def wait_for_sites(transport, count):
    transport.hub._changed.acquire()
    transport.hub._changed.wait_for(lambda: len(transport.hub.present()) >= count, 300)
    transport.hub._changed.release()


def total(transport, times=1, sites=None):
    return transport.request(ADD, {"times": times}, sites)["total"][0]


@pytest.fixture
def toys(tmp_path):
    with Toys(tmp_path, (*THREE, "west")) as consortium:
        yield consortium


def test_masked_responses_differ_between_equal_runs_while_the_sum_is_exact(toys, monkeypatch):
    received, receive = [], Hub.receive

    def record(hub, peer, content):
        if content:
            received[-1].append((identity_of(peer), from_bytes(content)))
        receive(hub, peer, content)

    monkeypatch.setattr(Hub, "receive", record)
    job = Job("fit", {})
    for _ in range(2):
        received.append([])
        with toys.transport(job=job) as transport:
            sites = toys.join_all()
            wait_for_sites(transport, 3)
            assert total(transport, -(2**50)) == -321 * 2**50
            assert transport.round_trips == 2
        assert [site.status() for site in sites] == [0, 0, 0]

    first, second = ({peer: got["masked"] for peer, got in run if "masked" in got} for run in received)
    assert len(first) == 3
    for peer, masked in first.items():
        # The four values under these masks are equal, within a run and between the two.
        assert len({*masked, *second[peer]}) == 8
    entries = {name for run in received for _, got in run for name in got}
    assert entries == {"step", "session", "id", "version", "roster", "signed_key"} | {
        *("digest", "binding", "masked", "layout", "sealed", "seed", "per_site")
    }
    assert {name for _, got in received[0] for name in got.get("per_site", ())} == {"calls"}


def test_a_site_opens_no_port_logs_its_responses_and_shares_no_small_count(toys):
    with toys.transport() as transport:
        north, *_ = toys.join("north", share=True), toys.join("south", share=True), toys.join("east")
        wait_for_sites(transport, 3)
        response = transport.request(ADD, {"times": 2})
        assert [c.status for c in psutil.Process(north.pid).net_connections()] == [psutil.CONN_ESTABLISHED]
    assert {site: own.tolist() for site, own in response["own"].items()} == {"south": [0, 20, 9]}
    assert transport.absent == {"west": "has not joined"}
    assert north.status() == 0
    assert toys.said[0] in north.output
    log = [json.loads(line) for line in (toys.folder / "north/answers.jsonl").read_text().splitlines()]
    assert [entry["event"] for entry in log] == ["consent", "answer", "unmask", "end"]
    assert (log[1]["masked"], log[1]["apart"], log[2]["sites"]) == ({"total": [2] * 4}, {"calls": "1×"}, sorted(THREE))


@pytest.mark.parametrize(("step", "expected"), [("request", 321), ("reveal", 4321)])
def test_the_sum_is_exact_when_a_site_is_killed_in_a_phase(toys, step, expected):
    with toys.transport() as transport:
        toys.join_all(), toys.join("west", fault="SIGKILL", at=step)
        wait_for_sites(transport, 4)
        response = transport.request(ADD, {"times": 1})
        assert response["total"].tolist() == [expected] * 4
        assert set(response["calls"].values()) == {"1×"}
        assert total(transport, 2) == 642
        assert transport.absent == {"west": "lost its connection"}
    assert "west is left out: it lost its connection." in toys.said


def test_a_sum_that_cannot_be_unmasked_waits_for_the_same_sites(toys):
    with toys.transport() as transport:
        toys.join_all(THREE[:2]), toys.join("east", fault="SIGKILL", at="unseal")
        toys.join("west", fault="SIGKILL", at="reveal")
        wait_for_sites(transport, 4)
        pending = ["east", "west"]
        transport.hub.interrupt = lambda: pending and toys.join(pending.pop(0))
        assert total(transport) == 4321


def test_a_site_that_hangs_is_left_out_and_comes_back(toys):
    with toys.transport() as transport:
        _, west = toys.join_all(), toys.join("west", fault="SIGSTOP", at="request")
        wait_for_sites(transport, 4)
        transport.hub.config.timeout = 3
        transport.broadcast(SCALE, {"by": 2})
        assert total(transport) == 642
        assert transport.absent == {"west": "did not answer within 3 s"}
        transport.hub.config.timeout = 60
        transport.broadcast(SHIFT, {"by": 1})
        os.kill(west.pid, signal.SIGCONT)
        wait_for_sites(transport, 4)
        assert total(transport) == 4321 * 2 + 4


def test_a_late_site_gets_the_latest_broadcasts_in_first_told_order(toys):
    with toys.transport() as transport:
        toys.join_all()
        wait_for_sites(transport, 3)
        transport.broadcast(SHIFT, {"by": 5}), transport.broadcast(SCALE, {"by": 10})
        assert total(transport) == (321 + 15) * 10
        transport.broadcast(SHIFT, {"by": 1})
        toys.join("west")
        wait_for_sites(transport, 4)
        assert total(transport) == (4321 + 4) * 10


def test_one_request_is_never_summed_over_two_sets_of_sites(toys):
    job = Job("fit", {})
    with pytest.raises(KeyboardInterrupt), toys.transport(job=job) as transport:  # noqa: PT012
        north, *_ = toys.join_all()
        wait_for_sites(transport, 3)
        assert total(transport) == 321
        west = toys.join("west")
        wait_for_sites(transport, 4)
        assert (total(transport), transport.absent) == (321, {"west": "could not be part of the sum"})
        assert total(transport, 2) == 8642
        west.process.kill()
        west.status()
        assert total(transport, 2) == 8642
        raise KeyboardInterrupt

    # The rule outlives the coordinator and the site's own process.
    north.wait_for("The coordinator is away")
    north.process.kill()
    toys.join("north")
    with toys.transport(3, job, wait=0.2) as transport:
        with pytest.raises(TrainingError, match="answered this request with west before"):
            total(transport, 2)
        assert total(transport, 3) == 963


def test_too_few_sites_pause_the_run_and_then_end_it(toys):
    with toys.transport(wait=0.2) as transport:
        toys.join_all(THREE[:2]), toys.join("east", fault="SIGKILL", at="request")
        wait_for_sites(transport, 3)
        with pytest.raises(TrainingError, match=r"needs 3 sites .* there are 2: east lost its connection"):
            total(transport)
    assert any(line.startswith("Paused") for line in toys.said)


def test_a_site_refuses_a_sum_over_too_few_whatever_the_coordinator_says(toys):
    with toys.transport(wait=0.2) as transport:
        north, *_ = toys.join_all()
        wait_for_sites(transport, 3)
        assert "total" not in transport.request(ADD, {"times": 1}, ["north", "south"])
        transport.hub.job = Job("fit", {}, min_sites=2)
        with pytest.raises(TrainingError):
            total(transport, sites=["north", "south"])
    assert north.status() == 2
    assert "a sum over fewer than 3 sites" in north.output


def test_a_request_outside_the_job_is_refused(toys):
    with toys.transport() as transport:
        north, *_ = toys.join_all()
        wait_for_sites(transport, 3)
        transport.hub.config.wait = 0.2
        with pytest.raises(TrainingError, match=r"north left, saying: .* 'rows', which is not part of the job"):
            transport.request(ROWS)
    assert north.status() == 2


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("cell", "shown only at the site"), ("shape", "another shape"), ("fails", "could not be part of the sum")],
)
def test_a_site_with_a_bad_response_is_left_out_of_the_sum(toys, fault, reason):
    with toys.transport() as transport:
        _, west = toys.join_all(), toys.join("west", fault=fault)
        wait_for_sites(transport, 4)
        response = transport.request(ADD, {"times": 1})
        assert response["total"][0] == 321
        assert ("west" in response["calls"]) == (fault == "fails")
        assert reason in transport.absent["west"]
    assert west.status() == {"cell": 2, "shape": 1, "fails": 0}[fault]
    assert ("Jane Doe" in west.output) == (fault == "cell")
    assert "Jane Doe" not in repr([toys.said, transport.absent])


def test_each_site_that_does_not_belong_is_told_why(toys, tmp_path):
    old = shutil.copy(toys.roster, tmp_path / "old.json")
    keys.remove(toys.hub, "west")
    # The name goes to a new key, and the old certificate must not pass for it.
    keys.admit(toys.hub, [keys.new_site(tmp_path / "new-west", "west")])
    keys.new_coordinator(tmp_path / "other", "localhost")
    keys.admit(tmp_path / "other", [tmp_path / "east/request.pem"])
    with toys.transport() as transport:
        sites = {
            "not on the coordinator's roster": toys.join("west", old),
            "needs the coordinator's current roster.json": toys.join("north", old),
            "runs AFed 0.0.1": toys.join("south", fault="version"),
            "not that of this roster's coordinator": toys.join("east", tmp_path / "other/roster.json"),
        }
        for message, site in sites.items():
            assert (site.status(), message in site.output) == (2, True), site.output
        assert not transport.hub.sessions
    assert all(any(message in line for line in toys.said) for message in list(sites)[:3])


def test_a_site_that_is_removed_during_a_job_is_out_at_once(toys):
    with toys.transport() as transport:
        *_, west = toys.join_all(toys.sites)
        wait_for_sites(transport, 4)
        keys.remove(toys.hub, "west")
        assert (total(transport), transport.absent) == (321, {"west": "was removed from the roster"})
    assert west.status() == 1


def test_a_site_does_not_follow_the_coordinator_into_another_job(toys):
    with pytest.raises(KeyboardInterrupt), toys.transport() as transport:  # noqa: PT012
        north = toys.join("north")
        wait_for_sites(transport, 1)
        raise KeyboardInterrupt
    with toys.transport():
        assert north.status() == 2
    assert "another job" in north.output


def test_a_site_gives_up_when_no_coordinator_answers(toys):
    north = toys.join("north", wait=0.3)
    assert north.status() == 1
    assert f"No coordinator answered at {toys.address}" in north.output


def test_a_port_in_use_is_named(toys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        toys.address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{toys.address}: address already in use"), toys.transport():
            pass


def test_an_expired_certificate_is_named_on_both_sides(toys):
    keys.admit(toys.hub, [toys.folder / site / "request.pem" for site in ("east", "west")], days=-0.5)
    with pytest.raises(InputError, match=r"has 2 that can join\. The certificate of east expired on"), toys.transport():
        pass
    with pytest.raises(InputError, match=r"certificate of 'east' .* expired on"):
        keys.open_site(toys.folder / "east", toys.roster)


def test_the_authoritys_key_is_not_the_one_that_faces_the_network(toys):
    (authority, roster), seen = keys.open_coordinator(toys.hub), []
    (toys.folder / "north.pem").write_text(pem(roster.sites["north"]))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=pem(roster.authority))
    context.load_cert_chain(toys.folder / "north.pem", toys.folder / "north/key.pem")
    context.set_alpn_protocols(["h2"])
    for _ in range(2):
        with toys.transport(), socket.create_connection(("127.0.0.1", toys.address.split(":")[1])) as plain:
            certificate = context.wrap_socket(plain, server_hostname="server").getpeercert(binary_form=True)
        seen.append(x509.load_der_x509_certificate(certificate).public_key())
    assert authority.public_key() != seen[0] != seen[1]


def test_a_second_join_with_one_key_is_refused_unless_the_first_has_hung(toys):
    with toys.transport() as transport:
        north, *_ = toys.join_all()
        wait_for_sites(transport, 3)
        toys.join("north").ends(2, "Another `afed join` is taking part with this site's key")
        assert total(transport) == 321
        os.kill(north.pid, signal.SIGSTOP)
        second = toys.join("north")
        second.wait_for("Joined")
        os.kill(north.pid, signal.SIGCONT)
        north.ends(1, "was replaced by another `afed join` with the same key")
        wait_for_sites(transport, 3)
        assert total(transport, 2) == 642
    assert second.status() == 0


@contextmanager
def proxy(status):
    """A mock on loopback that answers every CONNECT with this status, and connects to nothing."""

    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(status)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_refusing_proxy_is_named_at_once_and_no_proxy_gets_round_it(toys):
    with proxy(403) as address, toys.transport() as transport:
        behind = {"https_proxy": f"http://user:secret@{address}", "no_proxy": ""}
        north = toys.join("north", environment=behind)
        north.ends(2, f"The proxy {address} (https_proxy)")
        assert "add 127.0.0.1 to no_proxy" in north.output
        assert "secret" not in north.output
        north = toys.join("north", environment=behind | {"no_proxy": "127.0.0.1"})
        wait_for_sites(transport, 1)
    assert north.status() == 0


def test_a_proxy_that_cannot_reach_the_coordinator_yet_is_named_but_the_site_waits(toys):
    with proxy(503) as address:
        north = toys.join("north", wait=0.3, environment={"https_proxy": f"http://{address}", "no_proxy": ""})
        north.ends(1, f"(--wait). The proxy {address}")
