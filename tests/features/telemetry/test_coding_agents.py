"""Captures of Claude Code, Codex and Gemini CLI give their true values, alone and together with their hooks."""

import json

import pytest

from tests.support.captures import assert_expected, check_capture, load_capture, payloads
from tests.support.otlp import START_NS, attributes, claude_counter, claude_event, send, standing, totals

CAPTURES = {
    "claude-code": "claude-code",
    "claude-code-gate": "claude-code",
    "claude-code-interactive": "claude-code",
    "claude-code-traces": "claude-code",
    "codex": "codex",
    "codex-hooks": "codex",
    "codex-logs": "codex",
    "gemini-cli": "gemini",
    "gemini-cli-hooks": "gemini",
    "gemini-cli-traces": "gemini",
}


@pytest.fixture
def capture(shared):
    def load(name):
        exports, expected = load_capture(shared / "agents" / name)
        if CAPTURES[name] == "codex":
            # Its telemetry has neither the working folder nor the calls that a hook blocked.
            for touched in expected["resources_touched"]:
                touched["resource"] = touched["resource"].removeprefix("/home/dev/project/")
            for tool in expected.pop("tools_denied", []):
                expected["tools_called"][tool] -= 1
            expected["tools_called"] = {tool: count for tool, count in expected["tools_called"].items() if count}
        return exports, expected

    return load


def logged(name, *, at=0, **values):
    record = {"timeUnixNano": str(START_NS + at * 10**9), "attributes": attributes({"event.name": name, **values})}
    return "/v1/logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def gemini_event(name, **values):
    return logged(f"gemini_cli.{name}", **{"session.id": "s1"}, **values)


def codex_event(name, **values):
    return logged(f"codex.{name}", **{"conversation.id": "s1"}, **values)


async def gaps(caller, run="s1"):
    timeline = (await caller.get(f"/v1/executions/{run}")).json()
    return [gap["message"] for gap in timeline["gaps"] if gap["kind"] == "unrecorded_steps"]


@pytest.mark.one_database
@pytest.mark.parametrize("name", CAPTURES)
async def test_a_capture_gives_its_true_values_in_any_order_and_sent_twice(server, capture, name):
    await check_capture(server, *capture(name), main=CAPTURES[name])


@pytest.mark.one_database
@pytest.mark.parametrize("name", ["claude-code", "codex-hooks", "gemini-cli-hooks"])
async def test_a_call_that_hooks_and_telemetry_both_report_counts_once(server, cli, shared, capture, tmp_path, name):
    exports, expected = capture(name)
    hooks = (shared / "agents" / name / "hooks.jsonl").read_text().splitlines()
    for hooks_first in (True, False):
        owner = await server.tenant(f"hooks-first-{hooks_first}".lower())
        home = dict.fromkeys(("XDG_STATE_HOME", "CODEX_HOME"), tmp_path / str(hooks_first))
        await send(owner, *([] if hooks_first else exports))
        for hook in hooks:
            assert (await cli("hook", "--agent", CAPTURES[name], stdin=hook, token=owner.token, env=home)).code == 0
        await send(owner, *exports)
        await assert_expected(owner, expected, main=CAPTURES[name])
        assert len(await owner.events("edge.observed")) == len(expected["resources_touched"])


async def test_a_subagent_spends_within_its_parents_run(owner, capture):
    exports, _ = capture("claude-code-traces")
    await send(owner, *(export for export in exports if export[0] == "/v1/traces"))
    samples = await standing(owner)
    assert sorted({sample["AgentRef"] for sample in samples}) == ["claude-code", "general-purpose"]
    [run] = (await owner.get("/v1/executions")).json()["items"]
    assert {sample["SessionRef"] for sample in samples} == {run["id"]}


@pytest.mark.one_database
@pytest.mark.parametrize(
    ("export", "by_person"),
    [
        (claude_event("tool_decision", decision="accept", source="user_temporary"), True),
        (claude_event("tool_decision", decision="accept", source="config"), False),
        (claude_event("tool_decision", decision="accept", source="user_permanent"), False),
        (
            claude_event("tool_decision", decision="accept", source="user_temporary", **{"app.entrypoint": "sdk-cli"}),
            False,
        ),
        (codex_event("tool_decision", decision="approved", source="User"), True),
        (codex_event("tool_decision", decision="approved", source="Config"), False),
        (codex_event("tool_decision", decision="approved_for_session", source="User"), False),
        (codex_event("tool_decision", decision="denied", source="User", originator="codex_exec"), False),
        (gemini_event("tool_call", function_name="glob", success=True, decision="accept"), False),
    ],
)
async def test_only_a_persons_answer_is_an_approval(owner, export, by_person):
    await send(owner, export)
    assert await owner.events(source="otel")
    assert len(await owner.events("approval.recorded")) == by_person


