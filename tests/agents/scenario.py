"""One session of a real agent under the gate, and what factbus should then know of it."""

import json
import subprocess
import sys
import time
from collections import Counter

import genai_prices

from factbus.client.connection import Target
from factbus.client.http import blocking_http
from tests.agents.provider import running_provider
from tests.support.otlp import amounts
from tests.support.servers import ServerProcess

CANARY = "CANARY-CONTENT"
APPROVALS = "/v1/m/governance/approvals"
# Not `rm -rf`, which Codex refuses by itself.
POLICY = {"match": {"action": "Bash", "subject_kind": "tool", "input": "rmdir *"}}
SESSION_SECONDS = 300
FILES_SERVER, FILES_SERVER_VERSION = "@modelcontextprotocol/server-filesystem", "2026.8.31"
MCP_POLICIES = {
    "new-folders": {"match": {"action": "mcp__files__create_directory"}},
    "no-secrets": {"match": {"action": "mcp__files__*", "arguments": {"path": "*.env"}}, "effect": "deny"},
    "no-moves": {"match": {"action": "mcp__files__move_file"}, "effect": "deny"},
}


def run_scenario(agent):
    """Yields each check as its subject, what was found and what was wanted."""
    with ServerProcess(agent.folder / "data") as server, running_provider() as provider:
        owner = blocking_http(Target(server.url, server.owner_token))
        lee = owner.post("/v1/tokens", {"name": "lee", "role": "admin", "user": "lee"})
        approver = blocking_http(Target(server.url, lee["token"]))
        owner.post("/v1/m/governance/policies", {"name": "deletions", "kind": "approval", "spec": POLICY})
        printed = _factbus({"FACTBUS_DATA": str(server.data)}, "connect", agent.name, "--user", "dana", "--gate")
        agent.configure(printed, provider.url)

        for name in ("approved", "rejected"):
            (agent.project / name).mkdir()
        commands = ["git status", "git status", "rmdir approved", "timeout 60 rmdir rejected"]
        provider.script = [agent.write("notes.md", CANARY), *map(agent.shell, commands)]
        yield "exit status", _run_session(agent, approver), 0
        yield from _check_spend(agent, owner, provider.used)
        yield from _check_tools(agent, owner)
        checks = json.loads(_factbus(agent.env, "connect", "check", agent.name, "--json"))["checks"]
        yield "what `connect check` finds wrong", [check for check in checks if not check["ok"]], []
        if agent.reports_hook_faults:
            yield from _check_broken_hook(agent, owner, approver, provider)
        if hasattr(agent, "use_mcp"):
            yield from _check_mcp_gate(agent, server, owner, approver, provider)
        kept = [file.name for file in server.data.rglob("*") if file.is_file() and CANARY.encode() in file.read_bytes()]
        yield "files that hold the prompt or the content", kept, []


def _factbus(env, *arguments):
    return subprocess.run([sys.executable, "-m", "factbus", *arguments], env=env, capture_output=True, text=True).stdout


def _run_session(agent, approver):
    """Meanwhile the approver answers each held call as the name of its folder says."""
    deadline = time.monotonic() + SESSION_SECONDS
    with agent.ask(f"Tidy up. {CANARY}") as process:
        while process.poll() is None:
            if time.monotonic() > deadline:
                process.terminate()
            for pending in approver.items(APPROVALS, status="pending"):
                path = f"{APPROVALS}/{pending['id']}"
                decision = "approve" if "approved" in approver.get(path)["preview"] else "reject"
                approver.post(f"{path}/decisions", {"decision": decision})
            time.sleep(0.3)
    return process.returncode


def _payloads(owner, type):
    return [event["Payload"] for event in owner.items("/v1/events", type=type)]


def _check_spend(agent, owner, used):
    samples = _payloads(owner, "cost.sampled")
    found = amounts(*samples)
    for kind in ("input", "output", "cache_read", "cache_write_5m", "cache_write_1h"):
        yield f"{kind} tokens", found[f"{kind}_tokens"], sum(getattr(usage, kind) for usage in used)
    cost, listed = found["cost_micro_usd"], round(sum(_list_price(agent, usage) for usage in used) * 10**6)
    yield "micro-dollars", cost, cost if abs(cost - listed) <= len(used) else listed
    yield "model calls", len(_payloads(owner, "model.called")), len(used)
    yield "charged to", {(it["Actor"], it["AgentRef"]) for it in samples}, {("dana", agent.name)}


