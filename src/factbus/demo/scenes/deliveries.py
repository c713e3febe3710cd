"""What the receiver has seen of the day."""

from factbus.demo.receiver import ReceivedWebhook
from factbus.demo.stage import Stage

SHOWN = ("cost.sampled", "edge.observed", "approval.resolved")


def play(stage: Stage) -> None:
    arrivals = stage.receiver.arrivals
    published = {event.id for event in stage.owner.events(from_seq=_first_seq(stage))}
    stage.wait_for("every delivery", lambda: published <= {each.event.id for each in arrivals if each.status == 200})

    stumbled = next(each for each in arrivals if each.status != 200)
    tries = [each for each in arrivals if each.delivery_id == stumbled.delivery_id]
    firsts = {each.event.type: each for each in reversed(arrivals) if each.event.type in SHOWN}
    for arrival in sorted(firsts.values(), key=lambda each: each.event.seq or 0):
        stage.tell(_line(arrival))
    stage.warn(f"{_line(tries[0])}: the receiver stumbles")
    stage.tell(f"{_line(tries[-1])}: retried under the same delivery id")

    delivered = {each.event.id: each.event.type for each in arrivals if each.status == 200}
    stage.detail(f"In all, {len(delivered)} events of {len(set(delivered.values()))} types, every signature checked.")
    stage.results |= {"delivered": len(delivered), "retried": len(tries) - 1}


def _first_seq(stage: Stage) -> int:
    """A subscription gets what is published after it was made, which begins with the demo's policy."""
    return next(stage.owner.events(types=["policy.changed"])).seq or 1


def _line(arrival: ReceivedWebhook) -> str:
    return f"#{arrival.event.seq:<4}{arrival.event.type:<18} signature good, answered {arrival.status}"
