"""An agent that speaks only MCP can share work, under its own token. The client is the official one."""

import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from factbus import AsyncClient
from factbus.features.mcp.tools import Tools, serving
from tests.support.approvals import decide
from tests.support.cli import run_cli
from tests.support.manual import manual_page

pytestmark = pytest.mark.one_database

ITEMS = "/v1/m/sessions/work-items"


class Agent:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text


@pytest.fixture
def agent(server, tmp_path):
    @asynccontextmanager
    async def connect(name):
        token = (await server.caller("agent", agent=name)).token
        async with (
            AsyncClient(server.url, token, spool=tmp_path / f"{name}.db") as facts,
            serving(facts) as tools,
            Client(tools) as client,
        ):
            yield Agent(client)

    return connect


async def ready_item(owner, **fields):
    id = (await owner.ok("POST", ITEMS, {"title": "Fix the build", **fields}))["id"]
    await owner.ok("POST", f"{ITEMS}/{id}/transitions", {"command": "item.ready"})
    return id


async def test_over_stdio_an_agent_finishes_one_item_and_its_exit_frees_the_other(server, owner, tmp_path):
    urgent = await ready_item(owner, priority=5, acceptance=[{"key": "tests", "statement": "The tests pass"}])
    other = await ready_item(owner)
    token = (await server.caller("agent", agent="fixer")).token
    env = {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": token, "XDG_STATE_HOME": str(tmp_path)}
    env["PYTHONPATH"] = ":".join(sys.path)
    command = StdioServerParameters(command=sys.executable, args=["-m", "factbus", "mcp"], env=env)
    async with Client(command) as client:
        fixer = Agent(client)
        assert len((await fixer("list_work"))["items"]) == 2
        assert (await fixer("claim_work"))["item"]["id"] == urgent
        report = {"work_item_id": urgent, "outcome": "submit", "note": "Done"}
        assert "tests" in await fixer.refused("report_work", **report)
        evidence = {"evidence_ref": "ci/41", "evidence": "12 passed"}
        await fixer("evaluate_criterion", work_item_id=urgent, key="tests", state="passed", **evidence)
        assert (await fixer("report_work", **report))["item"]["status"] == "review"
        await fixer("claim_work")
        assert await fixer("claim_work") == {"claimed": False}
    assert (await owner.ok("GET", f"{ITEMS}/{other}"))["status"] == "ready"


async def test_a_handoff_goes_through_the_inbox_and_fences_the_first_agent_out(owner, agent):
    id = await ready_item(owner)
    async with agent("first") as first, agent("second") as second:
        await first("claim_work")
        await first("offer_handoff", work_item_id=id, target="agent:second", note="Yours now")
        [message] = (await second("read_inbox", wait_seconds=10))["messages"]
        assert message["content"] == "Yours now"
        await second("answer_handoff", handoff_id=message["handoff_id"], accept=True)
        assert (await first("get_handoff", handoff_id=message["handoff_id"]))["handoff"]["state"] == "accepted"
        await second("claim_work", work_item_id=id)
        assert [(await it("get_work", work_item_id=id))["held_by_you"] for it in (first, second)] == [False, True]
        assert "stale_fence" in await first.refused("report_work", work_item_id=id, outcome="fail", note="Mine")

        sent = await second("send_message", recipient="first", content="Thanks", work_item_id=id)
        await first("acknowledge_message", message_id=sent["message"]["id"])
        assert (await first("read_inbox"))["messages"] == []
        released = await second("report_work", work_item_id=id, outcome="release", note="Later")
        assert released["item"]["status"] == "ready"
        assert "claim_work" in await second.refused("report_work", work_item_id=id, outcome="block", note="Stuck")


async def test_an_agent_is_told_to_proceed_once_and_only_after_a_yes(server, agent):
    dana = await server.caller("approver", user="dana")
    asking = {"action": "deploy", "subject_kind": "service", "subject_ref": "billing", "reason": "A fix"}
    async with agent("deployer") as deployer:
        for decision, answers in ("approve", [True, False]), ("reject", [False, False]):
            approval = (await deployer("request_approval", **asking))["approval"]
            assert not (await deployer("await_approval", approval_id=approval["id"], wait_seconds=0))["proceed"]
            await decide(dana, approval, decision)
            assert [(await deployer("await_approval", approval_id=approval["id"]))["proceed"] for _ in "12"] == answers


def test_without_a_token_it_does_not_fall_back_on_the_owners(tmp_path):
    (tmp_path / "owner.token").write_text("fb_owner")
    (tmp_path / "server.url").write_text("http://127.0.0.1:1")
    ran = run_cli("mcp", env={"FACTBUS_DATA": tmp_path})
    assert (ran.code, ran.out, "FACTBUS_TOKEN" in ran.err) == (1, "", True)


def test_the_docs_name_every_tool():
    page = manual_page("mcp")
    assert [name for name in vars(Tools) if not name.startswith("_") and f"`{name}`" not in page] == []
