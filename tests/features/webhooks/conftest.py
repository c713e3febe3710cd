"""A subscription as a test holds it."""

import pytest

from tests.support.facts import eventually

EVENTING = "/v1/m/eventing"


class Hook:
    """`answer` is what creating it returned."""

    def __init__(self, caller, answer):
        self.caller = caller
        self.answer = answer
        self.id = answer["id"]
        self.secret = answer["secret"]
        self.path = f"{EVENTING}/subscriptions/{self.id}"

    async def status(self):
        return (await self.caller.ok("GET", self.path))["status"]

    async def reaches(self, **expected):
        """Its status, once these fields of it have these values."""

        async def look():
            seen.update(await self.status())
            return expected.items() <= seen.items()

        seen = {}
        try:
            await eventually(look)
        except AssertionError:
            pytest.fail(f"wanted {expected}, but the status is {seen}")
        return seen

    async def deliveries(self, **query):
        """In the log's order."""
        page = await self.caller.ok("GET", f"{EVENTING}/deliveries", subscription=self.id, limit=1000, **query)
        return page["items"][::-1]

    async def delivery(self, **expected):
        """The first delivery to have these values, with its history, once there is one."""

        async def look():
            listed = await self.deliveries(**({"status": expected["status"]} if "status" in expected else {}))
            return next((found for found in listed if expected.items() <= found.items()), None)

        return await self.caller.ok("GET", f"{EVENTING}/deliveries/{(await eventually(look))['id']}")

    async def change(self, **fields):
        return await self.caller.ok("PATCH", self.path, fields)

    async def do(self, action, **body):
        return await self.caller.ok("POST", f"{self.path}/{action}", body or None)


@pytest.fixture
def subscribe(server, receiver):
    """Subscribes `receiver` to `cost.sampled` as the owner, unless told otherwise."""

    async def subscribe(by=None, **fields):
        wanted = {"name": "hook", "endpoint": receiver.url, "event_types": ["cost.sampled"], **fields}
        caller = by or server.using(server.owner_token)
        return Hook(caller, await caller.ok("POST", f"{EVENTING}/subscriptions", wanted))

    return subscribe
