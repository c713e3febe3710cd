"""OAuth client credentials, and a feed to a stand-in for Sentinel that keeps Azure's documented rules."""

import json
import re
import socket
import subprocess
from base64 import b64decode
from urllib.parse import parse_qsl

import pytest

from tests.features.webhooks.conftest import EVENTING
from tests.support.facts import an_event, eventually
from tests.support.programs import installed
from tests.support.receiver import answer

pytestmark = pytest.mark.one_database

SECRET = "aB8Q~s3cret+&=/value"
SCOPE = "https://monitor.azure.com/.default"
RESERVED_COLUMNS = {"id", "tenantid", "type", "uniqueid", "title"}


class Issuer:
    """A token endpoint. Only its newest token is `valid`."""

    def __init__(self, receiver):
        self.receiver, self.valid = receiver, None
        self.options = {
            "auth_type": "oauth2",
            "auth_value": SECRET,
            "oauth_token_url": receiver.url,
            "oauth_client_id": "app",
            "oauth_scope": SCOPE,
        }
        receiver.decides(self.grant)

    def grant(self, request):
        form = dict(parse_qsl(request.body.decode()))
        wanted = {"grant_type": "client_credentials", "scope": SCOPE, "client_id": "app", "client_secret": SECRET}
        if form != wanted or request.headers["content-type"] != "application/x-www-form-urlencoded":
            refusal = {"error": "invalid_client", "error_description": f"Wrong: {form.get('client_secret')}"}
            return answer(401, json.dumps(refusal).encode())
        self.valid = f"issued.{len(self.receiver.requests)}"
        return answer(
            200, json.dumps({"token_type": "Bearer", "expires_in": "3599", "access_token": self.valid}).encode()
        )

    def admit(self, request):
        return 204 if request.headers["authorization"] == f"Bearer {self.valid}" else 401


@pytest.fixture
async def issuer(start_receiver, receiver):
    issuer = Issuer(await start_receiver())
    receiver.decides(issuer.admit)
    return issuer


async def test_sentinel_is_fed_arrays_of_rows_from_the_command_line(server, cli, issuer, receiver):
    options = [word for name, value in issuer.options.items() for word in (f"--{name.replace('_', '-')}", value)]
    made = await cli(
        "subscriptions", "create", "azure", receiver.url, "--type", "cost.*", "--format", "sentinel", *options
    )
    assert made.code == 0
    assert "Delivered: http_204" in (await cli("subscriptions", "test", "azure")).out
    await server.owner.publish(an_event(), an_event())

    [test], rows = (request.json() for request in await receiver.received(2))
    assert test["EventType"] == "eventing.test"
    for row, event in zip(rows, await server.owner.events("cost.sampled"), strict=True):
        assert (row["EventId"], row["TimeGenerated"], row["Payload"]) == (event["ID"], event["Time"], event["Payload"])
        assert all(re.fullmatch(r"[A-Za-z]\w{,44}", name) and name.lower() not in RESERVED_COLUMNS for name in row)
    assert receiver.requests[1].headers["content-type"] == "application/json"

    shown = (await cli("subscriptions", "show", "azure", "--json")).out
    assert (issuer.receiver.url in shown, SECRET in shown) == (True, False)
    [seen] = (await (await server.caller("viewer")).ok("GET", f"{EVENTING}/subscriptions"))["items"]
    assert seen["oauth_token_url"] == issuer.receiver.url.removesuffix("/hook")
    stored = b"".join(file.read_bytes() for file in server.settings.folder.glob("factbus.db*"))
    assert b"azure" in stored
    assert [text for text in (SECRET, issuer.receiver.url, "issued.") if text.encode() in stored] == []


async def test_one_token_is_shared_until_it_nears_expiry_or_is_revoked(owner, subscribe, issuer, receiver, clock):
    async def send_twenty(total):
        await owner.publish(*(an_event() for _ in range(20)))
        await hook.reaches(delivered=total)
        return len(issuer.receiver.requests)

    hook = await subscribe(**issuer.options)
    assert await send_twenty(20) == 1
    clock.advance(minutes=50)
    assert await send_twenty(40) == 1
    clock.advance(minutes=9, seconds=10)
    assert await send_twenty(60) == 2
    assert len(receiver.requests) == 60
    clock.advance(minutes=1)
    issuer.valid = None
    assert await send_twenty(80) == 3
    assert {found["attempts"] for found in await hook.deliveries()} == {1}


async def test_a_wrong_secret_is_explained_and_loses_nothing(owner, subscribe, issuer, receiver, clock):
    hook = await subscribe(**issuer.options | {"auth_value": "mistyped~secret"})
    await owner.publish(*(an_event(id=str(number)) for number in range(30)))
    waiting = await hook.delivery(event_id="29", last_status="token_refused", status="queued")
    assert waiting["reason"].startswith('The token endpoint answered 401: {"error": "invalid_client"')
    assert "mistyped" not in waiting["reason"]
    assert (len(issuer.receiver.requests), receiver.requests) == (1, [])
    await hook.change(auth_value=SECRET)
    clock.advance(minutes=1)
    await hook.reaches(delivered=30)


