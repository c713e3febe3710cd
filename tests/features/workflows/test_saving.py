"""A workflow that cannot run is refused when it is saved, and a dry run changes nothing."""

import json
import re

import pytest

from factbus import AsyncClient
from factbus.features.workflows.api import LIFECYCLE
from factbus.features.workflows.steps import KINDS
from tests.support.manual import manual_page
from tests.support.workflows import WORKFLOWS, save, step

ITEM = "${a.work_item_id}"
CREATE = step("a", "work-create", title="Fix it")

FAULTS = [
    ([step("z"), step("a", after=["b"]), step("b", after=["a"])], "steps[1].depends_on", "a → b → a"),
    ([step("a", after=["a"])], "steps[0].depends_on", "a → a"),
    ([step("a", after=["ghost"])], "steps[0].depends_on", "ghost"),
    ([step("a"), step("a")], "steps[1].ref", "taken"),
    ([step("a", "shell", command="ls")], "steps[0].kind", "work-create"),
    ([step("a", label="x", type="cost.sampled")], "steps[0].config.type", "{label}"),
    ([step("a", label="x" * 201)], "steps[0].config.label", "200"),
    ([step("a", label="${input.secret}")], "steps[0].config", "no references"),
    ([step("a", "wait", seconds=-1)], "steps[0].config.seconds", ">= 0"),
    ([step("a", "work-create", title="x\0")], "steps[0].config.title", "Step a"),
    ([CREATE, step("b", "work-assign", work_item_id=ITEM, owner="agent:x")], "steps[1].config", "depends_on"),
    ([CREATE, step("b", "work-wait-ack", ["a"], message_id="${a.message_id}")], "steps[1].config", "work_item_id"),
    ([CREATE, step("b", "work-transition", ["a"], work_item_id=ITEM, command="x")], "steps[1].config.command", "one"),
    ([step(f"s{number}") for number in range(51)], "steps", "50"),
    ([], "steps", "1"),
]


@pytest.mark.one_database
async def test_each_fault_is_named(owner):
    for steps, field, words in FAULTS:
        answer = await owner.post(WORKFLOWS, json={"name": "flow", "steps": steps})
        error = answer.json()["error"]
        assert (answer.status_code, error["field"]) == (400, field)
        assert words in error["message"] + error.get("hint", "")
    assert (await owner.ok("GET", WORKFLOWS))["items"] == []


@pytest.mark.one_database
async def test_yaml_is_taken_unless_it_is_broken_or_could_explode(owner):
    async def post(text):
        return await owner.post(WORKFLOWS, content=text, headers={"Content-Type": "application/yaml"})

    assert (await post("name: flow\nsteps:\n- {ref: a, kind: wait, config: {seconds: 1}}")).status_code == 201
    for text in "name: [", "a: &a [1]\nb: *a", "[" * 50_000, "a: !!python/name:os.system", 'name: "\\ud800"', "":
        assert (await post(text)).status_code == 400
    assert (await post("#" * 300_000)).status_code == 413


async def test_a_dry_run_meets_the_real_checks_and_leaves_no_trace(owner):
    workflow = await save(
        owner,
        CREATE,
        step("early", "work-transition", ["a"], work_item_id=ITEM, command="item.complete"),
        step("never", after=["early"]),
        step("gate", "approval-gate", ["a"]),
        step("later", after=["gate"]),
        step("signal"),
    )
    before = await owner.events()
    tried = await owner.ok("POST", f"{WORKFLOWS}/{workflow['id']}/dry-run")
    assert {it["ref"]: it["outcome"] for it in tried["steps"]} == {
        "a": "succeeds",
        "signal": "succeeds",
        "early": "fails",
        "never": "skipped",
        "gate": "waits",
        "later": "unknown",
    }
    assert not tried["ok"]
    assert await owner.events() == before
    for path in "/v1/m/sessions/work-items", "/v1/m/governance/approvals", f"{WORKFLOWS}/runs":
        assert (await owner.ok("GET", path))["items"] == []
    await save(owner, CREATE)
    assert (await owner.events())[-1]["Seq"] == before[-1]["Seq"] + 1


@pytest.mark.one_database
async def test_saving_and_running_need_an_editor_of_the_same_tenant(server, owner):
    path = f"{WORKFLOWS}/{(await save(owner, step('a')))['id']}"
    viewer = await server.caller("viewer")
    assert (await viewer.get(path)).status_code == 200
    for caller, status in (viewer, 403), (await server.caller("agent"), 403), (await server.tenant("acme"), 404):
        for answer in (
            await caller.post(f"{path}/runs"),
            await caller.post(f"{path}/dry-run"),
            await caller.delete(path),
        ):
            assert answer.status_code == status
    assert (await owner.post(f"{path}/runs", headers={"If-Match": '"2"'})).status_code == 412


@pytest.mark.one_database
async def test_the_commands_take_a_file_from_check_to_a_finished_run(cli, tmp_path):
    file = tmp_path / "release.json"
    file.write_text(
        json.dumps({"steps": [step("a", "work-create", title="Ship ${input.v}")]}, indent="\t"), "utf-8-sig"
    )
    assert "Nothing was changed" in (await cli("workflows", "check", file, "--input", "v=4.2")).out
    assert "release" in (await cli("workflows", "create", file)).out
    assert "input v is missing" in (await cli("workflows", "run", "release")).err
    run = (await cli("workflows", "run", "release", "--input", "v=4.2", "--wait", "--json")).json
    assert "work_item_id" in (await cli("workflows", "status", run["id"])).out
    failing = "steps: [{ref: a, kind: work-message, config: {recipient: nobody, content: Hi}}]"
    assert "version 2" in (await cli("workflows", "update", "release", "-", stdin=failing)).out
    for option in "--dry-run", "--wait":
        ran = await cli("workflows", "run", "release", option)
        assert (ran.code, "names nobody" in ran.out) == (1, True)
    assert "work-message" in (await cli("workflows", "show", "release")).out
    assert [it["status"] for it in (await cli("workflows", "runs", "release", "--json")).json] == [
        "failed",
        "succeeded",
    ]
    assert (await cli("workflows", "cancel", run["id"])).code == 1
    await cli("workflows", "delete", "release")
    assert (await cli("workflows", "list", "--json")).json == []


@pytest.mark.one_database
async def test_the_docs_example_runs_and_they_list_every_kind_and_move(server, tmp_path):
    page = manual_page("workflows")
    assert LIFECYCLE.markdown() in page
    assert [kind for kind in KINDS if f"| `{kind}` |" not in page] == []
    dana, bot = await server.caller("approver", user="dana"), await server.caller("agent", agent="releaser")
    async with (
        AsyncClient(server.url, server.owner_token, spool=tmp_path / "owner.db") as owner,
        AsyncClient(server.url, bot.token, spool=tmp_path / "bot.db") as agent,
    ):
        workflow = await owner.workflows.create(re.search("```yaml\n(.*?)```", page, re.DOTALL)[1])
        assert (await owner.workflows.dry_run(workflow.id, {"version": "4.2"})).ok
        run = await owner.workflows.run(workflow.id, {"version": "4.2"})
        while not (gate := (await owner.workflows.get_run(run.id, wait=0.05)).steps[0].output):
            pass
        await dana.ok("POST", f"/v1/m/governance/approvals/{gate['approval_id']}/decisions", {"decision": "approve"})
        [message] = await agent.messages.inbox(wait=20)
        await agent.messages.ack(message.id)
        assert (await owner.workflows.get_run(run.id, wait=20)).status == "succeeded"
