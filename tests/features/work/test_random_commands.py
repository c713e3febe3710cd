"""Whatever commands come, from whomever, the state and its events agree and a refusal changes nothing."""

import asyncio
from random import Random

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from factbus.features.work.api.lifecycles import FINAL, ITEM
from tests.support.work import EVIDENCE, RefusedError, assert_told_by, facts

COMMANDS = [command for command, move in ITEM.moves.items() if move.sources and not move.automatic]
EXTRAS = ["offer", "accept", "message", "end session", "wait"]
ONWARD = {
    "draft": ["item.ready"],
    "blocked": ["item.unblock"],
    "ready": ["lease.acquire"],
    "active": ["acceptance.evaluate", "item.submit", "lease.renew"],
    "review": ["item.complete"],
}


class Team(RuleBasedStateMachine):
    def __init__(self, server, cast, loop):
        super().__init__()
        self.server, self.cast, self.admin = server, cast, cast[0]
        self.wait = lambda steps: asyncio.run_coroutine_threadsafe(steps, loop).result()
        self.items, self.log, self.decision, self.handoff = {}, [], None, None

    # Hypothesis picks only the seed: its own taste for small, repeated choices seldom gets an item as far as review.
    @initialize(seed=st.integers())
    def make_items(self, seed):
        self.dice = Random(seed)
        self.next_seq = (
            self.wait(self.server.services.ledger.size(self.wait(self.server.services.ledger.tenant("default")))) + 1
        )
        self.add_item()
        self.add_item()

    def add_item(self):
        criterion = {"key": "c1", "statement": "It balances", "required": bool(len(self.items) % 2)}
        self.catch_up(self.wait(self.admin.ready(acceptance=[criterion])))

    def catch_up(self, *ids):
        """Read the items that may have changed, which makes passed deadlines act, and then the new events."""
        self.items |= {id: self.wait(self.admin.item(id)) for id in ids}
        events = self.wait(self.server.owner.events("work.*", from_seq=self.next_seq))
        self.next_seq = events[-1]["Seq"] + 1 if events else self.next_seq
        self.log += [event["Payload"] | {"type": event["Type"].removeprefix("work.")} for event in events]

    @rule()
    def run_a_command(self):
        dice = self.dice
        if sum(item["status"] not in FINAL for item in self.items.values()) < 2:
            self.add_item()
        item = dice.choice([it for it in self.items.values() if it["status"] not in FINAL or dice.random() < 0.2])
        likely = [name for name in ITEM.commands_from(item["status"]) if name not in {"item.fail", "item.cancel"}]
        onward = ONWARD.get(item["status"], likely)
        command = dice.choice(dice.choice([COMMANDS, EXTRAS, likely or COMMANDS, onward or COMMANDS, onward or EXTRAS]))
        holder = next((who for who in self.cast if item["lease"] and who.sid == item["lease"]["holder_sid"]), None)
        who = dice.choice([*self.cast, self.admin, holder or self.admin, holder or self.admin])
        before = dict(self.items), len(self.log)
        try:
            self.wait(self.attempt(who, item, command, dice))
        except RefusedError as refusal:
            if refusal.status >= 500:
                raise
            self.catch_up(item["id"])
            assert (self.items, len(self.log)) == before
        else:
            assert command in EXTRAS or ITEM.allows(item["status"], command)
            self.catch_up(*(self.items if command in {"wait", "accept", "end session"} else [item["id"]]))

    async def attempt(self, who, item, command, dice):
        id, fence = item["id"], max(item["fence"] - (dice.random() < 0.2), 0)
        why, grounds = {"reason": "For a test"}, {"decision_id": self.decision}
        target = dice.choice(["agent:ada", "agent:bob"])
        match command.split("."):
            case ["wait"]:
                return self.server.clock.advance(seconds=1000)
            case ["end session"]:
                return await who.post("/holders/end", holder_sid=who.sid)
            case ["message"]:
                return await who.send(target, work_item_id=id)
            case ["offer"]:
                self.handoff = await who.post("/handoffs", work_item_id=id, target=target, expires_in_seconds=1500)
                return None
            case ["accept"]:
                taker = self.cast[2 if self.handoff and self.handoff["target"]["ref"] == "bob" else 1]
                return await taker.post(f"/handoffs/{self.handoff and self.handoff['id']}/accept")
            case ["lease", verb]:
                fields = {"acquire": {}, "revoke": why, "takeover": {"force": True, **why, **grounds}}
                return await who.lease(id, verb, **fields.get(verb, {"fence": fence}))
            case ["item", "assign"]:
                fields = {"owner": dice.choice([target, None])}
            case ["dependency", _]:
                fields = {"depends_on": dice.choice(list(self.items))}
            case ["acceptance", "evaluate"]:
                fields = {"key": "c1", "state": dice.choice(["passed", "failed", "waived"]), **EVIDENCE, **grounds}
            case ["acceptance", _] | ["decision", "set" | "supersede"]:
                fields = {"key": "c1", "statement": "It adds up"}
            case ["decision", "revoke"]:
                fields = {"key": "c1"}
            case _:
                fields = {"fence": fence} if command == "item.submit" else why
        answer = await who.do(id, command, **fields)
        if command.startswith("decision."):
            self.decision = answer["result_id"]
        return answer

    @invariant()
    def state_and_events_agree(self):
        for id, item in self.items.items():
            assert_told_by(item, [fact for fact in self.log if fact.get("work_item_id") == id])


async def test_state_and_events_always_agree(server, admin, ada, bob):
    loop = asyncio.get_running_loop()
    budget = settings(max_examples=2, stateful_step_count=100, phases=[Phase.generate])
    await asyncio.to_thread(run_state_machine_as_test, lambda: Team(server, [admin, ada, bob], loop), settings=budget)
    assert len({fact["command"] for fact in await facts(server)}) >= 15
