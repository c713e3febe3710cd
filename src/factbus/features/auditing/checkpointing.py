"""Signing checkpoints in the background: every few seconds to a file, and every minute into the log itself."""

from functools import partial

import msgspec
import sqlalchemy as sa
import structlog

from factbus.errors import UnavailableError
from factbus.events.payloads.built_in import LedgerCheckpointed
from factbus.ledger.append import LogHaltedError
from factbus.ledger.change import Change
from factbus.ledger.damage import LedgerDamagedError
from factbus.ledger.log import Ledger
from factbus.ledger.queries import records_at
from factbus.ledger.signing.checkpoints import Checkpoints
from factbus.ledger.tables import heads, tenants
from factbus.ledger.tenants import Tenant, tenant_names
from factbus.proofs.checkpoint import Checkpoint
from factbus.store.leased_tasks import LeasedTask
from factbus.store.transaction import Transaction

SAVE_SECONDS = 5
RECORD_SECONDS = 60

_CHECKPOINTED = "ledger.checkpointed"
_HEADS = sa.select(tenants.c.name, heads.c.size, heads.c.halted).join(heads, heads.c.tenant_id == tenants.c.id)

log = structlog.get_logger()


class CheckpointSchedule:
    def __init__(self, ledger: Ledger, checkpoints: Checkpoints) -> None:
        self._ledger = ledger
        self._checkpoints = checkpoints
        self._store = ledger.store
        self._saved_sizes: dict[str, int] = {}
        self._recorded_sizes: dict[str, int] = {}

    async def check_at_start(self) -> None:
        """Call before anything can append, so that a log that was restored is halted before it grows."""
        for name in self._checkpoints.files.tenants().difference(await self._store.read(tenant_names)):
            log.error("ledger_missing", tenant=name, reason="A checkpoint is kept for a log that the database lacks.")
        await self.save_grown_logs()

    async def save_regularly(self) -> None:
        """Runs on every server, as each has its own folder."""
        while True:
            await self._store.clock.sleep(SAVE_SECONDS)
            await self.save_grown_logs()

    async def save_grown_logs(self) -> None:
        for name, size in await self._changed_since(self._saved_sizes):
            try:
                await self._checkpoints.sign(await self._ledger.tenant(name))
            except LogHaltedError as error:
                log.error("ledger_halted", tenant=name, reason=error.message)
            except (UnavailableError, LedgerDamagedError) as error:
                log.error("checkpoint_not_kept", tenant=name, reason=str(error))
                continue
            self._saved_sizes[name] = size

    async def record_each_minute(self, task: LeasedTask) -> None:
        while True:
            await self._store.clock.sleep(RECORD_SECONDS)
            for name, size in await self._changed_since(self._recorded_sizes):
                try:
                    await self._record_if_grown(await self._ledger.tenant(name), size, task)
                except (UnavailableError, LedgerDamagedError) as error:  # One log must not hold up the others.
                    log.warning("checkpoint_not_recorded", tenant=name, code=error.code)
                else:
                    self._recorded_sizes[name] = size

    async def halted_logs(self) -> dict[str, bool]:
        """Whether each tenant's log is halted."""
        return {row.name: bool(row.halted) for row in await self._store.read(lambda tx: tx.rows(_HEADS))}

    async def _record_if_grown(self, tenant: Tenant, size: int, task: LeasedTask) -> None:
        if await self._store.read(lambda tx: _needs_checkpoint(tx, tenant, size)):
            checkpoint, _ = await self._checkpoints.sign(tenant)
            await self._ledger.change(tenant, partial(_record, checkpoint, task))

    async def _changed_since(self, sizes: dict[str, int]) -> list[tuple[str, int]]:
        rows = await self._store.read(lambda tx: tx.rows(_HEADS))
        return [(row.name, row.size) for row in rows if sizes.get(row.name) != row.size]


def _needs_checkpoint(tx: Transaction, tenant: Tenant, size: int) -> bool:
    """False when the last record is a checkpoint of all the others, or an idle log would grow for ever."""
    last = records_at(tx, tenant, [size]).get(size)
    payload = last.payload if last and last.type == _CHECKPOINTED else None
    return payload is None or msgspec.json.decode(payload, type=LedgerCheckpointed).size != size - 1


def _record(checkpoint: Checkpoint, task: LeasedTask, change: Change) -> None:
    task.check(change.tx)
    payload = LedgerCheckpointed(note=str(checkpoint), size=checkpoint.size)
    change.record(_CHECKPOINTED, payload, source="factbus.ledger")