async def test_an_odd_answer_from_the_token_endpoint_is_never_used_or_followed(subscribe, issuer, receiver):
    hook = await subscribe(**issuer.options)
    for odd in (
        answer(200, b"<html>Sign in</html>"),
        answer(200, b'{"access_token": "a\\r\\nX-More: b"}'),
        answer(200, b'{"access_token": "a\\n"}'),
        answer(307, location=receiver.url),
        answer(410),
    ):
        issuer.receiver.answers(odd)
        assert (await hook.do("test"))["outcome"] == "token_refused"
    assert receiver.requests == []


async def test_the_client_can_log_in_with_a_header(subscribe, issuer):
    await (await subscribe(**issuer.options, oauth_client_auth="basic")).do("test")
    [request] = issuer.receiver.requests
    assert b64decode(request.headers["authorization"].removeprefix("Basic ")) == b"app:aB8Q~s3cret%2B%26%3D%2Fvalue"
    assert b"client_secret" not in request.body


async def test_the_token_url_is_guarded_and_the_secret_goes_nowhere_new(server, subscribe, issuer, start_receiver):
    async def refused(method, path, body):
        response = await hook.caller.request(method, path, json=body)
        assert response.status_code == 400
        return response.json()["error"]["field"]

    hook, other = await subscribe(**issuer.options), await start_receiver()
    forbidden = await start_receiver(host="127.0.0.2")
    new = {"name": "b", "endpoint": other.url, "event_types": ["*"], **issuer.options}
    for change, field in [
        ({"oauth_token_url": forbidden.url}, "oauth_token_url"),
        ({"oauth_token_url": None}, "oauth_token_url"),
        ({"oauth_client_id": None}, "oauth_client_id"),
        ({"oauth_scope": None, "format": "sentinel"}, "oauth_scope"),
        ({"auth_type": "bearer"}, "auth_type"),
    ]:
        assert await refused("POST", f"{EVENTING}/subscriptions", new | change) == field
    assert await refused("PATCH", hook.path, {"oauth_token_url": forbidden.url, "auth_value": "x"}) == "oauth_token_url"
    assert await refused("PATCH", hook.path, {"oauth_token_url": other.url}) == "auth_value"
    assert await refused("PATCH", hook.path, {"auth_type": "bearer"}) == "auth_value"

    await hook.caller.ok("PUT", hook.path, await hook.caller.ok("GET", hook.path))
    assert (await hook.do("test"))["delivered"]
    moved = await hook.change(endpoint=other.url)
    assert (moved["auth_type"], moved["oauth_token_url"]) == ("none", None)

    hook = await subscribe(**issuer.options)
    await server.restart(allow_endpoint=())
    tested = await server.using(server.owner_token).ok("POST", f"{hook.path}/test")
    assert tested["reason"].startswith("The token endpoint was not reached. 127.0.0.1 is not a public address")
    assert (forbidden.connections, other.connections, len(issuer.receiver.requests)) == (0, 0, 1)


@pytest.fixture
async def tinyproxy(tmp_path):
    """Its URL, with a login, and the file in which it logs each request."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    config, log = tmp_path / "tinyproxy.conf", tmp_path / "tinyproxy.log"
    config.write_text(f'Listen 127.0.0.1\nPort {port}\nBasicAuth ops letmein\nLogFile "{log}"\nTimeout 60\n')
    process = subprocess.Popen([installed("tinyproxy", "tinyproxy-bin"), "-d", "-c", config])

    async def is_listening():
        return log.exists() and "Accepting connections" in log.read_text()

    try:
        await eventually(is_listening)
        yield f"http://ops:letmein@127.0.0.1:{port}", log
    finally:
        process.kill()
        process.wait()


async def test_tokens_and_events_go_through_a_real_proxy_unless_their_host_bypasses_it(
    server, subscribe, issuer, tls_receiver, authority, tinyproxy
):
    async def proxied_in_a_test(**settings):
        await server.restart(proxy=proxy, ca_file=authority.file, **settings)
        before = len(log.read_text())
        assert (await server.using(server.owner_token).ok("POST", f"{hook.path}/test"))["delivered"]
        return re.findall(r"Request \(.*\): (\w+ \S+)", log.read_text()[before:])

    proxy, log = tinyproxy
    tls_receiver.decides(issuer.admit)
    hook = await subscribe(endpoint=tls_receiver.url, **issuer.options)
    through = [f"POST {issuer.receiver.url}", f"CONNECT 127.0.0.1:{tls_receiver.port}"]
    assert await proxied_in_a_test(proxy_bypass=("corp.test",)) == through
    assert await proxied_in_a_test(proxy_bypass=("corp.test,127.0.0.0/8",)) == []
    assert "proxy-authorization" not in issuer.receiver.requests[-1].headers
