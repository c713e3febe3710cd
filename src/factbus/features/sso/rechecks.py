"""Asking the provider, with each person's refresh token, whether it still vouches for them.

- A provider that cannot be asked ends nobody's access. After an hour that is a finding.
- Many providers take a refresh token only once, so the next is stored before anything else can fail.
- Its refusal is final only if this worker saw the previous exchange succeed. After a restore, a crash or a lost answer
  our token may merely be spent, so the person's agents wait for their next sign-in and are not revoked.
"""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

import sqlalchemy as sa
import structlog

from factbus.access.people import not_ended, refresh_token_purpose
from factbus.access.tables import people, tokens
from factbus.errors import FactbusError
from factbus.features.sso.people import SIGN_IN_LIFETIME, People, report, tenants_with_tokens
from factbus.features.sso.profiles import GrantRefusedError
from factbus.ledger.append import LogHaltedError
from factbus.server.http.errors import explain
from factbus.server.services import Services
from factbus.store.leased_tasks import LeasedTask
from factbus.store.transaction import Row, Transaction

if TYPE_CHECKING:
    from factbus.features.sso.provider import Provider

RECHECK_AFTER = timedelta(minutes=5)
ROUND_SECONDS = 60
AT_ONCE = 8
FINDING_AFTER = timedelta(hours=1)
FINDING_EVERY = timedelta(days=1)

log = structlog.get_logger()


class Rechecker:
    def __init__(self, services: Services, provider: "Provider", people: People) -> None:
        self._ledger = services.ledger
        self._store = services.store
        self._provider = provider
        self._people = people
        self._started = services.clock.now()
        self._failed: set[str] = set()
        self._reported_at: datetime | None = None

    async def run(self, _task: LeasedTask) -> None:
        """The task's worker. It needs no fence, as each write first checks that the person's row is unchanged."""
        self._started = await self._store.read(lambda tx: tx.now)
        await self._apply_settings()
        while True:
            next_round = self._store.clock.monotonic() + ROUND_SECONDS
            await self._round()
            await self._store.clock.sleep(next_round - self._store.clock.monotonic())

    async def _apply_settings(self) -> None:
        """The issuer or `--oidc-role` may have changed since these people were last confirmed."""
        current = sa.select(people).where(people.c.access_until > self._started)
        for person in await self._store.read(lambda tx: tx.rows(current)):
            if person.issuer == self._provider.issuer:
                await self._write(person, partial(self._people.update, id=person.id))
            else:
                await self._write(person, partial(self._people.pause_access, id=person.id, reason="issuer_changed"))

    async def _round(self) -> None:
        turns = asyncio.Semaphore(AT_ONCE)

        async def attempt(person: Row) -> FactbusError | None:
            async with turns:
                try:
                    await self._recheck(person)
                except Exception as failure:  # one person's trouble must not keep the others from being asked
                    self._failed.add(person.id)
                    return explain(failure)
                self._failed.discard(person.id)
                return None

        due = await self._store.read(self._due)
        async with asyncio.TaskGroup() as group:
            attempts = [(person, group.create_task(attempt(person))) for person in due]
        if failures := [(person, error) for person, task in attempts if (error := task.result())]:
            await self._report(failures)

    def _due(self, tx: Transaction) -> Sequence[Row]:
        query = sa.select(people).filter_by(issuer=self._provider.issuer).where(people.c.refresh_token.is_not(None))
        return tx.rows(query.where(people.c.confirmed_at <= tx.now - RECHECK_AFTER).order_by(people.c.confirmed_at))

    async def _recheck(self, person: Row) -> None:
        id, update = person.id, partial(self._people.update, id=person.id)
        if await self._store.read(partial(_is_idle, person=person)):
            await self._write(person, partial(update, refresh_token=None, access_until=person.confirmed_at))
            return
        refresh_token = self._store.vault.decrypt(person.refresh_token, purpose=refresh_token_purpose(id)).decode()
        try:
            answer = await self._provider.refresh(refresh_token)
        except GrantRefusedError as refusal:
            was_current = person.confirmed_at >= self._started and id not in self._failed
            is_final = was_current and refusal.code == "invalid_grant"
            stop = self._people.end_access if is_final else self._people.pause_access
            await self._write(person, partial(stop, id=id, reason=refusal.code))
            return
        if answer.refresh_token and answer.refresh_token != refresh_token:
            rotate = sa.update(people).filter_by(id=id, refresh_token=person.refresh_token).returning(people)
            rotate = rotate.values(refresh_token=self._people.sealed(id, answer.refresh_token))
            if not (stored := await self._store.write(lambda tx: tx.row(rotate))):
                return  # they have signed in again meanwhile
            person = stored
        profile = await self._provider.profile(answer, subject=person.subject)
        if answer.id_token is None and (profile.groups is None or not profile.address):
            # This provider says these things only at a sign-in, so it is as good as one with no refresh tokens.
            until = person.signed_in_at + SIGN_IN_LIFETIME
            await self._write(person, partial(update, refresh_token=None, access_until=until))
        else:
            await self._write(person, partial(self._people.confirm, person=person, profile=profile))

    async def _write(self, person: Row, work: Callable[[Transaction], None]) -> None:
        """Do the work, unless a sign-in or another server has dealt with the person since this row was read."""

        def if_unchanged(work: Callable[[Transaction], None], tx: Transaction) -> None:
            self._people.lock(tx, person.subject)
            same = {"id": person.id, "refresh_token": person.refresh_token, "confirmed_at": person.confirmed_at}
            if tx.row(sa.select(people.c.id).filter_by(**same)):
                work(tx)

        def expire_tokens(tx: Transaction) -> None:
            working = sa.update(tokens).filter_by(person_id=person.id).where(tokens.c.expires_at > tx.now)
            for tenant_id in sorted(set(tx.scalars(working.values(expires_at=tx.now).returning(tokens.c.tenant_id)))):
                self._store.revise(tx, tenant_id)

        try:
            await self._store.write(partial(if_unchanged, work))
        except LogHaltedError:  # The change cannot be recorded yet, and the person must not keep what it takes away.
            await self._store.write(partial(if_unchanged, expire_tokens))

    async def _report(self, failures: list[tuple[Row, FactbusError]]) -> None:
        now, error = self._store.clock.now(), failures[0][1]
        log.warning("sso_recheck_failed", people=len(failures), code=error.code, reason=str(error))
        overdue = [person.id for person, _ in failures if person.confirmed_at <= now - FINDING_AFTER]
        if not overdue or (self._reported_at and now < self._reported_at + FINDING_EVERY):
            return
        self._reported_at = now
        title = f"Single sign-on has been unable to confirm people for over an hour. {error.message}"
        finding = partial(report, kind="sso_unconfirmed", severity="high", subject_kind="provider", title=title)
        for tenant_id in await self._store.read(lambda tx: tenants_with_tokens(tx, overdue)):
            tenant = await self._ledger.tenant(tenant_id)
            await self._ledger.change(tenant, partial(finding, subject_ref=self._provider.issuer))


def _is_idle(tx: Transaction, person: Row) -> bool:
    """Somebody with no token left needs no refresh token kept."""
    has_tokens = tx.row(sa.select(tokens.c.id).filter_by(person_id=person.id).where(not_ended(tx.now)))
    return not has_tokens and person.signed_in_at + SIGN_IN_LIFETIME <= tx.now
