import asyncio

import pytest

from tests.support.facts import an_event


@pytest.mark.one_database
async def test_a_follower_that_comes_with_an_erasure_as_a_shared_read_ends_does_not_freeze_the_server(
    server, monkeypatch
):
    await server.owner.publish(an_event())
    ledger, late = server.services.ledger, []
    tenant, read = await ledger.tenant("default"), server.services.store.read

    async def read_then_erase(work, **options):
        found = await read(work, **options)
        if asyncio.current_task() is ledger._fetches.get((tenant.id, 1, 1)) and not late:
            ledger._forget(tenant.id)
            late.append(asyncio.create_task(ledger.read(tenant, 1, 1)))
        return found

    ledger._forget(tenant.id)
    monkeypatch.setattr(server.services.store, "read", read_then_erase)
    assert await ledger.read(tenant, 1, 1) == await late[0]
