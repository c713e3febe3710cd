"""`factbus bindings` and `client.bindings`."""

import pytest

from factbus import AsyncClient, UnavailableError
from tests.support.peers import lose_reply

pytestmark = pytest.mark.one_database


async def test_the_command_exits_0_only_for_a_success_and_says_what_to_do_next(cli, tools, admin):
    registered = await cli("bindings", "register", "loud", "mcp", tools.url, "--tool", "shout", "--timeout", "30s")
    assert registered.out == "Registered loud, generation 1.\n"
    options = "loud", "--arguments", '{"text": "hey"}', "--wait", "40s"
    done = await cli("bindings", "start", await admin.ready(), *options)
    assert done.code == 0
    assert "HEY" in (await cli(*done.err.partition("factbus ")[2].split())).out

    tools.spoil = lose_reply
    lost = await cli("bindings", "start", await admin.ready(), *options)
    assert (lost.code, "factbus bindings resolve" in lost.err) == (1, True)
    [binding] = (await cli("bindings", "list", "--state", "ambiguous", "--json")).json
    await cli("bindings", "resolve", binding["id"], "succeeded", "--reason", "Its log has it")
    assert "user:owner" in (await cli("bindings", "show", binding["id"])).out

    assert (await cli("bindings", "start", await admin.ready(), "loud", "--arguments", "[1]")).code == 2
    await cli("bindings", "retire", "loud")
    assert [spec["name"] for spec in (await cli("bindings", "peers", "--json")).json] == ["shout"]


async def test_a_peer_can_report_by_command(cli, ada):
    await cli("bindings", "register", "ada", "a2a", "--token-id", ada.caller.token_id)
    opened = await cli("bindings", "open", "ada", "--title", "Our work", "--json", token=ada.caller.token)
    wrote = await cli("bindings", "write", opened.json["id"], "Done", "--state", "succeeded", token=ada.caller.token)
    assert "is succeeded" in wrote.out


async def test_the_sdk_carries_a_conversation(server, translator, admin, tmp_path):
    async with AsyncClient(server.url, server.owner_token, spool=tmp_path / "spool.db") as client:
        bindings = client.bindings
        spec = await bindings.register("t", "a2a", translator.url, auth_type="bearer", auth_value="key")
        asked = await bindings.get((await bindings.start(await admin.ready(), "t", text="Ask me")).id, wait=40)
        assert (await bindings.reconcile(asked.id)).state == "waiting"
        translator.down = True
        with pytest.raises(UnavailableError, match="could not be asked"):
            await bindings.reconcile(asked.id)
        translator.down = False

        await bindings.answer(asked.id, "French")

        assert (await bindings.get(asked.id, wait=40)).state == "succeeded"
        assert translator.headers[-1]["authorization"] == "Bearer key"
        assert [binding.id async for binding in bindings.list(state="succeeded")] == [asked.id]
        assert (await bindings.retire("t")).id == spec.id
        assert [spec.name async for spec in bindings.peers()] == ["translator"]
