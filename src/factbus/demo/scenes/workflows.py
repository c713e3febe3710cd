"""A workflow opens work, waits for a person and for an agent, and signals its end."""

from factbus.demo.stage import PATIENCE_SECONDS, Stage

WORKFLOW = """
name: Close the month
steps:
  - {ref: open, kind: work-create, config: {title: "Reconcile ${input.month}", owner: "agent:bookkeeper", ready: true}}
  - {ref: sign-off, kind: approval-gate, config: {action: books.close}, depends_on: [open]}
  - ref: tell
    kind: work-message
    config: {recipient: "agent:bookkeeper", content: Go on., work_item_id: "${open.work_item_id}", ack_required: true}
    depends_on: [sign-off]
  - {ref: heard, kind: work-wait-ack, config: {message_id: "${tell.message_id}"}, depends_on: [tell]}
  - {ref: done, kind: eventing-emit, config: {label: books closing}, depends_on: [heard]}
"""
INPUTS = {"month": "August"}


def play(stage: Stage) -> None:
    workflows, approver, agent = stage.owner.workflows, stage.person("approver-1"), stage.agent("bookkeeper")
    workflow = workflows.create(WORKFLOW)
    run = workflows.run(workflow.id, INPUTS)
    gate = stage.wait_for("the gate", lambda: workflows.get_run(run.id).steps[1].output.get("approval_id"))
    approver.approvals.approve(gate)
    [message] = agent.messages.inbox(wait=PATIENCE_SECONDS)
    agent.messages.ack(message.id)
    run = workflows.get_run(run.id, wait=PATIENCE_SECONDS)
    stage.tell(f"A workflow of {len(workflow.steps)} steps waited for a person and an agent, then {run.status}.")
