"""The SDK's tool calls are on the access map, and sessions can be shown as whose they are."""

import asyncio

import factbus
from tests.features.policies.test_policies import PATH as POLICIES
from tests.features.policies.test_policies import forbid
from tests.support.facts import an_event

EDGES = "/v1/m/accessgraph/edges"


async def edges(caller, **query):
    page = await caller.ok("GET", EDGES, **query)
    return [(it["origin_kind"], it["origin"], it["resource"], it["count"]) for it in page["items"]]


def read_in(session, **fields):
    touched = {"OriginKind": "session", "OriginRef": session, "ResourceRef": "a.py", "Source": "hook"}
    return an_event("edge.observed", source="claude-code", **touched | fields)


async def test_tool_calls_and_effects_reach_the_map_unless_a_policy_hides_their_events(server, tmp_path):
    def work():
        client = factbus.Client(server.url, server.owner_token, spool=tmp_path / "spool")
        with client, client.execution(actor="agent:refunder") as run:
            with run.tool("mcp__crm__find"):
                pass
            with run.tool("refund") as call:
                call.confirm(system="stripe", type="refund", id="re_1")

    await asyncio.to_thread(work)
    found = (await server.owner.ok("GET", EDGES))["items"]
    assert [(it["origin"], it["resource_kind"], it["resource"], it["mode"], it["count"]) for it in found] == [
        ("refunder", "mcp.tool", "crm/find", "unknown", 1),
        ("refunder", "stripe.refund", "re_1", "write", 1),
        ("refunder", "tool", "refund", "unknown", 1),
    ]
    await server.owner.ok("POST", POLICIES, forbid('principal.role == "auditor"', 'action == Action::"audit:read"'))
    assert await edges(await server.caller("auditor")) == []


async def test_sessions_group_by_person_or_agent_and_the_rest_stay_as_they_are(server, owner, cli):
    laptop, fleet = await server.caller("producer", user="ana"), await server.caller("producer")
    await laptop.publish(read_in("s1"), read_in("s2"))
    await fleet.publish(read_in("s3"), read_in("s4", Source="ebpf"), an_event("edge.observed", ResourceRef="t"))
    await owner.ok("GET", EDGES)
    await fleet.publish(an_event(SessionRef="s3", Actor="bo"))
    others = [("agent", "invoice-reviewer", "t", 1), ("session", "s4", "a.py", 1)]
    by_person = [("identity", "ana", "a.py", 2), ("identity", "bo", "a.py", 1), *others]
    assert await edges(owner, group_by="person") == by_person
    assert await edges(owner, group_by="agent") == [("agent", "claude-code", "a.py", 3), *others]
    assert await edges(owner, group_by="person", origin="an*") == by_person[:1]
    cursor = (await owner.ok("GET", EDGES, group_by="person", limit=1))["cursor"]
    assert await edges(owner, group_by="person", cursor=cursor) == by_person[1:]
    assert len(await edges(owner)) == 5

    await owner.publish(read_in("claude-code", OriginKind="agent", Source="policy"))
    drift = (await cli("access", "drift", "--by", "agent", "--json")).json
    assert [edge["origin"] for edge in drift["observed_not_permitted"]] == ["invoice-reviewer", "s4"]

    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "ana"})
    await owner.ok("POST", "/v1/views/access/rebuild")
    assert "ana" not in str(await edges(owner, group_by="person"))
