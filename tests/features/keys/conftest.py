"""An installation that holds a secret of every kind, and ways to look at them."""

import asyncio
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from factbus.access.people import refresh_token_purpose
from factbus.access.tables import people
from factbus.features.keys import reencrypting
from factbus.features.peers.api import REGISTER
from factbus.ledger.tables import signing_keys, tenants
from tests.support.cli import run_cli
from tests.support.inputs import keep

ENCRYPTED = [*(each.column for each in reencrypting.ENCRYPTED_COLUMNS), tenants.c.encrypted_key, signing_keys.c.seed]
INPUTS = [{"invoice": number} for number in range(3)]


def place(server):
    return "--data", server.data, *(("--database", server.settings.database) if server.settings.database else ())


async def run(*arguments, **options):
    return await asyncio.to_thread(run_cli, *arguments, **options)


async def rotate(server):
    ran = await run("keys", "rotate-master", *place(server), "--json")
    assert ran.code == 0, ran.err
    return ran.json


def ciphertexts(tx):
    return [value for column in ENCRYPTED for value in tx.scalars(sa.select(column).where(column.is_not(None)))]


@pytest.fixture
async def subscription(server, receiver, monkeypatch):
    """Puts a value in every encrypted column, and returns the subscription."""
    monkeypatch.setattr(reencrypting, "ROWS_AT_ONCE", 2)
    owner, store = server.owner, server.services.store
    for number, input in enumerate(INPUTS):
        await keep(owner, f"step-{number}", input, actor="user:kim")
    await keep(await server.tenant("Acme"), "step", INPUTS[0])
    await owner.publish({"schema_version": "9.0.0", "event_id": "early", "event_type": "request.accepted"})
    await owner.ok("POST", REGISTER.path, {"name": "peer", "protocol": "a2a", "url": receiver.url})
    await owner.ok("POST", "/v1/ledger/rotate-key")
    times = dict.fromkeys(["signed_in_at", "confirmed_at", "access_until"], datetime.now(UTC))
    token = store.vault.encrypt(b"refresh", purpose=refresh_token_purpose("kim"))
    person = {"id": "kim", "issuer": "i", "subject": "s", "address": "a", "groups": [], "refresh_token": token}
    await store.write(lambda tx: tx.execute(sa.insert(people).values(**person, **times)))
    wanted = {"name": "hook", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
    return await owner.ok("POST", "/v1/m/eventing/subscriptions", wanted)
