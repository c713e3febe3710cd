"""Which tokens ask for the rules before their calls, and so can be stopped."""

from contextlib import suppress
from datetime import datetime

from factbus.access.principal import Principal
from factbus.errors import UnavailableError
from factbus.features.agents.tables import gate_checks
from factbus.server.gates import before_gate
from factbus.server.services import Services
from factbus.store.store import Store
from factbus.store.transaction import Transaction

SAVE_SECONDS = 30


class GateChecks:
    """Checks are saved every half minute and at shutdown, so that no call waits for a write."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[str, datetime] = {}

    def note(self, principal: Principal) -> None:
        self._unsaved[principal.id] = self._store.clock.now()

    async def save(self) -> None:
        seen, self._unsaved = self._unsaved, {}

        def write(tx: Transaction) -> None:
            insert = tx.upsert(gate_checks)
            later = insert.on_conflict_do_update(
                index_elements=[gate_checks.c.token_id],
                set_={"checked_at": insert.excluded.checked_at},
                where=gate_checks.c.checked_at < insert.excluded.checked_at,
            )
            tx.execute(later, [{"token_id": id, "checked_at": time} for id, time in sorted(seen.items())])

        if seen:
            with suppress(UnavailableError):  # the next check is noted again
                await self._store.write(write)

    async def keep_saving(self) -> None:
        while True:
            await self._store.clock.sleep(SAVE_SECONDS)
            await self.save()


@before_gate
async def note_check(services: Services, principal: Principal) -> None:
    services[GateChecks].note(principal)
