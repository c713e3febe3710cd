"""Whatever an operator and a receiver do, in whatever order, what arrives is what a simple model expects.

FACTBUS_WALKS=50 tries more seeds.
"""

import os
import random
from collections import Counter

import pytest

from factbus.features.webhooks import progress, queue
from tests.features.webhooks.conftest import EVENTING
from tests.support.facts import an_event, eventually

TYPES = ["cost.sampled", "finding.reported"]
SOURCES = ["a", "b"]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    """A few dozen events then cross every boundary between the log, memory and rows."""
    monkeypatch.setattr(queue, "WINDOW", 8)
    monkeypatch.setattr(queue, "PAGE", 3)
    monkeypatch.setattr(progress, "SAVE_EVERY_SECONDS", 0.002)


class Walk:
    """Each public method is a step, which acts on the server and notes what must follow from it."""

    def __init__(self, server, hook, seed):
        self.server, self.hook = server, hook
        self.random, self.luck = random.Random(seed), random.Random(-seed)
        self.types, self.sources, self.enabled = TYPES, SOURCES, True
        self.log = {}  # each published event's type and source, by its position
        self.owed, self.taken = Counter(), Counter()
        self.rows = 0
        self.embargoed, self.replayed, self.answered_for_good = set(), set(), set()
        self.keeps_order, self.has_crashed, self.is_cured = hook.answer["ordered"], False, False
        self.faults = []

    def answer(self, request):
        body = request.json()
        seqs = [event["Seq"] for event in (body if isinstance(body, list) else [body])]
        status = 200 if self.is_cured else self.luck.choice([200, 200, 200, 200, 503, 400])
        if early := self.embargoed.intersection(seqs):
            self.faults.append(f"{early} arrived during a pause")
        unsettled = self.owed.keys() - self.replayed - self.answered_for_good
        if self.keeps_order and (new := unsettled.intersection(seqs)) and min(unsettled - new, default=1e9) < max(new):
            self.faults.append(f"{new} overtook {min(unsettled - new)}")
        if status != 503:
            self.answered_for_good.update(seqs)
        if status == 200:
            self.taken.update(seqs)
        return status

    async def publish(self):
        kinds = [(self.random.choice(TYPES), self.random.choice(SOURCES)) for _ in range(self.random.randint(1, 14))]
        results = await self.server.owner.publish(*(an_event(type, source=source) for type, source in kinds))
        seqs = [result["seq"] for result in results]
        self.log.update(zip(seqs, kinds, strict=True))
        self._owe(seqs)
        if not self.enabled:
            self.embargoed.update(seqs)

    async def edit_filter(self):
        self.types = self.random.sample(TYPES, self.random.randint(1, 2))
        self.sources = self.random.sample(SOURCES, self.random.randint(1, 2))
        await self.hook.change(event_types=self.types, match_sources=self.sources)

    async def edit_pace(self):
        ordered = self.keeps_order or self.random.random() < 0.3
        await self.hook.change(
            ordered=ordered, batch_size=self.random.choice([None, 2, 11]), max_in_flight=self.random.choice([1, 4])
        )

    async def pause_or_resume(self):
        self.enabled = not self.enabled
        self.embargoed.clear()
        await self.hook.change(enabled=self.enabled)

    async def replay(self):
        first = self.random.choice(list(self.log))
        seqs = [seq for seq in self.log if first <= seq <= first + 12]
        self.replayed.update(seqs)
        self._owe(seqs)
        await self.hook.do("replay", from_seq=first, to_seq=first + 12)

    async def redeliver_dead_letters(self):
        await self.hook.do("redeliver")

    async def redeliver_one(self):
        for delivery in (await self.hook.deliveries(status="delivered"))[-1:]:
            self.owed[delivery["event_seq"]] += 1
            await self.hook.caller.ok("POST", f"{EVENTING}/deliveries/{delivery['id']}/redeliver")

    async def wait(self):
        self.server.clock.advance(seconds=self.random.choice([1, 40]))
        await self.hook.status()

    async def restart(self):
        await self.server.restart()

    async def crash(self):
        async def lose_everything(*_, **__):
            pass

        self.has_crashed = True
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(progress.ProgressWriter, "_write", lose_everything)
            await self.publish()
            await self.server.stop()
        await self.server.restart()

    def _owe(self, seqs):
        wanted = [seq for seq in seqs if self.log[seq][0] in self.types and self.log[seq][1] in self.sources]
        self.owed.update(wanted)
        self.rows += len(wanted)


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("FACTBUS_WALKS", "2"))))
async def test_everything_owed_arrives_once_and_the_totals_agree(server, subscribe, receiver, clock, seed):
    hook = await subscribe(
        event_types=TYPES,
        match_sources=SOURCES,
        retry_delays=[30] * 20,
        ordered=seed % 2 == 1,
        hold_on_outage=seed % 3 == 0,
    )
    walk = Walk(server, hook, seed)
    receiver.decides(walk.answer)
    steps = [walk.publish] * 5 + [walk.wait] * 5 + [walk.edit_filter, walk.edit_pace, walk.pause_or_resume] * 2
    steps += [walk.replay, walk.redeliver_dead_letters, walk.redeliver_one] * 2
    steps += [walk.crash if seed % 5 in (0, 2) else walk.restart]
    await walk.publish()
    for step in walk.random.choices(steps, k=50):
        await step()

    async def has_caught_up():
        clock.advance(minutes=1)
        status = await hook.status()
        if status["dead"]:
            await walk.redeliver_dead_letters()
        return status if status["lag"] == status["dead"] == 0 else None

    walk.is_cured = True
    if not walk.enabled:
        await walk.pause_or_resume()
    status = await eventually(has_caught_up)
    assert walk.faults == []
    assert walk.taken.keys() == walk.owed.keys()
    assert walk.taken >= walk.owed if walk.has_crashed else walk.taken == walk.owed
    assert status["delivered"] == len(await hook.deliveries(status="delivered")) == walk.rows
