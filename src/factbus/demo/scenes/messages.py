"""Messages, requests for a decision and handoffs: some answered, some left to their deadlines."""

from factbus.demo.stage import PATIENCE_SECONDS, Stage

AWAY = "agent:night-shift"


def play(stage: Stage) -> None:
    planner, matcher, reviewer = stage.agent("planner"), stage.agent("matcher-2"), stage.person("reviewer", "editor")
    handoffs, requests = planner.work.handoffs, planner.work.requests
    item = planner.work.create("Chase overdue invoices", owner="agent:planner")
    spare = planner.work.create("Tidy the supplier list", owner="agent:planner")

    # Every deadline starts here, so that they all pass during the one second that the rest takes.
    planner.messages.send(AWAY, "The bank feed is late", ack_within_seconds=1, escalate_to=["user:reviewer"])
    unread = planner.messages.send(AWAY, "Start with the oldest", work_item_id=item.id, expires_in_seconds=1)
    requests.ask(item.id, "user:treasurer", "Add interest?", key="interest", expires_in_seconds=1)
    unanswered = handoffs.offer(spare.id, AWAY, expires_in_seconds=1)

    planner.messages.retract(planner.messages.send("agent:matcher-2", "Skip the small ones").id)
    question = requests.ask(item.id, "user:reviewer", "Which tone?", key="tone", options=["friendly", "firm"])
    reviewer.work.requests.respond(question.id, "accept")
    reviewer.work.requests.respond(question.id, "resolve", choice="friendly")

    handoffs.withdraw(handoffs.offer(item.id, AWAY).id)
    reviewer.work.handoffs.reject(handoffs.offer(item.id, "user:reviewer").id, reason="This is for an agent")
    matcher.work.handoffs.accept(handoffs.offer(item.id, "agent:matcher-2", note="Keep it friendly").id)

    [escalated] = reviewer.messages.inbox(wait=PATIENCE_SECONDS)
    reviewer.messages.ack(escalated.id)
    stage.warn(f"Nobody acknowledged '{escalated.content}' in time, so it went on to {escalated.recipient}.")
    handoffs.get(unanswered.id, wait=PATIENCE_SECONDS)
    stage.owner.messages.reroute(unread.id, "agent:matcher-2")
