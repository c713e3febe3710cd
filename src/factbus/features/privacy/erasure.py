"""Erasing a person, and telling whom a pseudonym stands for until then."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated

import sqlalchemy as sa
from msgspec import Meta, Struct

from factbus.access.admin_acts import AdminAct
from factbus.access.principal import Principal
from factbus.api.bodies import Body, Name
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.events.protection import TOKEN, token_for
from factbus.features.privacy import removal, search
from factbus.features.privacy.accounts import live_tokens, policies_naming, remove_from_tokens
from factbus.features.privacy.copies import DatabaseCopies
from factbus.features.privacy.files import clean_files
from factbus.features.privacy.fingerprints import fingerprint
from factbus.features.privacy.removal import remove_payloads, settle_views
from factbus.features.privacy.search import Search, start_search
from factbus.features.tokens.service import Tokens
from factbus.intake.quarantine import Quarantine
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tables import identities, records
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views


class Erase(Body, frozen=True, kw_only=True):
    subject: Annotated[Name, Meta(description="A name, an address or a pseudonym.")]
    dry_run: bool = False
    vacuum: Annotated[bool, Meta(description="Rewrite the database's files afterwards.")] = True


class Erased(Struct, kw_only=True):
    """What went, or would go. `headers` and `policies` count the mentions that an erasure cannot remove."""

    dry_run: bool
    pseudonym: str
    records: int
    types: dict[str, int]
    quarantined: int
    tokens_revoked: int
    agents: Annotated[list[str], Meta(description="The agents whose tokens are among those.")]
    copies: Annotated[list[str], Meta(description="Copies of the database in the data folder, which are deleted.")]
    headers: int
    policies: int
    vacuumed: bool = False


class Pseudonym(Struct):
    pseudonym: str
    identity: str


class Privacy:
    def __init__(
        self,
        ledger: Ledger,
        views: Views,
        tokens: Tokens,
        quarantine: Quarantine,
        copies: DatabaseCopies,
        erasers: Sequence[Callable[[Change, str], object]],
    ) -> None:
        self.quarantine = quarantine
        self.after_erase: list[Callable[[], Awaitable[object]]] = []
        self._ledger = ledger
        self._store = ledger.store
        self._views = views
        self._tokens = tokens
        self._copies = copies
        self._erasers = erasers
        self._one_at_a_time = asyncio.Lock()

    async def resolve(self, principal: Principal, pseudonym: str) -> Pseudonym:
        principal.require("privacy:admin")
        if not TOKEN.fullmatch(pseudonym):
            raise InvalidError("This is not a pseudonym.", field="pseudonym", hint="One is tok_ and 32 hex digits.")

        def resolve(change: Change) -> Pseudonym:
            value = change.tx.scalar(
                sa.select(identities.c.value).filter_by(tenant_id=change.tenant.id, token=pseudonym)
            )
            if value is None:
                raise NotFoundError("Nobody is known by this pseudonym.", hint="They may have been erased, or expired.")
            change.record_admin("pseudonym.resolved", pseudonym)
            return Pseudonym(pseudonym, value)

        return await self._ledger.change(principal.tenant, resolve, by=principal.id)

    async def erase(self, principal: Principal, wanted: Erase) -> Erased:
        """Each step can be repeated, so an erasure that was cut short is finished by asking again."""
        principal.require("privacy:admin")
        tenant, subject = principal.tenant, wanted.subject.strip()
        if not any(map(str.isalnum, subject)):
            raise InvalidError("The subject names nobody.", field="subject", hint="Give a name or an address.")
        async with self._one_at_a_time:
            found = await self._store.read(lambda tx: start_search(tx, tenant, subject))
            tokens = await self._store.read(lambda tx: live_tokens(tx, tenant, found.person))
            if principal.id in tokens:
                hint = "Erase them with another admin's token."
                raise ConflictError("The subject is this token's own user.", code="erasing_oneself", hint=hint)
            if not wanted.dry_run:
                for id in tokens:
                    await self._tokens.revoke_as(principal, id)
            await self._search(found, settle=not wanted.dry_run)
            held = await self._store.read(lambda tx: self.quarantine.naming(tx, tenant, found.person))
            # What is hashed or encrypted here is so in a copy too, where no search for the name would find it.
            choose = self._copies.all if found.seqs or held else partial(self._copies.naming, tenant, found.person)
            copies = await asyncio.to_thread(choose)
            report = Erased(
                dry_run=wanted.dry_run,
                pseudonym=token_for(subject, tenant.key),
                records=len(found.seqs),
                types=dict(found.types),
                quarantined=len(held),
                tokens_revoked=len(tokens),
                agents=sorted(set(filter(None, tokens.values()))),
                copies=list(map(self._copies.name_of, copies)),
                headers=found.headers,
                policies=await self._store.read(lambda tx: policies_naming(tx, tenant, found.person)),
            )
            if not wanted.dry_run:
                await asyncio.to_thread(self._copies.delete, copies)
                fingerprints = " ".join(fingerprint(each, tenant.key) for each in (found.name, *found.hashes))
                await self._remove(found, report.pseudonym, by=principal.id, fingerprints=fingerprints)
                for hook in self.after_erase:
                    await hook()
                report.vacuumed = await clean_files(self._store, rewrite=wanted.vacuum) and wanted.vacuum
            return report

    async def repeat(self, tenant: Tenant, erasure: AdminAct, name: str | None, stand_ins: set[str]) -> None:
        """Do again an erasure that a restore has undone. `name` is None if the database does not have it as text."""
        pseudonym = erasure.subject_id
        found = await self._store.read(lambda tx: start_search(tx, tenant, name or pseudonym, {pseudonym, *stand_ins}))

        def revoke_tokens(change: Change) -> None:
            for id in live_tokens(change.tx, tenant, found.person):
                self._tokens.revoke(change, id)

        await self._ledger.change(tenant, revoke_tokens)
        await self._search(found, settle=True)
        # An old database that was put back by hand has just been copied for its migration, with the person in it.
        copies = await asyncio.to_thread(self._copies.naming, tenant, found.person)
        await asyncio.to_thread(self._copies.delete, [copy for copy in copies if copy.suffix == ".backup"])
        await self._remove(found, pseudonym, by=None, repeats=erasure.id)

    async def _search(self, found: Search, *, settle: bool) -> None:
        """Revoke first and settle, as both add records that may name them: ended leases, and budgets' findings."""
        if settle:
            await settle_views(self._views, found.tenant)
        for first in range(1, await self._ledger.size(found.tenant) + 1, search.BATCH_SIZE):
            await self._store.read(partial(found.look_through, first=first))

    async def _remove(self, found: Search, pseudonym: str, *, by: str | None, **details: str) -> None:
        tenant = found.tenant
        await settle_views(self._views, tenant)
        for start in range(0, len(found.seqs), removal.BATCH_SIZE):
            chosen = records.c.seq.in_(found.seqs[start : start + removal.BATCH_SIZE])
            remove = partial(remove_payloads, self._ledger, chosen=chosen, reason="erased")
            await self._ledger.change(tenant, remove, by=by)
        await settle_views(self._views, tenant)

        def remove_copies(change: Change) -> None:
            for spelling in sorted(found.spellings):
                for erase in self._erasers:
                    erase(change, spelling)
            remove_from_tokens(change, found.person)
            self._store.revise(change.tx)  # which also has the other servers note the erasure
            theirs = sa.delete(identities).filter_by(tenant_id=tenant.id).where(identities.c.token.in_(found.tokens))
            change.tx.execute(theirs)
            change.record_admin("person.erased", pseudonym, records=len(found.seqs), **details)

        await self._views.change(tenant, remove_copies, by=by)
