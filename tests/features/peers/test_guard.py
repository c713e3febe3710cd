"""Where calls may go. Only 127.0.0.1 is allowed, and a listener on 127.0.0.2 stands for a forbidden host."""

import asyncio
import ssl

import pytest
import trustme
from starlette.responses import RedirectResponse

from tests.support.bindings import run
from tests.support.peers import Agent, answering
from tests.support.receiver import answer
from tests.support.work import Worker, refusal, refused

pytestmark = pytest.mark.one_database


@pytest.fixture
async def forbidden(start_receiver):
    listener = await start_receiver(host="127.0.0.2")
    yield listener
    assert listener.connections == 0


def resolving(server, *answers):
    """Every name gets these answers in turn, and the last from then on."""
    left = list(answers)

    async def resolve(_host):
        return left.pop(0) if len(left) > 1 else left[0]

    server.services.guard.resolver = resolve


async def outcome(worker, url, protocol="a2a", **fields):
    tool = {"tool": "shout"} if protocol == "mcp" else {}
    await worker.post("/binding-specs", name="peer", protocol=protocol, url=url, **tool, **fields)
    ended = await run(worker, "peer")
    return ended["state"], ended["code"]


async def test_a_forbidden_address_is_refused_however_it_is_spelt(translator, admin, forbidden):
    for host in ("127.0.0.2", "2130706434", "127.2", "0x7f000002", "[::ffff:127.0.0.2]"):
        url = f"http://{host}:{forbidden.port}"
        assert await refused(outcome(admin, url)) == (400, "address_refused")
        translator.interface.url = url
        ended = await run(admin, "translator")
        assert (ended["state"], ended["code"]) == ("failed", "address_refused")


@pytest.mark.parametrize("protocol", ["a2a", "mcp"])
async def test_a_name_that_is_rebound_is_refused(server, admin, forbidden, protocol):
    resolving(server, ["127.0.0.1"], ["127.0.0.2"])
    assert await outcome(admin, f"http://peer.test:{forbidden.port}", protocol) == ("failed", "address_refused")


async def test_a_closed_port_does_not_fall_back_to_a_forbidden_address(server, admin, forbidden):
    resolving(server, ["127.0.0.1", "127.0.0.2"])
    assert await outcome(admin, f"http://peer.test:{forbidden.port}") == ("failed", "unreachable")


async def test_no_redirect_is_followed(translator, admin, receiver, forbidden):
    receiver.answers(answer(302, Location=forbidden.url))
    assert await outcome(admin, receiver.url) == ("failed", "redirected")
    translator.spoil = answering(RedirectResponse(forbidden.url))
    assert await outcome(admin, translator.url) == ("ambiguous", "redirected")


async def test_a_wrong_path_is_named_as_such(translator, tools, admin):
    assert await outcome(admin, f"{translator.url}/elsewhere") == ("failed", "wrong_url")
    assert await outcome(admin, f"{tools.url}x", "mcp") == ("failed", "wrong_url")


async def test_a_credential_goes_to_its_own_origin_and_is_kept_encrypted(server, translator, admin, receiver):
    credential = {"auth_type": "header", "auth_header_name": "X-Key", "auth_value": "open-sesame"}
    assert await outcome(admin, translator.url, **credential) == ("succeeded", "completed")
    assert {headers["x-key"] for headers in translator.headers} == {"open-sesame"}

    translator.interface.url = receiver.url
    assert await outcome(admin, translator.url, **credential) == ("failed", "card_names_another_origin")
    assert receiver.connections == 0
    assert "open-sesame" not in str(await admin.list("/binding-specs", retired=True))
    await server.stop()
    assert not any(b"open-sesame" in file.read_bytes() for file in server.data.glob("factbus.db*"))
    await server.start()


async def test_a_certificate_must_be_trusted_and_name_the_host(start_server, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(roots := tmp_path / "roots.pem")
    authority.issue_cert("peer.test").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "peer.pem")
    async with Agent(ssl_certfile=str(own), ssl_cert_reqs=ssl.CERT_NONE).serving() as peer:
        url = f"https://peer.test:{peer.port}"
        peer.interface.url = f"{url}/rpc"
        resolving(server := await start_server(), ["127.0.0.1"])
        assert await outcome(Worker(server.owner), url) == ("failed", "unreachable")

        await server.restart(ca_file=roots)
        resolving(server, ["127.0.0.1"])
        assert await outcome(Worker(server.owner), f"https://other.test:{peer.port}") == ("failed", "unreachable")
        assert await outcome(Worker(server.owner), url) == ("succeeded", "completed")
        assert peer.headers[-1]["host"] == f"peer.test:{peer.port}"


async def test_only_a_configured_proxy_is_used_and_the_guard_still_holds(
    server, translator, admin, receiver, forbidden, monkeypatch
):
    monkeypatch.setenv("http_proxy", receiver.url)
    monkeypatch.setenv("no_proxy", "")
    assert await outcome(admin, translator.url) == ("succeeded", "completed")
    assert receiver.connections == 0

    await server.restart(proxy=f"http://127.0.0.1:{receiver.port}")
    receiver.answers(403, 403)
    assert await outcome(admin, translator.url) == ("failed", "unauthorized")
    resolving(server, [])
    assert await outcome(admin, "https://peer.test") == ("failed", "unreachable")
    resolving(server, ["127.0.0.1"], ["127.0.0.2"])
    assert await outcome(admin, f"https://peer.test:{forbidden.port}") == ("failed", "address_refused")
    card = f"{translator.url}/.well-known/agent-card.json"
    assert [request.path for request in receiver.requests] == [card, "peer.test:443"]


async def test_one_deadline_covers_an_answer_that_trickles(admin, receiver):
    async def trickle(_reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            writer.write(b" ")
            await writer.drain()
            await asyncio.sleep(0.05)

    receiver.answers(trickle)
    assert await outcome(admin, receiver.url, timeout_seconds=1) == ("failed", "timeout")


async def test_a_url_is_not_repeated_in_its_refusal(admin, receiver):
    error = await refusal(outcome(admin, f"http://user:hunter2@127.0.0.1:{receiver.port}/"))
    assert error.error["field"] == "url"
    assert "hunter2" not in str(error)


async def test_a_peer_on_the_bypass_list_is_called_without_the_proxy(server, translator, admin, receiver):
    await server.restart(proxy=f"http://127.0.0.1:{receiver.port}", proxy_bypass=("127.0.0.1",))
    assert await outcome(admin, translator.url) == ("succeeded", "completed")
    assert receiver.connections == 0
