"""Gathering cosignatures in the background. No append, checkpoint or export waits for a witness.

- Each round offers every witness the same checkpoint of each log that has grown, so that one note gets them all.
- A witness that is still busy with an earlier round is left out, and so delays no other.
- A refusal raises a finding and never halts the log: a witness's answer is not signed, and could be anyone's.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import sqlalchemy as sa
import structlog

from factbus.errors import UnavailableError
from factbus.features.witnessing.asking import NotCosignedError, WitnessClient
from factbus.features.witnessing.problems import MEANINGS, WitnessProblem, clear_problem, is_news, record_problem
from factbus.ledger.change import Change
from factbus.ledger.damage import LedgerDamagedError
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.signing.checkpoints import Checkpoints, Signed
from factbus.ledger.signing.cosigned import latest_cosigned, save_cosigned
from factbus.ledger.tables import heads, tenants
from factbus.ledger.tenants import Tenant
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.merkle import consistency_proof
from factbus.server.services import Services
from factbus.store.leased_tasks import LeasedTask
from factbus.store.tasks import stop
from factbus.store.transaction import Transaction

ROUND_SECONDS = 5
RETRY_REFUSAL_SECONDS = 30

_SIZES = sa.select(tenants.c.name, heads.c.size).join(heads, heads.c.tenant_id == tenants.c.id)

log = structlog.get_logger()


@dataclass
class _Witness:
    """`sizes` is what it is known to have cosigned, and `retry_at` when to ask again after a refusal, by tenant."""

    client: WitnessClient
    job: asyncio.Task[None] | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    retry_at: dict[str, float] = field(default_factory=dict)

    def wants(self, tenant: str, size: int, now: float) -> bool:
        is_free = not self.job or self.job.done()
        is_due = size != self.sizes.get(tenant, 0) and now >= self.retry_at.get(tenant, now)
        return is_free and is_due and self.client.address.witnesses(tenant)


class Gatherer:
    def __init__(self, services: Services, task: LeasedTask) -> None:
        self._ledger = services.ledger
        self._store = services.store
        self._clock = services.clock
        self._checkpoints = services[Checkpoints]
        self._task = task
        egress = services.settings.egress(services.guard)
        self._witnesses = [_Witness(WitnessClient(address, egress)) for address in services.settings.witnesses]

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            for witness in self._witnesses:
                await stack.enter_async_context(witness.client.http)
            try:
                while True:
                    await self._start_round()
                    await self._clock.sleep(ROUND_SECONDS)
            finally:
                await stop(*(witness.job for witness in self._witnesses if witness.job))

    async def _start_round(self) -> None:
        offers: list[list[tuple[Tenant, Signed]]] = [[] for _ in self._witnesses]
        for name, size in await self._store.read(lambda tx: tx.rows(_SIZES)):
            now = self._clock.monotonic()
            if wanting := [
                its for each, its in zip(self._witnesses, offers, strict=True) if each.wants(name, size, now)
            ]:
                tenant = await self._ledger.tenant(name)
                try:
                    signed = await self._checkpoints.sign(tenant)
                except (UnavailableError, LedgerDamagedError):  # A halted or damaged log is reported by other means.
                    continue
                for its in wanting:
                    its.append((tenant, signed))
        for witness, its in zip(self._witnesses, offers, strict=True):
            if its:
                witness.job = asyncio.create_task(self._offer_each(witness, its))

    async def _offer_each(self, witness: _Witness, offers: list[tuple[Tenant, Signed]]) -> None:
        problem = None
        for tenant, signed in offers:
            try:
                # Otherwise a witness that is down would cost a timeout for each tenant.
                if problem != WitnessProblem.UNREACHABLE:
                    problem = await self._offer(witness, tenant, signed)
                if problem:
                    await self._report(witness, tenant, problem)
            except UnavailableError as error:  # One log must not hold up the others.
                log.warning("witness_round_interrupted", tenant=tenant.name, code=error.code)
            except Exception:
                log.exception("witness_round_failed", tenant=tenant.name)

    async def _offer(self, witness: _Witness, tenant: Tenant, signed: Signed) -> WitnessProblem | None:
        key, size, epoch = witness.client.address.key, signed.checkpoint.size, signed.checkpoint.origin.epoch

        async def prove(old: int) -> list[bytes]:
            return await self._store.read(lambda tx: consistency_proof(old, size, ProvenTree(tx, tenant).subtree))

        def save(tx: Transaction, cosigned: Checkpoint) -> None:
            self._task.check(tx)
            save_cosigned(tx, tenant, key, cosigned)
            clear_problem(tx, tenant, key)

        latest = await self._store.read(lambda tx: latest_cosigned(tx, tenant, epoch))
        last = next((each.checkpoint for each in latest if each.witness == key), None)
        try:
            if not last or last.note.text != signed.checkpoint.note.text:
                cosigned = await witness.client.cosign(signed, min(last.size, size) if last else 0, prove)
                await self._store.write(lambda tx: save(tx, cosigned))
        except LedgerDamagedError:
            return WitnessProblem.UNPROVABLE
        except NotCosignedError as error:
            # A server that had this task before may have offered a later checkpoint of the same log.
            is_overtaken = error.problem == WitnessProblem.ROLLED_BACK and error.size <= await self._ledger.size(tenant)
            return None if is_overtaken else error.problem
        witness.sizes[tenant.name] = size
        return None

    async def _report(self, witness: _Witness, tenant: Tenant, problem: WitnessProblem) -> None:
        key = witness.client.address.key

        def record(change: Change) -> None:
            self._task.check(change.tx)
            record_problem(change, key, problem)

        if MEANINGS[problem].is_refusal:
            witness.retry_at[tenant.name] = self._clock.monotonic() + RETRY_REFUSAL_SECONDS
        if await self._store.read(lambda tx: is_news(tx, tenant, key, problem)):
            log.warning("witness_not_cosigning", witness=key.name, tenant=tenant.name, problem=problem.value)
            await self._ledger.change(tenant, record)
