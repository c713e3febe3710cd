"""`factbus subscriptions`, `deliveries` and `listen`."""

import asyncio
import json
import os
import sys

import pytest

from factbus.events.signatures import new_secret, verify_webhook
from tests.features.webhooks.conftest import EVENTING
from tests.support.facts import an_event, eventually

pytestmark = pytest.mark.one_database


async def test_an_operator_finds_what_has_not_arrived_and_sends_it_again(cli, owner, receiver):
    receiver.answers(200, 404, 200)
    created = await cli("subscriptions", "create", "billing", receiver.url, "--type", "cost.sampled,edge.observed")
    assert "edge.observed" in created.err
    assert "Delivered: http_200" in (await cli("subscriptions", "test", "billing")).out
    verify_webhook(receiver.requests[0].body, receiver.requests[0].headers, created.out.strip())

    await owner.publish(an_event())

    async def dead_letters():
        return (await cli("deliveries", "dead-letters", "--subscription", "billing", "--json")).json

    [dead] = await eventually(dead_letters)
    for command in (
        ["subscriptions", "list"],
        ["subscriptions", "status", "billing"],
        ["deliveries", "show", dead["id"]],
    ):
        assert "http_404" in (await cli(*command)).out
    assert (await cli("subscriptions", "redeliver", "billing")).out == "Queued 1 dead letter again.\n"
    assert "not a dead letter" in (await cli("deliveries", "discard", dead["id"])).err
    assert (await cli("subscriptions", "replay", "billing", "--from-seq", 1)).code == 0
    await receiver.received(4)

    updated = await cli("subscriptions", "update", "billing", "--disabled", "--retry-delays", "1s,1m", "--json")
    assert (updated.json["enabled"], updated.json["event_types"]) == (False, ["cost.sampled", "edge.observed"])
    assert (await cli("subscriptions", "rotate-secret", "billing")).out.startswith("whsec_")
    assert (await cli("subscriptions", "delete", "billing")).code == 0
    assert (await cli("subscriptions", "show", "billing")).code == 1
    assert (await cli("subscriptions", "create", "billing", receiver.url)).code == 2


async def test_listen_subscribes_checks_forwards_and_cleans_up(server, owner, receiver):
    async def subscriptions():
        return (await owner.ok("GET", f"{EVENTING}/subscriptions"))["items"]

    secret = new_secret()
    options = ["--type", "edge.observed", "--forward-to", receiver.url, "--secret", secret, "--json"]
    environment = os.environ | {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": server.owner_token}
    listener = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "factbus", "listen", *options, env=environment, stdout=asyncio.subprocess.PIPE
    )
    try:
        [subscription] = await eventually(subscriptions)
        assert (await server.using(None).post(subscription["endpoint"], content=b"{}")).status_code == 401
        await owner.publish(an_event("edge.observed", id="seen"))
        assert json.loads(await listener.stdout.readline())["ID"] == "seen"
    finally:
        listener.terminate()
        assert await listener.wait() == 0
    [forwarded] = receiver.requests
    assert verify_webhook(forwarded.body, forwarded.headers, secret).id == "seen"
    assert await subscriptions() == []