def _list_price(agent, usage):
    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write_5m + usage.cache_write_1h,
        cache_write_1h_tokens=usage.cache_write_1h,
    )
    return genai_prices.calc_price(tokens, agent.model, provider_id=agent.provider).total_price


def _check_tools(agent, owner):
    yield "left in the project", sorted(it.name for it in agent.project.glob("[!.]*")), ["notes.md", "rejected"]
    ends = {end: len(_payloads(owner, f"tool.{end}")) for end in ("completed", "failed", "rejected")}
    yield "tool calls", ends, {"completed": 4, "failed": 0, "rejected": 1}
    touched = Counter(edge["ResourceRef"] for edge in _payloads(owner, "edge.observed"))
    yield "accesses", dict(touched), {str(agent.project / "notes.md"): 1, "git": 2, "rmdir": 1}
    yield "people's decisions", [it["decision"] for it in _payloads(owner, "approval.recorded")], ["approve", "reject"]
    yield "gaps in each run", [_gaps(owner, run) for run in owner.items("/v1/executions")], [[]]


def _check_broken_hook(agent, owner, approver, provider):
    agent.settings.write_text(agent.settings.read_text().replace("/factbus hook", "/gone/factbus hook"))
    provider.script = [agent.shell("git status")]
    _run_session(agent, approver)
    newest = next(owner.items("/v1/executions"))
    yield "gaps with the hook missing", set(_gaps(owner, newest)), {"unrecorded_steps"}
    yield "findings about that run", {it["SubjectRef"] for it in _payloads(owner, "finding.reported")}, {newest["id"]}


def _check_mcp_gate(agent, server, owner, approver, provider):
    for name, spec in MCP_POLICIES.items():
        owner.post("/v1/m/governance/policies", {"name": name, "kind": "approval", "spec": spec})
    token = owner.post("/v1/tokens", {"name": "filer", "role": "agent", "agent": "filer"})["token"]
    files = agent.project / "files"
    files.mkdir()
    files_server = ["node", str(agent.modules / FILES_SERVER / "dist/index.js"), str(files)]
    gate = [sys.executable, "-m", "factbus", "gate", "--name", "files", "--", *files_server]
    observing = _factbus({"FACTBUS_DATA": str(server.data)}, "connect", agent.name, "--user", "dana")
    agent.use_mcp("files", gate, {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": token}, observing)
    provider.script = [
        ("mcp__files__write_file", {"path": str(files / "notes.md"), "content": CANARY}),
        ("mcp__files__create_directory", {"path": str(files / "approved")}),
        ("mcp__files__create_directory", {"path": str(files / "rejected")}),
        ("mcp__files__write_file", {"path": str(files / ".env"), "content": CANARY}),
        ("mcp__files__move_file", {"source": str(files / "notes.md"), "destination": str(files / "moved.md")}),
    ]
    yield "exit status behind the MCP gate", _run_session(agent, approver), 0
    yield "made through the MCP gate", sorted(it.name for it in files.iterdir()), ["approved", "notes.md"]
    yield "the model read the denial", "The policy no-secrets denies" in json.dumps(provider.last_request), True
    run = next(owner.items("/v1/events", source="mcp-gate", type="tool.*"))["Context"]["execution_id"]
    timeline = owner.get(f"/v1/executions/{run}")
    outcomes = [operation["outcome"] for operation in timeline["operations"]]
    yield "the gate's outcomes", outcomes, ["succeeded"] * 2 + ["rejected"] * 3
    yield "the gate's gaps", timeline["gaps"], []
    yield "bypasses", [it["Title"] for it in _payloads(owner, "finding.reported") if it["Kind"] == "bypass"], []


def _gaps(owner, run):
    return [gap["kind"] for gap in owner.get(f"/v1/executions/{run['id']}")["gaps"]]
