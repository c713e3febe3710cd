"""A gate stands in front of an MCP server: it allows one call, holds one and denies one."""

import json
import subprocess
import sys

from factbus.demo import bank
from factbus.demo.server import FACTBUS, clean_environment
from factbus.demo.stage import Stage

WIRES = "mcp__bank__wire"
POLICIES = {
    "large-wires": {"match": {"action": WIRES, "arguments": {"amount": {"above": 1000}}}},
    "accounts-stay-open": {"match": {"action": "mcp__bank__close_*"}, "effect": "deny"},
}


def play(stage: Stage) -> None:
    for name, spec in POLICIES.items():
        stage.owner.http.post("/v1/m/governance/policies", {"name": name, "kind": "approval", "spec": spec})
    approver = stage.person("approver-1")
    token = stage.token("treasurer", "agent", agent="treasurer")
    own = {"FACTBUS_URL": stage.url, "FACTBUS_TOKEN": token, "XDG_STATE_HOME": str(stage.folder / "state")}
    command = [*FACTBUS, "gate", "--name", "bank", "--", sys.executable, "-I", bank.__file__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=clean_environment() | own, stdin=pipe, stdout=pipe, stderr=pipe) as gate:
        stage.show_command("gate", "--name", "bank", "--", "python", "bank.py")
        _call(gate, "wire", amount=40)
        stage.tell(f"A wire of 40 went straight through: {_answer(gate)}")

        _call(gate, "wire", amount=25_000)
        asked = stage.wait_for("the held call", lambda: next(approver.approvals.list(status="pending"), None))
        approver.approvals.approve(asked.id)
        stage.tell(f"A wire of 25,000 waited until approver-1 agreed to those very arguments: {_answer(gate)}")

        _call(gate, "close_account", account="DE02")
        stage.warn(f"The model tried close_account, and read: {_answer(gate)}")


def _call(gate: subprocess.Popen[bytes], tool: str, **arguments: object) -> None:
    assert gate.stdin
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    gate.stdin.write(json.dumps(call).encode() + b"\n")
    gate.stdin.flush()


def _answer(gate: subprocess.Popen[bytes]) -> str:
    assert gate.stdout
    return json.dumps(json.loads(gate.stdout.readline())["result"]["content"][0]["text"])
