import pytest

pytestmark = pytest.mark.one_database


async def test_a_token_is_printed_alone_then_works_until_it_is_revoked_by_name(cli):
    token = (await cli("tokens", "create", "wall", "--role", "viewer", "--expires-in", "1d")).out.strip()
    assert (await cli("events", token=token)).code == 0
    listed = (await cli("tokens", "list")).out
    assert ("wall" in listed, token in listed) == (True, False)
    assert (await cli("tokens", "revoke", "wall")).code == 0
    assert (await cli("events", token=token)).code == 1


async def test_a_name_that_two_tokens_share_revokes_neither(cli):
    ids = [(await cli("tokens", "create", "ci", "--role", "producer", "--json")).json["id"] for _ in range(2)]
    ran = await cli("tokens", "revoke", "ci")
    assert (ran.code, ids[0] in ran.err, len((await cli("tokens", "list", "--json")).json)) == (1, True, 3)


async def test_an_owner_who_has_locked_themselves_out_recovers_with_the_master_key(server, cli, monkeypatch):
    monkeypatch.setattr("factbus.server.logs.configure_logs", lambda _: None)  # the test's server shares the process
    await cli("tokens", "revoke", "owner")
    assert (await cli("tokens", "list")).code == 1
    recovered = await cli("tokens", "recover", "--data", server.data)
    assert (await cli("tokens", "list", token=recovered.out.strip())).code == 0


async def test_a_new_tenant_comes_with_its_owners_token(cli):
    token = (await cli("tenants", "create", "acme")).out.strip()
    assert {event["Tenant"] for event in (await cli("events", "--json", token=token)).json} == {"acme"}
    assert sorted(tenant["name"] for tenant in (await cli("tenants", "list", "--json")).json) == ["acme", "default"]
