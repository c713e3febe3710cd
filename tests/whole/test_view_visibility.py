"""Roles, policies, tenants and erasure hold in every view, as they do for the events behind it."""

import json

import pytest

from tests.support.facts import an_event, eventually

POLICIES = "/v1/m/governance/policies"
VIEWS = [
    "/v1/m/finops/spend?group_by=actor,session,agent,label:owner",
    "/v1/m/accessgraph/edges",
    "/v1/m/accessgraph/drift",
    "/v1/m/adoption/metrics",
    "/v1/m/security/findings",
]


def about(name, source=None):
    return [
        an_event("cost.sampled", source=source, Actor=name, SessionRef=f"chat/{name}", Labels={"owner": name}),
        an_event("edge.observed", source=source, OriginRef=name),
        an_event("metric.sampled", source=source, SubjectKind="developer", SubjectRef=name, Dimensions={"by": name}),
        an_event("finding.reported", source=source, SubjectRef=name),
    ]


async def forbid(owner, condition):
    cedar = f'forbid(principal, action, resource) when {{ principal.role == "editor" && {condition} }};'
    await owner.ok("POST", POLICIES, {"name": "rule", "kind": "abac", "spec": {"cedar": cedar}})


async def test_a_hidden_source_is_missing_from_every_answer(server, owner):
    await owner.publish(*about("open-name", "shop"), *about("secret-name", "payroll"))
    budget = await owner.ok("POST", "/v1/m/finops/budgets", {"name": "b", "limit_micro_usd": 10**9, "period": "total"})
    editor, stranger = await server.caller("editor"), await server.tenant("other")
    await forbid(owner, 'resource.source == "payroll"')

    for path in VIEWS:
        everything, limited, foreign = [json.dumps(await each.ok("GET", path)) for each in (owner, editor, stranger)]
        assert ("secret-name" in everything, "open-name" in limited) == (True, True), path
        assert ("secret-name" in limited, "-name" in foreign) == (False, False), path
    assert (await editor.ok("GET", VIEWS[0]))["totals"]["calls"] == 1
    assert (await editor.ok("GET", f"/v1/m/finops/budgets/{budget['id']}"))["spent_micro_usd"] == 8100
    assert (await editor.post("/v1/m/finops/budgets", json={"name": "probe", "limit_micro_usd": 9})).status_code == 403
    assert (await stranger.get(f"/v1/m/finops/budgets/{budget['id']}")).status_code == 404


@pytest.mark.one_database
async def test_a_caller_who_may_see_nothing_is_refused_rather_than_shown_nothing(server, owner):
    await owner.publish(*about("someone"))
    producer, viewer, editor = [await server.caller(role) for role in ("producer", "viewer", "editor")]
    await forbid(owner, "true")
    for path in VIEWS:
        statuses = [(await each.get(path)).status_code for each in (producer, viewer, editor)]
        assert statuses == [403, 403 if "accessgraph" in path else 200, 403], path


async def test_erasure_keeps_the_totals_and_leaves_a_placeholder(owner):
    await owner.publish(*about("ann@corp.example"), *about("bob@corp.example"), *about("joann@corp.example"))
    scope = {"actor": "ann@corp.example"}
    await owner.ok("POST", "/v1/m/finops/budgets", {"name": "hers", "limit_micro_usd": 10**9, "scope": scope})
    for person in ("ann@corp.example", "bob@corp.example"):
        await owner.ok("POST", "/v1/privacy/erasures", {"subject": person, "vacuum": False})

    spend, edges, _, metrics = [await owner.ok("GET", path) for path in VIEWS[:4]]
    assert [(group["key"]["actor"], group["calls"]) for group in spend["groups"]] == [
        ("[erased]", 2),
        ("joann@corp.example", 1),
    ]
    assert [(each["origin"], each["count"]) for each in edges["items"]] == [("[erased]", 2), ("joann@corp.example", 1)]
    assert [(each["subject"], each["value"]) for each in metrics["items"]] == [
        ("[erased]", 6),
        ("joann@corp.example", 3),
    ]
    assert "bob@" not in json.dumps([spend, edges, metrics])
    assert (await owner.ok("GET", "/v1/m/finops/budgets"))["items"] == []


@pytest.mark.settings(retain="30d")
async def test_retention_keeps_the_totals_and_the_grants_but_not_the_names(owner, clock):
    old = [
        *about("old@corp.example"),
        an_event("edge.observed", OriginKind="identity", OriginRef="old", ResourceRef="old"),
    ]
    del old[1]
    await owner.publish(*old, *about("new@corp.example"), an_event("edge.observed", Source="policy"))
    clock.advance(days=20)
    await owner.publish(*about("new@corp.example"))
    clock.advance(days=20)

    def swept():
        clock.advance(minutes=20)  # a sweep that was under way when the clock jumped sleeps until the next hour
        return owner.events("ledger.redacted")

    await eventually(swept)

    spend, edges, *_ = answers = [await owner.ok("GET", path) for path in VIEWS]
    assert [(each["key"]["actor"], each["calls"]) for each in spend["groups"]] == [
        ("new@corp.example", 2),
        ("[expired]", 1),
    ]
    assert [(each["origin"], each["count"]) for each in edges["items"]] == [("[expired]", 1), ("new@corp.example", 2)]
    assert "old" not in json.dumps(answers)
    assert len((await owner.ok("GET", VIEWS[1], basis="permitted"))["items"]) == 1
