"""Producers and lease holders that keep going through every fault, and remember what they were told."""

import asyncio
import itertools
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import httpx

from tests.support.facts import an_event
from tests.support.servers import Caller

WORK = "/v1/m/sessions/work-items"
SUBSCRIPTIONS = "/v1/m/eventing/subscriptions"
RESEND_SECONDS = 0.3
PAUSE_SECONDS = 1.5
PATIENCE_SECONDS = 240


class Anywhere:
    """Sends each request to any of these servers, again and again until one of them decides it."""

    def __init__(self, servers, token, chance):
        self.callers = {server: Caller(server.url, token) for server in servers}
        self.chance = chance
        self.resent = 0
        self.refused = 0  # with 503

    async def request(self, method, path, body=None, *, to=None, seconds=5, **options):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            caller = self.callers[to or self.chance.choice(list(self.callers))]
            try:
                answer = await caller.request(method, path, json=body, timeout=seconds, **options)
                if answer.status_code != 503:
                    assert answer.status_code < 500, f"{method} {path}: {answer.text}"
                    return answer
                self.refused += 1
                last = answer.text
            except httpx.TransportError as error:
                last = repr(error)
            assert time.monotonic() < deadline, f"{method} {path} is still not answered: {last}"
            self.resent += 1
            await asyncio.sleep(RESEND_SECONDS)

    async def ok(self, method, path, body=None, **options):
        answer = await self.request(method, path, body, **options)
        assert answer.is_success, f"{method} {path}: {answer.text}"
        return answer.json()

    async def aclose(self):
        for caller in self.callers.values():
            await caller.aclose()


@dataclass
class Acknowledged:
    """The times are on this process's monotonic clock."""

    seq: int
    cost_micro_usd: int
    actor: str
    sent_at: float
    answered_at: float


class Load:
    """Two of the receivers get every event. The third gets only test messages."""

    def __init__(self, api, chance, plain, ordered, tested):
        self.api, self.chance = api, chance
        self.plain, self.ordered, self._tested = plain, ordered, tested
        self.stopping = False
        self.acknowledged = {}  # by id
        self.erased = set()  # actors
        self.holders = defaultdict(set)  # (item, fence): everyone who was told that they hold it

    async def prepare(self):
        for receiver in (self.plain, self.ordered):
            receiver.decides(partial(self._refuse_some, receiver))
            await self._subscribe(receiver, "cost.sampled")
        self._tested_id = await self._subscribe(self._tested, "metric.sampled")
        self._item = (await self.api.ok("POST", WORK, {"title": "Contended"}, seconds=60))["id"]
        await self.api.ok("POST", f"{WORK}/{self._item}/transitions", {"command": "item.ready"}, seconds=60)

    async def time_on(self, server):
        """By its own clock, with which it stamps a test message."""
        await self.api.ok("POST", f"{SUBSCRIPTIONS}/{self._tested_id}/test", to=server, seconds=60)
        return int(self._tested.requests[-1].headers["webhook-timestamp"])

    async def publish(self, *, actor="somebody", to=None):
        costs = [self.chance.randrange(1, 10**6) for _ in range(self.chance.randint(1, 8))]
        events, sent_at = [an_event(CostMicroUSD=cost, Actor=actor) for cost in costs], time.monotonic()
        results = (await self.api.ok("POST", "/v1/events", events, to=to))["results"]
        for event, cost, result in zip(events, costs, results, strict=True):
            self.acknowledged[event["ID"]] = Acknowledged(result["seq"], cost, actor, sent_at, time.monotonic())

    async def keep_publishing(self):
        while not self.stopping:
            await self.publish()
            await asyncio.sleep(PAUSE_SECONDS)

    async def contend(self, name):
        item = self._item
        for turn in itertools.takewhile(lambda _: not self.stopping, itertools.count()):
            holder = {"holder_sid": f"{name}-{turn}"}
            once = {"Idempotency-Key": holder["holder_sid"]}
            asked = await self.api.request(
                "POST", f"{WORK}/{item}/lease/acquire", holder | {"ttl_seconds": 2}, headers=once
            )
            await asyncio.sleep(self.chance.uniform(0, 2 * PAUSE_SECONDS))
            if asked.is_success:
                self.holders[item, fence := asked.json()["fence"]].add(holder["holder_sid"])
                await self.api.request("POST", f"{WORK}/{item}/lease/release", holder | {"fence": fence})
                await asyncio.sleep(PAUSE_SECONDS)
            elif asked.json()["error"]["code"] == "illegal_transition":  # blocked by three expiries in a row
                await self.api.request("POST", f"{WORK}/{item}/transitions", {"command": "item.unblock"})

    async def _subscribe(self, receiver, type):
        wanted = {"name": f"to {receiver.port}", "endpoint": receiver.url, "event_types": [type]}
        wanted["ordered"] = receiver is self.ordered
        return (await self.api.ok("POST", SUBSCRIPTIONS, wanted, seconds=60))["id"]

    def _refuse_some(self, receiver, request):
        if self.chance.random() >= 0.02:
            return 200
        receiver.requests.remove(request)  # or an event that was refused and never retried would count as delivered
        return 503
