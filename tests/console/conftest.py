import pytest


@pytest.fixture
def subscribe(owner, receiver):
    async def subscribe(**fields):
        wanted = {"name": "billing-sync", "endpoint": receiver.url, "event_types": ["cost.sampled"], **fields}
        return (await owner.ok("POST", "/v1/m/eventing/subscriptions", wanted))["id"]

    return subscribe
