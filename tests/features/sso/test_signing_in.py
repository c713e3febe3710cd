import html
import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from factbus.access.group_roles import GroupRoles
from factbus.features.sso.profiles import read_profile, refusal_for
from factbus.server.logs import configure_logs
from tests.support.cli import run_cli

pytestmark = pytest.mark.one_database

OIDC = "--oidc-issuer", "https://id.example", "--oidc-client-id", "factbus", "--oidc-client-secret", "hunter2"


async def test_somebody_who_gets_nothing_is_told_why_in_the_browser_and_the_terminal(server, provider, browser, owner):
    provider.add("sales", "sales", "<b>")
    provider.add("unverified", "eng", email_verified=False)
    provider.add("groupless", groups=None)
    nobody = server.using(None)
    for subject, words in [
        ("sales", "None of your groups has a role here."),
        ("unverified", "did not give a verified address"),
        ("groupless", "listed no groups"),
    ]:
        pending = await nobody.ok("POST", "/v1/logins")
        page = await (await browser()).sign_in(subject, pending["url"])
        told = await nobody.post("/v1/logins/collect", json={"ticket": pending["ticket"]})
        assert (page.status_code, told.status_code) == (403, 403)
        assert words in page.text
        assert words in told.json()["error"]["message"]
    assert "you are sales@example.com, in &lt;b&gt;, sales." in (await (await browser()).sign_in("sales")).text
    assert "(access_denied)" in (await (await browser()).sign_in("stranger")).text
    assert len((await owner.ok("GET", "/v1/tokens"))["items"]) == 1


async def test_a_login_needs_its_code_confirmed_and_is_collected_once_within_ten_minutes(
    server, provider, browser, clock
):
    provider.add("dana", "bots")
    nobody, tab = server.using(None), await browser()
    first, cancelled, late = [await nobody.ok("POST", "/v1/logins") for _ in range(3)]

    async def collect(pending):
        return (await nobody.post("/v1/logins/collect", json={"ticket": pending["ticket"]})).json()

    page = await tab.sign_in("dana", first["url"])
    assert await collect(first) == {"signed_in": None}
    forged = await tab.post("/console/sso/confirm", data={"answer": "yes"}, headers={"Sec-Fetch-Site": "cross-site"})
    assert forged.status_code == 403
    await tab.answer(page)
    assert (await collect({"ticket": first["code"]}))["error"]["code"] == "sign_in_expired"
    assert (await collect(first))["signed_in"]["roles"] == ["agent"]
    assert await collect(first) == {"signed_in": None}
    await tab.answer(await tab.sign_in("dana", cancelled["url"]), "no")
    assert (await collect(cancelled))["error"]["code"] == "cancelled"
    assert "has nothing to see in the console" in (await tab.sign_in("dana")).text
    assert (await server.owner.ok("GET", "/v1/m/governance/agents"))["items"] == []
    clock.advance(minutes=11)
    assert (await collect(late))["error"]["code"] == "sign_in_expired"


async def test_groups_give_roles_in_each_tenant_and_roles_add_up(server, provider, browser, login):
    await server.tenant("acme")
    provider.add("dana", "eng", "devs", "finance", "ops")
    tab = await browser()
    choices = html.unescape((await tab.sign_in("dana")).text)
    assert "default, as editor and approver" in choices
    assert "acme, as admin" in choices
    page = await tab.sign_in("dana", f"/console/sso/start?tenant=acme&next={provider.issuer}/")
    assert (str(page.url), "admin in acme" in page.text) == (f"{server.url}/", True)
    dana = await login("dana", tenant="default")
    principal = await server.services.authenticator.authenticate(f"Bearer {dana.token}")
    assert [principal.may(it) for it in ("schemas:write", "governance:approval:admin")] == [True, True]
    assert [principal.may(it) for it in ("tokens:admin", "system:read")] == [False, False]


async def test_a_wrong_client_secret_is_explained_and_never_shown(server, provider, browser):
    provider.add("dana", "eng")
    provider.set(secret="another")
    configure_logs("debug")  # a command in an earlier test may have turned them down
    with capture_logs() as logs:
        page = await (await browser()).sign_in("dana")
    assert "(invalid_client)" in page.text
    assert "Check --oidc-client-id and --oidc-client-secret." in page.text
    logged = str(logs)
    assert "invalid_client" in logged
    assert "s3cret" not in page.text + logged + repr(server.settings)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (OIDC, "--oidc-role is missing"),
        (OIDC[4:], "--oidc-issuer is missing"),
        ((*OIDC, "--oidc-role", "eng"), "is not GROUP=ROLE"),
        ((*OIDC, "--oidc-role", "eng=veiwer"), "The roles are producer"),
        ((*OIDC, "--oidc-role", "eng=viewer,ops=admin"), "names several groups"),
        (("--oidc-issuer", "http://id.example", *OIDC[2:], "--oidc-role", "eng=viewer"), "is not an https://"),
    ],
)
def test_a_wrong_setting_is_refused_at_the_start(options, words, tmp_path):
    ran = run_cli("serve", "--data", tmp_path, "--listen", "127.0.0.1:0", "--grpc-listen", "off", *options)
    assert (ran.code, words in ran.err, "hunter2" in ran.err) == (2, True, False), ran.err


def test_a_group_may_have_any_name():
    roles = GroupRoles([" /org/Platform Team = acme/Admin", "cn=admin,ou=groups=viewer"])
    assert roles.roles_in("acme", ["/org/Platform Team"]) == ["admin"]
    assert roles.roles_in("default", ["/org/Platform Team", "cn=admin,ou=groups"]) == ["viewer"]


def test_claims_are_read_as_providers_send_them():
    def read(id_token, **info):
        return read_profile({"sub": "1", **id_token}, {"sub": "1", **info}, "groups")

    address = {"email": "dana@example.com"}
    assert read(address | {"email_verified": "true"}).address == "dana@example.com"
    assert read(address | {"xms_edov": True}, email="other@example.com").address == "dana@example.com"
    assert read(address).address is None
    assert read(address | {"email_verified": "false"}).address is None
    assert read(address | {"email_verified": True}, **address, email_verified=False).address is None
    assert read({"email_verified": True}, **address).address is None
    assert read({"email": "owner", "email_verified": True}).address is None
    assert read({"groups": ["old"]}, groups="eng").groups == ["eng"]
    assert read({"groups": ["eng", 7, "a\0b"]}).groups == ["eng"]
    overflowing = read(address | {"xms_edov": True, "_claim_names": {"groups": "src1"}})
    assert "so many groups" in refusal_for(overflowing, None, "groups").message


def test_a_server_without_an_issuer_has_no_login_and_never_loads_the_library(tmp_path):
    program = """
import asyncio, pathlib, sys
from factbus.cli import main
from factbus.server.running import run_server
from factbus.server.settings import Settings

async def serve():
    async with run_server(Settings(data=pathlib.Path(sys.argv[1]), listen="127.0.0.1:0", grpc_listen="off")) as server:
        await asyncio.to_thread(main, ["login", server.url])

asyncio.run(serve())
assert not {"authlib", "joserfc"} & sys.modules.keys()
"""
    env = {"FACTBUS_DATA": str(tmp_path / "laptop")}
    ran = subprocess.run([sys.executable, "-c", program, tmp_path], env=env, capture_output=True, text=True)
    assert (ran.returncode, "This server has no single sign-on." in ran.stderr) == (0, True), ran.stderr
