"""The scenes, in the order in which they are played. Each is a module with `play(stage)`."""

from collections.abc import Callable

from factbus.demo.scenes import (
    agent,
    approvals,
    case,
    deliveries,
    fleet,
    gate,
    messages,
    peers,
    proof,
    setup,
    sources,
    telemetry,
    work,
    workflows,
)
from factbus.demo.stage import Stage

SCENES: dict[str, Callable[[Stage], None]] = {
    "Setting up": setup.play,
    "An agent issues a credit note": agent.play,
    "A coding agent reports over OpenTelemetry": telemetry.play,
    "A gateway reports two weeks of sample usage": fleet.play,
    "Audit logs show what was touched": sources.play,
    "People sign off": approvals.play,
    "A gate stands in front of an MCP server": gate.play,
    "Agents share work": work.play,
    "Agents write to each other": messages.play,
    "Work goes to remote peers": peers.play,
    "A workflow runs": workflows.play,
    "All of it arrives as signed webhooks": deliveries.play,
    "An investigator makes a case file": case.play,
    "An auditor checks it offline": proof.play,
}
