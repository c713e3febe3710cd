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


def _coordination(stage: Stage) -> None:
    """Asides, of one line each. They also fill the console's other pages."""
    for scene in (work, messages, peers, workflows):
        scene.play(stage)


SCENES: dict[str, Callable[[Stage], None]] = {
    "Setting up": setup.play,
    "An agent reviews an invoice, and issues a credit note": agent.play,
    "Its refund waits for two people": approvals.play,
    "The database's audit log shows what else it touched": sources.play,
    "A gate stands between an agent and the bank": gate.play,
    "A coding agent reports over OpenTelemetry": telemetry.play,
    "What all the agents cost, with two weeks of sample usage": fleet.play,
    "Meanwhile, other agents share work": _coordination,
    "All of it arrives as signed webhooks": deliveries.play,
    "An investigator asks about the refund": case.play,
    "An auditor checks the day offline": proof.play,
}
