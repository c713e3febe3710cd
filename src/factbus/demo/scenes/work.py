"""Two agents and a reviewer get a job done, although the first agent stalls."""

from factbus.demo.stage import PATIENCE_SECONDS, Stage
from factbus.errors import ConflictError, FactbusError

WORKSPACE = "019b76da-a800-7000-8000-000000000001"  # its own, so that a claim here takes no other scene's item


def play(stage: Stage) -> None:
    planner, reviewer = stage.agent("planner").work, stage.person("reviewer", "editor").work
    first, second = stage.agent("matcher-1").work, stage.agent("matcher-2").work

    criteria = ["No payment is left over"]
    match = planner.create("Match August's payments", acceptance=criteria, workspace_id=WORKSPACE, ready=True)
    stalled = first.leases.acquire(match.id, "matcher-1", ttl_seconds=1)
    report = planner.create("Report on August", workspace_id=WORKSPACE)
    planner.transition(report.id, "dependency.add", depends_on=match.id)
    reviewer.transition(match.id, "decision.set", key="tolerance", statement="Ignore differences under one cent")

    with second.claim(workspace_id=WORKSPACE, wait=PATIENCE_SECONDS) as job:
        try:
            first.transition(match.id, "item.submit", fence=stalled.fence)
        except ConflictError as refusal:
            stage.warn(f"One stalled, lost its item to another, then woke and tried to submit: {refusal.code}.")
        else:
            raise FactbusError("A stale holder was not refused.")
        job.evaluate("c1", evidence="412 of 412 matched", evidence_ref="august-matches.txt")
        job.submit()

    reviewer.transition(match.id, "item.complete")
    planner.transition(report.id, "item.assign", owner="agent:matcher-2")
    planner.transition(report.id, "item.ready")
