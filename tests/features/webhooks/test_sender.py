"""One POST at a time against hostile receivers. Only 127.0.0.1 is allowed; 127.0.0.2 stands for a forbidden host."""

import asyncio
import shutil
import socket
import subprocess
from email.utils import formatdate
from ipaddress import ip_network
from time import time

import pytest

from factbus.access.addresses import AddressGuard, parse_url
from factbus.access.egress import Egress
from factbus.features.webhooks.sender import ConnectionPool, WebhookDialler
from tests.support.programs import installed
from tests.support.receiver import answer, endless, hang, reset


class Names:
    """A resolver that gives its answers in turn, then the last for ever."""

    def __init__(self):
        self.answers = [["127.0.0.1"]]

    async def __call__(self, host):
        found = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if not found:
            raise socket.gaierror
        return found


@pytest.fixture
async def sender(authority):
    sender = WebhookDialler(Egress(AddressGuard([ip_network("127.0.0.1/32")], Names()), ca_file=authority.file))
    yield sender
    sender.close()


@pytest.fixture
async def forbidden(receiver, start_receiver):
    listener = await start_receiver(host="127.0.0.2", port=receiver.port)
    yield listener
    await asyncio.sleep(0.01)
    assert listener.connections == 0


async def post(sender, url, timeout=10, body=b"{}"):
    return await ConnectionPool(sender, parse_url(url)).post(body, ["Content-Type: application/json"], timeout)


@pytest.mark.parametrize("reply", [204, 200, answer(202, b"<html>queued</html>", content_type="text/html")])
async def test_any_2xx_is_a_success_whatever_its_body(sender, receiver, reply):
    receiver.answers(reply)
    assert (await post(sender, receiver.url)).delivered
    assert len(receiver.requests) == 1


async def test_a_large_body_goes_at_once_and_connections_are_reused(sender, receiver):
    channel = ConnectionPool(sender, parse_url(receiver.url))
    for _ in range(3):
        await channel.post(b"x" * 2_000_000, [], 10)
    assert [len(request.body) for request in receiver.requests] == [2_000_000] * 3
    assert "expect" not in receiver.requests[0].headers
    assert receiver.connections == 1


@pytest.mark.parametrize("status", [200, 503])
async def test_an_endless_body_is_cut_off_and_the_status_line_decides(sender, receiver, status):
    receiver.answers(endless(status))
    assert (await post(sender, receiver.url, timeout=3600)).status == f"http_{status}"


async def test_one_deadline_covers_a_dripping_body_and_a_silent_receiver(sender, receiver):
    receiver.answers(endless(200, b"x", pause=0.02), hang)
    assert (await post(sender, receiver.url, timeout=0.5)).delivered
    assert (await post(sender, receiver.url, timeout=0.1)).status == "timeout"


async def test_the_deadline_covers_the_name_lookup_too(sender):
    sender.egress.guard.resolver = lambda host: asyncio.Event().wait()
    assert (await post(sender, "http://hooks.test/", timeout=0.05)).status == "timeout"


async def test_retry_after_is_read_in_both_forms(sender, receiver):
    later = formatdate(time() + 600, usegmt=True)
    receiver.answers(answer(429, retry_after=3), answer(503, retry_after=later), answer(503, retry_after="soon"))
    channel = ConnectionPool(sender, parse_url(receiver.url))
    seconds, date, nonsense = [(await channel.post(b"{}", [], 10)).retry_after_seconds for _ in range(3)]
    assert (seconds, nonsense) == (3, 0)
    assert 570 < date <= 600


async def test_network_faults_each_have_a_reason_and_are_worth_retrying(sender, receiver, start_receiver, authority):
    misnamed = await start_receiver(tls=authority.serving("other.test"))
    receiver.answers(reset)
    sender.egress.guard.resolver.answers = [[]]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = ["http://hooks.test/", f"http://127.0.0.1:{closed.getsockname()[1]}/", receiver.url, misnamed.url]
        outcomes = [await post(sender, url) for url in urls]
    for outcome, word in zip(outcomes, ["resolve", "refused", "reset", "certificate"], strict=True):
        assert (outcome.status, outcome.worth_retrying) == ("network", True)
        assert word in outcome.reason


async def test_the_ca_file_adds_to_the_systems_roots(sender, start_receiver, authority):
    named = await start_receiver(tls=authority.serving("hooks.test"))
    url = f"https://hooks.test:{named.port}/"
    assert (await post(sender, url)).delivered
    assert len(sender.egress.tls.get_ca_certs()) > 10

    trusting_nobody = WebhookDialler(Egress(sender.egress.guard))
    assert "certificate" in (await post(trusting_nobody, url)).reason
    trusting_nobody.close()


async def test_the_roots_in_ssl_cert_dir_are_trusted(sender, tls_receiver, authority, tmp_path, monkeypatch):
    shutil.copy(authority.file, tmp_path)
    subprocess.run([installed("openssl"), "rehash", tmp_path], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path / 'missing'}:{tmp_path}")
    trusting = WebhookDialler(Egress(sender.egress.guard))
    assert (await post(trusting, tls_receiver.url)).delivered
    trusting.close()


@pytest.mark.parametrize("status", [302, 307])
async def test_a_redirect_is_final_and_not_followed(sender, receiver, forbidden, status):
    receiver.answers(answer(status, location=forbidden.url))
    outcome = await post(sender, receiver.url)
    assert (outcome.status, outcome.worth_retrying) == (f"http_{status}", False)


@pytest.mark.parametrize("host", ["127.0.0.2", "2130706434", "127.2", "0x7f000002", "[::ffff:127.0.0.2]"])
async def test_a_forbidden_address_is_never_dialled(sender, forbidden, host):
    assert (await post(sender, f"http://{host}:{forbidden.port}/")).status == "address_refused"


