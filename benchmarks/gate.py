"""What `factbus gate` adds to an allowed call, beside the same call made directly, with 100 rules in force.

The client writes raw lines and the MCP server only echoes, so the difference is the gate's alone. Calls follow one
another without a pause, so sending the evidence of earlier calls competes with each.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from statistics import median

from benchmarks.harness import SCALE, child, factbus, medians, report, scratch

CALLS = max(int(500 * SCALE), 5)
RULES = 100
ECHO_SERVER = """
import json, sys
for line in sys.stdin:
    call = json.loads(line)
    result = {"content": [{"type": "text", "text": json.dumps(call["params"]["arguments"])}]}
    print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)
"""


def rule(number):
    """None matches. One in four names the tool that is called, so its arguments must be judged."""
    return [
        {"action": f"mcp__other{number}__*"},
        {"action": f"*delete{number}*", "agent": "billing-*"},
        {"action": "Bash", "input": f"tool{number} *"},
        {"action": "mcp__bank__wire", "arguments": {"amount": {"above": 1000 + number}}},
    ][number % 4]


@contextmanager
def talking_to(*arguments, env=None):
    with child(*arguments, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=-1) as process:
        microseconds_a_call(process, 20)
        yield process


def microseconds_a_call(process, calls=CALLS):
    took = []
    for number in range(calls):
        params = {"name": "wire", "arguments": {"amount": number, "to": "DE02120300000000202051", "note": "Invoice"}}
        line = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}).encode()
        began = time.perf_counter()
        process.stdin.write(line + b"\n")
        process.stdin.flush()
        answer = process.stdout.readline()
        took.append(time.perf_counter() - began)
        assert "isError" not in json.loads(answer)["result"], answer
    return median(took) * 1e6


with factbus() as server, scratch() as state:
    for number in range(RULES):
        policy = {"name": f"rule-{number}", "kind": "approval", "spec": {"match": rule(number)}}
        server.api.post("/v1/m/governance/policies", json=policy).raise_for_status()
    token = server.api.post("/v1/tokens", json={"name": "teller", "role": "agent"}).json()["token"]
    reach = os.environ | {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": token, "XDG_STATE_HOME": str(state)}
    gate = "-m", "factbus", "gate", "--name", "bank", "--", sys.executable, "-c", ECHO_SERVER
    with talking_to("-c", ECHO_SERVER) as direct, talking_to(*gate, env=reach) as gated:
        took = medians(direct=partial(microseconds_a_call, direct), gated=partial(microseconds_a_call, gated))
    report("An MCP call made directly, median", took["direct"] / 1000, unit="ms")
    report(f"The same call through the gate, with {RULES} rules", took["gated"] / 1000, unit="ms")
    report("What the gate adds", (took["gated"] - took["direct"]) / 1000, unit="ms", at_most=5)
