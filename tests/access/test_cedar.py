"""Allow-lists, the limits that a maker passes on, and policies that cannot mean what they say."""

import pytest

from factbus.access.cedar import validate_cedar
from factbus.errors import InvalidError

POLICIES, SPEND = "/v1/m/governance/policies", "/v1/m/finops/spend"


def rule(conditions):
    return f'forbid (principal, action == Action::"finops:spend:read", resource) {conditions};'


async def child_of(server, maker, role, name="child"):
    return server.using((await maker.ok("POST", "/v1/tokens", {"name": name, "role": role}))["token"])


@pytest.mark.one_database
@pytest.mark.parametrize(
    "allow_list",
    [
        'unless { principal.role == "auditor" }',
        'when { principal.role != "auditor" }',
        'when { principal.kind != "agent" } unless { principal.name == "auditor" }',
    ],
)
async def test_an_allow_list_admits_those_on_it_and_an_admin_cannot_add_itself(server, owner, allow_list):
    auditor, viewer, admin = [await server.caller(role) for role in ("auditor", "viewer", "admin")]
    await owner.ok("POST", POLICIES, {"name": "auditors", "spec": {"cedar": rule(allow_list)}})
    assert [(await each.get(SPEND)).status_code for each in (auditor, viewer, admin, owner)] == [200, 403, 403, 403]

    refused = await (await child_of(server, admin, "auditor", "auditor")).get(SPEND)
    assert (refused.status_code, "the admin who made this token" in refused.text) == (403, True)


@pytest.mark.one_database
async def test_an_owner_whom_a_policy_singles_out_passes_it_on_to_every_generation(server, owner):
    contractor = await server.caller("owner", name="contractor")
    cedar = rule('when { principal.name == "contractor" } unless { principal.role == "auditor" }')
    await owner.ok("POST", POLICIES, {"name": "contractor", "spec": {"cedar": cedar}})
    grandchild = await child_of(server, await child_of(server, contractor, "owner"), "auditor")
    assert (await grandchild.get(SPEND)).status_code == 403


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (rule('when { resource.type == "cost.sampeld" }'), "Did you mean cost.sampled?"),
        (rule('when { "cost.sampeld" != (resource["type"]) }'), "Did you mean cost.sampled?"),
        (rule('when { ["cost.sampled", "edge.seen"].contains(resource.type) }'), '"edge.seen"'),
        (rule('when { resource.type like "tools.*" }'), '"tools.*"'),
        (rule('when { resource.type == "tool.*" }'), 'write like "tool.*"'),
        (rule('unless { principal . role // who\n == "Auditor" }'), "Did you mean auditor?"),
        (rule('when { principal.kind == "human" }'), "user, agent, service, subscription"),
        ('forbid (principal, action, resource == Resource::"cost");', 'No event type matches "cost"'),
        ("permit (principal, action, resource); // forbid (principal, action, resource);", "no effect"),
        (rule("") + '@id("a") permit (principal, action, resource) when { principal.role == "auditor" };', "no effect"),
    ],
)
def test_a_mistake_is_named_and_does_not_stop_a_stored_policy_being_switched_off(text, said):
    with pytest.raises(InvalidError) as refused:
        validate_cedar(text)
    assert said in str(refused.value)
    validate_cedar(text, is_switching_off=True)


@pytest.mark.parametrize(
    "condition",
    [
        'resource.type == "" || resource.type == "custom.invoice" || resource.type like "custom.*"',
        'resource.type like "tool.*" || resource.type like "*.observed" || principal.role like "a*"',
        r'resource.source == "http://x; permit \" resource.type == \"nothing" && principal.name == "nobody"',
        'true // resource.type == "nothing"\n',
    ],
)
def test_a_sound_policy_is_taken(condition):
    assert validate_cedar("permit (principal, action, resource);" + rule(f"when {{ {condition} }}")) is None