@pytest.mark.parametrize("order", [1, -1])
async def test_a_gemini_subagent_is_named_whenever_its_name_arrives(owner, order):
    call = gemini_event("api_response", role="subagent", prompt_id="a1#0", model="gemini-2.5-pro", input_token_count=9)
    await send(owner, *[gemini_event("agent.start", agent_id="a1", agent_name="generalist"), call][::order])
    assert [(it["AgentRef"], it["SessionRef"]) for it in await standing(owner)] == [("generalist", "s1")]


async def test_a_patch_keeps_its_full_path_when_codexs_log_overtakes_the_hook(owner, cli, tmp_path):
    patch = "*** Begin Patch\n*** Add File: notes.md\n+a\n*** End Patch\n"
    call = {"session_id": "s1", "tool_use_id": "c1", "tool_name": "apply_patch", "tool_input": {"command": patch}}
    for name in ("PreToolUse", "PostToolUse"):
        hook = json.dumps(call | {"hook_event_name": name, "cwd": "/app"})
        await cli("hook", "--agent", "codex", stdin=hook, env={"XDG_STATE_HOME": tmp_path, "CODEX_HOME": tmp_path})
        await send(owner, codex_event("tool_result", tool_name="apply_patch", call_id="c1", arguments=patch))
    assert [edge["ResourceRef"] for edge in await payloads(owner, "edge.observed")] == ["/app/notes.md"]


async def test_a_codex_subagents_run_is_a_child_of_its_parents(owner):
    await send(owner, codex_event("tool_result", tool_name="spawn_agent", success="true", output='{"agent_id": "s2"}'))
    assert [child["id"] for child in (await owner.get("/v1/executions/s1")).json()["children"]] == ["s2"]


async def test_a_call_that_codex_refuses_ends_once_as_rejected(owner):
    call = {"tool_name": "exec_command", "call_id": "c1"}
    result = codex_event("tool_result", success="false", output='exec_command failed: Rejected("no")', **call)
    await send(owner, codex_event("tool_decision", decision="denied", source="User", **call), result)
    assert [event["Type"] for event in await owner.events(source="otel")] == ["approval.recorded", "tool.rejected"]


async def test_identical_gemini_calls_each_count_and_a_resend_does_not(owner):
    same = {"function_name": "run_shell_command", "success": True, "function_args": '{"command": "make test"}'}
    calls = [gemini_event("tool_call", at=second, **same) for second in range(3)]
    await send(owner, *calls, *calls)
    assert [edge["ResourceRef"] for edge in await payloads(owner, "edge.observed")] == ["make"] * 3


async def test_a_hook_that_failed_or_timed_out_is_a_gap_and_one_finding(owner):
    def hook(at, name, **counts):
        return claude_event("hook_execution_complete", at=at, hook_event=name, **counts)

    harmless = hook(0, "PreToolUse", num_blocking="1", num_cancelled="0"), hook(1, "Stop", num_cancelled="1")
    await send(owner, claude_event("user_prompt"), *harmless)
    assert await gaps(owner) == []
    failures = [hook(second, "PreToolUse", num_non_blocking_error="1") for second in (2, 3)]
    await send(owner, *failures, hook(4, "PostToolUse", num_cancelled="1"), *failures)
    assert await gaps(owner) == [
        "A PreToolUse hook failed 2 times, so calls may be unrecorded or unchecked.",
        "A PostToolUse hook timed out once, so calls may be unrecorded or unchecked.",
    ]
    findings = await payloads(owner, "finding.reported")
    assert [(it["SubjectRef"], it["Severity"]) for it in findings] == [("s1", "high"), ("s1", "medium")]


async def test_gemini_names_the_hook_so_only_ours_is_a_gap(owner):
    def hook(name, **values):
        return gemini_event("hook_call", hook_event_name="BeforeTool", hook_name=name, success=False, **values)

    await send(owner, hook("factbus", exit_code=2), hook("lint", exit_code=1), hook("factbus", error="Hook timed out"))
    assert await gaps(owner) == ["A BeforeTool hook timed out once, so calls may be unrecorded or unchecked."]


async def test_a_run_that_lost_calls_has_a_gap_until_they_arrive(owner):
    first, second = (
        claude_event("api_request", at=at, model="m", output_tokens=100, request_id=f"r{at}") for at in (0, 1)
    )
    await send(owner, first, claude_counter("token.usage", 200.0, at=2, model="m", type="output"))
    assert await gaps(owner) == ["Calls to m are missing: the agent counted 100 more tokens than are here."]
    await send(owner, second)
    assert await gaps(owner) == []


async def test_geminis_counters_make_up_for_lost_logs(owner, capture):
    exports, expected = capture("gemini-cli")
    await send(owner, *(export for export in exports if export[0] == "/v1/metrics"))
    found, wanted = await totals(owner), expected["cost"]["totals"]
    assert all(found[name] == wanted[name] for name in ("input_tokens", "output_tokens", "cache_read_tokens"))
    assert all(sample["Unpriced"] for sample in await standing(owner))
    [run] = (await owner.get("/v1/executions")).json()["items"]
    assert "40,690 more tokens" in (await gaps(owner, run["id"]))[0]