async def test_a_name_that_is_rebound_after_its_check_is_refused(sender, forbidden):
    sender.egress.guard.resolver.answers = [["127.0.0.1"], ["127.0.0.2"]]
    target = await sender.egress.guard.check(f"http://hooks.test:{forbidden.port}/")
    assert (await post(sender, target.url)).status == "address_refused"


async def test_there_is_no_falling_back_to_a_forbidden_address(sender, start_receiver):
    sender.egress.guard.resolver.answers = [["127.0.0.1", "127.0.0.2"]]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        forbidden = await start_receiver(host="127.0.0.2", port=closed.getsockname()[1])
        assert (await post(sender, f"http://hooks.test:{forbidden.port}/")).status == "network"
    assert forbidden.connections == 0


def raw(*pieces, then_close=False):
    async def write(reader, writer):
        for piece in pieces:
            writer.write(piece)
            await writer.drain()
        if then_close:
            writer.close()

    return write


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (raw(b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n"), "http_204"),
        (raw(b"HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"), "http_200"),
        (raw(b"HTTP/1.0 200 OK\r\n\r\nthanks", then_close=True), "http_200"),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ncut", then_close=True), "http_200"),
        (raw(b"HTTP/1.1 200 OK\nContent-Length: 0\n\n"), "http_200"),
        (raw(b"HTTP/1.1 503 Busy\r\nnot a header\r\n\r\n"), "http_503"),
        (raw(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2**20), "http_200"),
        (raw(b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"), "network"),
        (raw(b"HTTP/1.1 100 Continue\r\n\r\n" * 50_000), "network"),
        (raw(b"220 mail.test ESMTP\r\n"), "network"),
    ],
)
async def test_however_an_answer_is_framed_its_final_status_line_decides(sender, receiver, reply, status):
    receiver.answers(reply)
    assert (await post(sender, receiver.url, timeout=3600)).status == status


async def test_a_spare_answer_is_not_taken_for_the_next_requests(sender, receiver):
    receiver.answers(raw(b"HTTP/1.1 204 No Content\r\n\r\n" * 2), 503)
    channel = ConnectionPool(sender, parse_url(receiver.url))
    assert [(await channel.post(b"{}", [], 10)).http_status for _ in range(2)] == [204, 503]


async def test_a_kept_connection_that_the_receiver_drops_costs_no_attempt(sender, receiver):
    receiver.answers(200, reset, 200)
    channel = ConnectionPool(sender, parse_url(receiver.url))
    assert [(await channel.post(b"{}", [], 10)).http_status for _ in range(2)] == [200, 200]
    assert receiver.connections == 2


async def test_a_kept_connection_still_has_a_deadline(sender, receiver):
    receiver.answers(200, hang)
    channel = ConnectionPool(sender, parse_url(receiver.url))
    assert [(await channel.post(b"{}", [], seconds)).status for seconds in (3600, 0.05)] == ["http_200", "timeout"]


async def test_the_next_permitted_address_is_tried_when_one_is_dead(sender, receiver):
    sender.egress.guard.allowed = (ip_network("127.0.0.1/32"), ip_network("127.0.0.3/32"))
    sender.egress.guard.resolver.answers = [["127.0.0.3", "127.0.0.1"]]
    assert (await post(sender, f"http://hooks.test:{receiver.port}?to=me")).delivered
    assert (receiver.requests[0].path, receiver.requests[0].headers["host"]) == (
        "/?to=me",
        f"hooks.test:{receiver.port}",
    )


@pytest.mark.parametrize(
    "established",
    [
        b"HTTP/1.1 200 Connection established",
        b"HTTP/1.1 200 OK\r\nContent-Length: 0",
        b"HTTP/1.0 200 OK\r\nContent-Length: 0",
        b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked",
    ],
)
async def test_tls_goes_through_a_proxy_in_a_tunnel_that_is_kept(sender, start_receiver, authority, established):
    proxy, named = await start_receiver(), await start_receiver(tls=authority.serving("hooks.test"))

    async def pipe(reader, writer):
        while chunk := await reader.read(65536):
            writer.write(chunk)
        writer.close()

    async def tunnel(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", named.port)
        writer.write(established + b"\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    proxy.answers(tunnel)
    proxied = WebhookDialler(
        Egress(sender.egress.guard, ca_file=authority.file, proxy=f"http://ops:p%40ss@127.0.0.1:{proxy.port}")
    )
    channel = ConnectionPool(proxied, parse_url("https://hooks.test/in"))
    assert [(await channel.post(b"{}", [], 10)).http_status for _ in range(2)] == [200, 200]
    assert [request.headers["proxy-authorization"] for request in proxy.requests] == ["Basic b3BzOnBAc3M="]
    assert "proxy-authorization" not in named.requests[0].headers
    proxied.close()


async def test_only_a_configured_proxy_is_used(sender, receiver, start_receiver, monkeypatch):
    proxy = await start_receiver()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    await post(sender, receiver.url)
    assert (len(receiver.requests), proxy.connections) == (1, 0)

    monkeypatch.setenv("no_proxy", "*")
    proxied = WebhookDialler(Egress(sender.egress.guard, proxy=f"http://127.0.0.1:{proxy.port}"))
    proxy.answers(200, 403)
    assert (await post(proxied, receiver.url)).delivered
    assert (await post(proxied, "https://hooks.test/")).reason == "The proxy answered 403."
    assert (await post(proxied, "https://127.0.0.2/")).status == "address_refused"
    assert [request.path for request in proxy.requests] == [receiver.url, "hooks.test:443"]
    proxied.close()
