"""A hold keeps records and their inputs from erasure and retention, until it is released."""

import pytest
import sqlalchemy as sa

from factbus.features.inputs.tables import kept_inputs
from tests.features.privacy.test_reach import erase, place, rows_holding
from tests.features.privacy.test_retention import run_for
from tests.support.facts import an_event
from tests.support.inputs import a_step, keep, read_input

HOLDS = "/v1/privacy/holds"
LETTER = {"to": "Kim Canary"}


async def hold(server, name="case", **conditions):
    return await server.owner.ok("POST", HOLDS, {"name": name, **conditions})


async def left(server, *types):
    """The ids of the events that still have their payloads."""
    events = [event for type in types or ["tool.proposed"] for event in await server.owner.events(type)]
    return {event.get("event_id") or event["ID"] for event in events}


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        ({"execution": "run-1"}, {"own", "child", "grandchild", "session"}),
        ({"actor": "Billing"}, {"own", "child", "grandchild", "session", "charged"}),
        ({"actor": "agent:helper", "since": "2026-02-01T00:00:00Z"}, {"grandchild"}),
        ({"actor": "ana@example.test"}, {"hers", "joined"}),
        ({"actor": "latecomer"}, {"hers", "joined"}),
        ({"until": "2026-02-01T00:00:00Z"}, {"own", "child"}),
    ],
)
@pytest.mark.settings(retain="90d")
@pytest.mark.one_database
async def test_what_a_hold_keeps_of_records_that_arrive_later(server, conditions, kept):
    await hold(server, **conditions)
    january, february = "2026-01-31T23:59:59Z", "2026-02-01T00:00:00Z"
    await server.owner.publish(
        a_step("own", time=january),
        a_step("child", run="run-2", actor="agent:helper", parent_execution_id="run-1", time=january),
        a_step("grandchild", run="run-3", actor="agent:helper", parent_execution_id="run-2", time=february),
        a_step("hers", run="run-4", actor="user:Ana@example.test", time=february),
        a_step("joined", run="run-4", actor="agent:latecomer", time=february),
        an_event(id="session", SessionRef="run-1"),
        an_event(id="charged", AgentRef="billing"),
        an_event(id="other"),
    )
    await run_for(server, days=91)
    assert await left(server, "tool.proposed", "cost.sampled") == kept


@pytest.mark.settings(retain="90d")
async def test_retention_catches_up_once_the_last_hold_is_released(server):
    await keep(server.owner, "held", LETTER, actor="user:ana")
    await keep(server.owner, "free", {"to": "nobody"}, run="run-2")
    asked = {"action": "refund", "subject_kind": "tool", "subject_ref": "INV-7", "execution_id": "run-1"}
    await server.owner.ok("POST", "/v1/m/governance/approvals", asked)
    first, _ = await hold(server, execution="run-1"), await hold(server, "second case", execution="run-1")
    await run_for(server, days=91)
    await server.owner.ok("DELETE", f"{HOLDS}/{first['id']}")
    await server.restart()
    await run_for(server, hours=1)
    assert (await left(server), await read_input(server.owner, LETTER)) == ({"held"}, LETTER)
    assert len(await server.owner.events("approval.requested")) == 1
    pseudonym = (await erase(server, "user:ana", dry_run=True))["pseudonym"]
    whois = f"/v1/privacy/pseudonyms/{pseudonym}"
    assert (await server.owner.ok("GET", whois))["identity"] == "user:ana"

    await server.restart(retain="200d")
    await server.owner.ok("DELETE", f"{HOLDS}/second case")
    await run_for(server, hours=1)
    assert await left(server) == {"held"}
    await run_for(server, days=110)
    assert await left(server) == set()
    assert await server.services.store.read(lambda tx: tx.rows(sa.select(kept_inputs))) == []
    assert (await server.owner.get(whois)).status_code == 404


async def test_an_erasure_says_what_a_hold_kept_back_and_the_release_says_what_to_repeat(server, cli):
    await keep(server.owner, "letter", LETTER)
    await server.owner.publish(
        an_event(id="held", SessionRef="run-1", Actor="Kim Canary"), an_event(Actor="Kim Canary")
    )
    assert "No run has this id" not in (await cli("holds", "create", "case 12/b", "--execution", "run-1")).err
    assert "No run has this id" in (await cli("holds", "create", "mistyped", "--execution", "rnu-1")).err

    dry = await cli("erase", "Kim Canary", "--dry-run")
    assert "Would erase 1 payload" in dry.out
    assert "The hold case 12/b would keep back 1 payload and 1 input." in dry.out
    erased = await erase(server, "Kim Canary")
    assert [erased[name] for name in ("records", "inputs", "held", "held_inputs")] == [1, 0, 1, 1]
    assert (await left(server, "cost.sampled"), await read_input(server.owner, LETTER)) == ({"held"}, LETTER)

    assert (await cli("holds", "release", "mistyped", "--json")).json["erasures_to_repeat"] == []
    advice = (await cli("holds", "release", "case 12/b")).out.splitlines()[-1].split()
    assert advice == ["factbus", "erase", erased["pseudonym"]]
    assert "Erased 1 kept input." in (await cli(*advice[1:])).out
    assert await read_input(server.owner, LETTER) == "input_erased"
    assert await rows_holding("kim canary", server) == []
    assert (await cli("holds", "--json")).json == []


async def test_a_restore_repeats_holds_and_erasures_in_their_order(server, cli, tmp_path):
    early = {"to": "Lee Early"}
    await keep(server.owner, "letter", LETTER)
    await keep(server.owner, "early", early)
    released = await hold(server, "released", execution="run-9")
    await cli("backup", tmp_path / "backup.zip", *place(server))
    await server.owner.ok("DELETE", f"{HOLDS}/{released['id']}")
    await erase(server, "Lee Early")
    placed = await hold(server, actor="billing", since="2020-01-01T00:00:00+02:00")
    erased = await erase(server, "Kim Canary")
    await server.stop()

    assert (await cli("restore", tmp_path / "backup.zip", "--replace", "--accept", *place(server))).code == 0
    await server.restart()
    assert [await read_input(server.owner, each) for each in (LETTER, early)] == [LETTER, "input_erased"]
    assert [each["id"] for each in (await server.owner.ok("GET", HOLDS))["items"]] == [placed["id"]]
    assert (await server.owner.ok("DELETE", f"{HOLDS}/{placed['id']}"))["erasures_to_repeat"] == [erased["pseudonym"]]


@pytest.mark.one_database
async def test_a_hold_that_is_unclear_is_refused(server):
    await hold(server)
    backwards = {"since": "2026-02-01T00:00:00Z", "until": "2026-01-01T00:00:00Z"}
    for body, field in [
        ({"name": "case"}, "name"),
        ({"name": "b", "actor": " "}, "actor"),
        ({"name": "b", "execution": ""}, "execution"),
        ({"name": "b", "since": "2026-01-01T00:00:00"}, "since"),
        ({"name": "b", "since": "0001-01-01T00:00:00+02:00"}, "since"),
        ({"name": "b", **backwards}, "until"),
    ]:
        assert (await server.owner.post(HOLDS, json=body)).json()["error"]["field"] == field
    assert (await (await server.caller("editor")).delete(f"{HOLDS}/case")).status_code == 403
    assert (await (await server.tenant("other")).delete(f"{HOLDS}/case")).status_code == 404
