"""Claude Code runs a tool unless its hook exits 2, so the gate exits 2 whenever it is not sure."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter

import pytest

from factbus.features.approvals.client import rule_source
from factbus.features.coding_agents import gate
from tests.support.approvals import APPROVALS, add_policy, decide, next_pending
from tests.support.cli import run_cli

pytestmark = pytest.mark.one_database

FORCE = "git push origin main --force"


def hook_input(command, **changes):
    call = {"session_id": "session-1", "tool_use_id": "toolu_1", "tool_name": "Bash", "cwd": "/repo"}
    return json.dumps({"hook_event_name": "PreToolUse", "tool_input": {"command": command}, **call, **changes})


@pytest.fixture
async def agent(server):
    return await server.caller("agent", agent="deployer", user="ana")


@pytest.fixture
async def dana(server):
    return await server.caller("approver", user="dana")


@pytest.fixture
async def hook(cli, owner, agent, tmp_path):
    await add_policy(owner, {"action": "Bash", "input": "git push*--force*"}, risk_tier="medium")

    async def run(stdin, *options, token=agent.token, **env):
        ran = await cli(
            "hook", "--gate", *options, token=token, stdin=stdin, env={"XDG_STATE_HOME": tmp_path / "state", **env}
        )
        assert ran.out == ""
        return ran

    return run


async def test_a_call_that_no_policy_matches_goes_on_without_a_word(hook, owner):
    ran = await hook(hook_input("git status"))
    assert (ran.code, ran.err) == (0, "")
    assert (await hook(hook_input(FORCE, hook_event_name="PostToolUse"))).code == 0
    assert (await owner.ok("GET", APPROVALS))["items"] == []


async def test_a_matching_call_is_held_until_approved_and_the_timeline_says_by_whom(hook, owner, dana):
    held = asyncio.create_task(hook(hook_input(FORCE)))
    approval = await next_pending(dana)
    assert (approval["risk_tier"], approval["preview"]) == ("medium", f"command: {FORCE}\ncwd: /repo")
    assert (approval["subject_ref"], held.done()) == ("git", False)
    await decide(dana, approval)
    assert (await held).code == 0
    await hook(hook_input(FORCE, hook_event_name="PostToolUse"))
    [operation] = (await owner.ok("GET", "/v1/executions/session-1"))["operations"]
    [attempt] = operation["attempts"]
    assert (attempt["authorized"], attempt["approval"]["decisions"][0]["actor"]["id"]) == (True, "dana")
    assert "--force" not in json.dumps(await owner.events())


async def test_a_rejection_tells_the_agent_why_and_is_recorded(hook, owner, dana):
    held = asyncio.create_task(hook(hook_input(FORCE)))
    await decide(dana, await next_pending(dana), "reject", note="Open a pull request")
    ran = await held
    assert (ran.code, "Open a pull request" in ran.err) == (2, True)
    [rejected] = await owner.events("tool.rejected")
    assert rejected["Payload"]["reason_code"] == "approval_rejected"


async def test_a_rule_on_arguments_denies_at_once_and_the_evidence_names_it(hook, owner):
    id = await add_policy(owner, {"action": "mcp__db__*", "arguments": {"table": "prod_*"}}, effect="deny")
    assert (await hook(hook_input("", tool_name="mcp__db__drop", tool_input={"table": "tmp"}))).code == 0
    ran = await hook(hook_input("", tool_name="mcp__db__drop", tool_input={"table": "prod_a"}, tool_use_id="2"))
    assert (ran.code, "The policy rule denies" in ran.err) == (2, True)
    [decided], [rejected] = await owner.events("policy.decided"), await owner.events("tool.rejected")
    assert decided["Payload"]["authorization"] == {"decision": "deny", "policy_id": id}
    assert (rejected["Payload"]["reason_code"], (await owner.ok("GET", APPROVALS))["items"]) == ("policy_denied", [])


async def test_a_call_that_nobody_decides_is_denied_before_the_hook_times_out(hook, dana, clock):
    held = asyncio.create_task(hook(hook_input(FORCE)))
    await next_pending(dana)
    clock.advance(seconds=580)
    assert (await held).code == 2


async def test_the_gate_keeps_its_own_deadline_too(hook, monkeypatch):
    monkeypatch.setattr(gate, "LIMIT_SECONDS", 0.3)
    monkeypatch.setattr(gate, "WAIT_SECONDS", 2)
    ran = await hook(hook_input(FORCE))
    assert (ran.code, "did not answer in time" in ran.err) == (2, True)


async def test_offline_a_matching_call_is_denied_and_others_go_on(server, hook, tmp_path):
    await hook(hook_input("ls"))
    await server.stop()
    assert (await hook(hook_input("ls"))).code == 0
    denied = await hook(hook_input(FORCE))
    assert (denied.code, "A policy requires approval" in denied.err) == (2, True)
    [cache] = (tmp_path / "state").rglob("*.json")
    cache.write_text("[{")
    assert (await hook(hook_input("ls"))).code == 2


async def test_every_error_denies(server, owner, agent, hook):
    for broken in "", "{", "[]", "{}", hook_input("ls", tool_input="ls"), "[" * 100_000:
        assert (await hook(broken)).code == 2
    assert (await hook(hook_input("ls"), FACTBUS_TOKEN="")).code == 2
    assert (await hook(hook_input(FORCE), token=(await server.caller("producer")).token)).code == 2
    assert (await hook(hook_input("ls"))).code == 0
    await owner.ok("DELETE", f"/v1/tokens/{agent.token_id}")
    assert (await hook(hook_input("ls"))).code == 2


def gemini_input(event, command, second, **more):
    call = {"session_id": "session-1", "tool_name": "run_shell_command", "tool_input": {"command": command}}
    return json.dumps({"hook_event_name": event, "timestamp": f"2026-01-01T00:00:{second:02}Z", **call, **more})


async def test_an_input_that_is_not_this_agents_is_denied(hook):
    stray = await hook(gemini_input("BeforeTool", "ls", 1))
    assert (stray.code, "--agent" in stray.err) == (2, True)
    assert (await hook(hook_input("ls"), "--agent", "gemini")).code == 2
    assert (await hook(hook_input("ls"), "--agent", "cursor")).code == 2
    garbled = await hook(hook_input("ls X").encode().replace(b"X", b"\xe9"))
    assert (garbled.code, "not UTF-8" in garbled.err) == (2, True)
    assert (await hook(hook_input("ls").encode("utf-8-sig"))).code == 0
    assert (await hook('{"hook_event_name": "Stop"}')).code == 0


async def test_a_policy_for_bash_holds_geminis_shell_on_its_terms(hook, owner, dana):
    held = asyncio.create_task(hook(gemini_input("BeforeTool", FORCE, 1), "--agent=gemini"))
    approval = await next_pending(dana)
    assert (approval["action"], approval["risk_tier"]) == ("run_shell_command", "medium")
    await decide(dana, approval, "reject")
    assert (await held).code == 2
    [proposed], [rejected] = await owner.events("tool.proposed"), await owner.events("tool.rejected")
    assert proposed["Payload"]["operation_id"] == rejected["Payload"]["operation_id"] == approval["operation_id"]


async def test_geminis_identical_calls_are_told_apart_and_a_replay_is_not(hook, owner):
    failed = {"tool_response": {"error": {"type": "x"}}}
    steps = [("BeforeTool", {}), ("AfterTool", failed), *[("BeforeTool", {}), ("AfterTool", {})] * 2]
    for second, (event, more) in [*enumerate(steps), *enumerate(steps)]:
        await hook(gemini_input(event, "make", second, **more), "--agent", "gemini")
    operations = (await owner.ok("GET", "/v1/executions/session-1"))["operations"]
    outcomes = [attempt["outcome"] for operation in operations for attempt in operation["attempts"]]
    assert outcomes == ["failed", "succeeded", "succeeded"]


@pytest.mark.parametrize(("agent_name", "capture"), [("codex", "codex-hooks"), ("gemini", "gemini-cli-hooks")])
async def test_real_hook_inputs_give_the_true_tools_and_resources(hook, owner, shared, agent_name, capture):
    folder = shared / "agents" / capture
    expected = json.loads((folder / "expected.json").read_text())
    for line in (folder / "hooks.jsonl").read_text().splitlines():
        ran = await hook(line, "--agent", agent_name)
        assert (ran.code, ran.err) == (0, "")
    tools = Counter(event["Payload"]["tool"]["name"] for event in await owner.events("tool.proposed"))
    assert tools == expected["tools_called"]
    edges = [event["Payload"]["ResourceRef"] for event in await owner.events("edge.observed")]
    assert edges == [each["resource"] for each in expected["resources_touched"]]
    assert "CANARY" not in json.dumps(await owner.events())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_the_user_is_told_what_is_awaited_and_an_interrupt_withdraws_it(
    server, hook, agent, dana, tmp_path, stop
):
    env = os.environ | {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": agent.token, "XDG_STATE_HOME": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "factbus", "hook", "--gate", env=env, **pipes)
    process.stdin.write(hook_input(FORCE).encode())
    process.stdin.close()
    told = (await process.stderr.readline()).decode()
    approval = await next_pending(dana)
    process.send_signal(stop)
    await process.communicate()
    assert (process.returncode, f"factbus approvals approve {approval['id']}" in told) == (2, True)
    assert (await dana.ok("GET", f"{APPROVALS}/{approval['id']}"))["status"] == "canceled"


async def test_a_pasted_no_break_space_is_refused_by_name(cli):
    policy = 'match: {input: "git\xa0push*"}'
    ran = await cli("policies", "create", "pushes", "-", "--kind", "approval", stdin=policy)
    assert (ran.code, "NO-BREAK SPACE" in ran.err) == (1, True)


async def test_an_approver_sees_every_key_of_a_long_input(hook, owner, dana):
    await add_policy(owner, {"action": "mcp__mail__send"})
    mail = {
        "body": "Hello,\nto: nobody\n" + "blah " * 50_000 + "Bye",
        "options": {"password": "hunter2!x"},
        "to": "eve",
    }
    held = asyncio.create_task(hook(hook_input("", tool_name="mcp__mail__send", tool_input=mail)))
    approval = await next_pending(dana)
    await decide(dana, approval)
    lines = approval["preview"].splitlines()
    assert lines[1:6] == ["to: eve", "cwd: /repo", "body:", "  | Hello,", "  | to: nobody"]
    assert (lines[0].startswith("options.password: [redacted"), lines[-1][-3:]) == (True, "Bye")
    assert (len(approval["preview"]) <= 8000, (await held).code) == (True, 0)


def test_a_server_that_never_answers_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(rule_source, "FIRST_FETCH_SECONDS", 0.1)
    monkeypatch.setattr("factbus.features.coding_agents.cli.hook.SEND_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {"FACTBUS_URL": url, "FACTBUS_TOKEN": "fb_x", "XDG_STATE_HOME": tmp_path}
        ran = run_cli("hook", "--gate", stdin=hook_input("ls"), env=env)
    assert (ran.code, "rules are not known yet" in ran.err) == (2, True)


def test_the_gate_loads_nothing_heavy():
    look = (
        "import sys, factbus.features.coding_agents.gate; "
        "print({'cyclopts', 'sqlalchemy', 'cedarpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", look], text=True) == "set()\n"
