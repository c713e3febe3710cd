import pytest
import sqlalchemy as sa

from factbus.access.tables import policies
from tests.support.facts import an_event

PATH = "/v1/m/governance/policies"
NO_COSTS = 'forbid (principal, action == Action::"finops:spend:read", resource) when { principal.role == "viewer" };'


def forbid(condition, action="action"):
    return {"name": "rule", "spec": {"cedar": f"forbid (principal, {action}, resource) when {{ {condition} }};"}}


async def visible(caller):
    return [event["ID"] for event in await caller.events("cost.sampled")]


async def test_a_policy_hides_events_until_it_is_disabled_and_each_change_is_announced(server):
    owner, viewer = server.owner, await server.caller("viewer")
    await owner.publish(an_event(id="open"), an_event(id="secret", source="payroll"))
    rule = forbid('principal.role == "viewer" && resource.source == "payroll"', 'action == Action::"finops:spend:read"')
    id = (await owner.ok("POST", PATH, rule))["id"]
    assert (await visible(viewer), await visible(owner)) == (["open"], ["open", "secret"])
    await owner.ok("PUT", f"{PATH}/{id}", rule | {"enabled": False})
    assert await visible(viewer) == ["open", "secret"]
    await owner.ok("DELETE", f"{PATH}/{id}")
    assert [event["Payload"] for event in await owner.events("policy.changed")] == [
        {"PolicyID": id, "Kind": "abac", "Op": op, "Enabled": op == "created"}
        for op in ("created", "updated", "deleted")
    ]


@pytest.mark.one_database
async def test_a_policy_never_widens_a_role(server):
    viewer = await server.caller("viewer")
    await server.owner.ok(
        "POST", PATH, {"name": "all", "spec": {"cedar": f"permit (principal, action, resource); {NO_COSTS}"}}
    )
    await server.owner.publish(an_event("edge.observed"))
    assert await viewer.events("edge.observed") == []


@pytest.mark.one_database
async def test_a_token_stays_under_the_policies_that_limit_its_maker(server):
    admin = await server.caller("admin", name="contractor")
    await server.owner.ok("POST", PATH, forbid('principal.name == "contractor" && resource.type == "cost.sampled"'))
    made = await admin.ok("POST", "/v1/tokens", {"name": "innocent", "role": "viewer"})
    await server.owner.publish(an_event())
    assert await visible(server.using(made["token"])) == []


@pytest.mark.one_database
async def test_a_policy_can_limit_what_a_producer_publishes(server):
    producer = await server.caller("producer")
    await server.owner.ok("POST", PATH, forbid('principal.kind == "service" && resource.type != "cost.sampled"'))
    answer = await producer.ok("POST", "/v1/events", [an_event(), an_event("edge.observed")])
    assert [result["status"] for result in answer["results"]] == ["accepted", "rejected"]


@pytest.mark.one_database
async def test_a_policy_that_fails_to_evaluate_or_to_load_denies_but_an_owner_can_still_mend_it(server):
    owner, store = server.owner, server.services.store
    await owner.publish(an_event(id="cost"))
    id = (await owner.ok("POST", PATH, forbid("9223372036854775807 + 1 < 0")))["id"]
    assert await visible(owner) == []

    def corrupt(tx):
        tx.execute(sa.update(policies).values(spec={"cedar": "not cedar"}))
        store.revise(tx)

    await store.write(corrupt)
    assert await visible(owner) == []
    await owner.ok("DELETE", f"{PATH}/{id}")
    assert await visible(owner) == ["cost"]


@pytest.mark.one_database
@pytest.mark.parametrize(
    "rule",
    [
        forbid("true &&"),
        forbid('principal.team == "x"'),
        forbid("true", 'action == Action::"finops:spend:raed"'),
        forbid("(" * 5000 + "true" + ")" * 5000),
        {"name": "empty", "spec": {"cedar": "// nothing"}},
        {"name": "shapeless", "spec": {"rules": []}},
    ],
)
async def test_a_policy_is_validated_when_it_is_written(owner, rule):
    answer = await owner.post(PATH, json=rule)
    assert (answer.status_code, answer.json()["error"]["field"]) == (400, "spec.cedar")


@pytest.mark.one_database
@pytest.mark.parametrize(
    "condition",
    ["(" * 140 + "true" + ")" * 140, "if true then " * 700 + "true" + " else true" * 700, "1" + "-1" * 8000 + "<0"],
    ids=["brackets", "conditions", "sums"],
)
async def test_the_deepest_policies_that_are_taken_do_not_crash_the_server(owner, condition):
    await owner.publish(an_event())
    await owner.ok("POST", PATH, forbid(condition))
    assert await visible(owner) == []


@pytest.mark.one_database
async def test_a_policy_is_written_switched_off_replaced_and_deleted(server, cli, tmp_path):
    await server.owner.publish(an_event())
    viewer = await server.caller("viewer")
    (tmp_path / "rule.cedar").write_text(NO_COSTS, "utf-8-sig")
    assert (await cli("policies", "create", "no-costs", tmp_path / "rule.cedar")).code == 0
    assert await viewer.events("cost.sampled") == []
    assert NO_COSTS in (await cli("policies", "show", "no-costs")).out

    await cli("policies", "disable", "no-costs")
    assert len(await viewer.events("cost.sampled")) == 1
    assert (await cli("policies", "update", "no-costs", "-", stdin="forbid (")).code == 1
    updated = await cli("policies", "update", "no-costs", "-", "--json", stdin=NO_COSTS.replace("viewer", "editor"))
    assert (updated.json["enabled"], "editor" in updated.json["spec"]["cedar"]) == (False, True)
    await cli("policies", "delete", "no-costs")
    assert (await cli("policies", "list", "--json")).json == []
