"""The overview's chart counts arrivals without reading the whole log."""

from datetime import timedelta

import sqlalchemy as sa

from factbus.features.overview.activity import count_arrivals
from tests.support.facts import an_event


async def test_arrivals_are_counted_exactly_in_a_few_queries(server, owner, clock):
    services, times, statements = server.services, [], []
    for count in (700, 0, 1, 323):
        clock.advance(seconds=5)
        times.append(clock.now())
        if count:
            await owner.publish(*(an_event() for _ in range(count)))
    principal = await services.authenticator.authenticate(f"Bearer {server.owner_token}")
    times.append(clock.now() + timedelta(seconds=1))
    await services.views.catch_up(principal.tenant)
    sa.event.listen(services.store.engines.reading, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert await count_arrivals(services.ledger, principal, times) == [700, 0, 1, 323]
    # Each step of the search reads its records, and then the neighbours that prove them against the tree.
    assert sum("records.seq IN" in statement for statement in statements) == 2 * (1024).bit_length()
