"""Erasing a person, and resolving a pseudonym until then.

An erasure goes in this order:

1. Revoke the person's tokens and bring the views up to date. Both can add records that name the person, such as
   ended leases and budget findings.
2. Search the log and the kept inputs.
3. Delete the copies of the database, remove the payloads and inputs that no hold keeps, then remove every feature's
   own copies.
4. Clean the database's files, and write again the archive's files that held those payloads.

Each step can be repeated, so an erasure that was cut short is finished by asking again.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa
import structlog
from msgspec.structs import replace

from factbus.access.admin_acts import AdminAct
from factbus.access.policies import policies_naming
from factbus.access.principal import Principal
from factbus.access.tables import tokens
from factbus.access.tokens import Revoker
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.events.mentions import Mentions
from factbus.events.protection import TOKEN, token_for
from factbus.features.inputs.tables import kept_inputs
from factbus.features.privacy import api, removal, search
from factbus.features.privacy.archived import ArchiveCleanup
from factbus.features.privacy.copies import DatabaseCopies
from factbus.features.privacy.fingerprints import fingerprint
from factbus.features.privacy.hold_matching import find_held, forget_identities, keep_pseudonyms
from factbus.features.privacy.holds import WITHHELD
from factbus.features.privacy.journal import JournalWriter
from factbus.features.privacy.removal import remove_payloads, settle_views, try_cleaning_files
from factbus.features.privacy.search import PersonSearch, start_search
from factbus.features.privacy.tables import held_pseudonyms, holds
from factbus.features.tokens.api import REVOKE, RevokeQuery
from factbus.ledger.archived.gaps import ArchiveDamagedError
from factbus.ledger.change import Change
from factbus.ledger.damage import LedgerDamagedError, as_ranges
from factbus.ledger.tables import identities
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, serves
from factbus.proofs.ranges import ranges_text
from factbus.server.services import Services
from factbus.store.store import LONG_DEADLINE_SECONDS
from factbus.store.transaction import Transaction

HoldsBySeq = dict[int, list[str]]

log = structlog.get_logger()


class ErasureLock(asyncio.Lock):
    """A server runs one erasure at a time."""


@changes(api.RESOLVE)
def resolve_pseudonym(change: Change, principal: Principal, pseudonym: str) -> api.Pseudonym:
    """Whom a pseudonym stands for. Asking is put on the record."""
    if not TOKEN.fullmatch(pseudonym):
        raise InvalidError("This is not a pseudonym.", field="pseudonym", hint="One is tok_ and 32 hex digits.")
    value = change.tx.scalar(sa.select(identities.c.value).filter_by(tenant_id=change.tenant.id, token=pseudonym))
    if value is None:
        raise NotFoundError("Nobody is known by this pseudonym.", hint="They may have been erased, or expired.")
    change.record_admin("pseudonym.resolved", pseudonym)
    return api.Pseudonym(pseudonym, value)


@serves(api.ERASE)
async def erase_person(services: Services, principal: Principal, wanted: api.Erase) -> api.Erased:
    """Remove every payload that names a person, and the copies made from them. Answers when it is done."""
    store, copies = services.store, services[DatabaseCopies]
    tenant, subject = principal.tenant, wanted.subject.strip()
    if not any(map(str.isalnum, subject)):
        raise InvalidError("The subject names nobody.", field="subject", hint="Give a name or an address.")
    async with services[ErasureLock]:
        found = await store.read(lambda tx: start_search(tx, tenant, subject), seconds=LONG_DEADLINE_SECONDS)
        agents_by_token = await store.read(lambda tx: _live_tokens(tx, tenant, found.person))
        if principal.id in agents_by_token:
            hint = "Erase them with another admin's token."
            raise ConflictError("The subject is this token's own user.", code="erasing_oneself", hint=hint)
        if not wanted.dry_run:
            log.info("erasure_started", tenant=tenant.name)
            for id in agents_by_token:
                await services.call(REVOKE, principal, id, RevokeQuery())
            await settle_views(services.views, tenant)
            await services[ArchiveCleanup].compare_files(tenant)
        await _search_log(services, found)
        if wanted.dry_run and found.unreadable:
            raise ArchiveDamagedError(sorted(found.unreadable))
        in_quarantine = partial(services.intake.quarantine.naming, tenant=tenant, person=found.person)
        quarantined = await store.read(in_quarantine, seconds=LONG_DEADLINE_SECONDS)
        # What is hashed or encrypted here is so in a copy too, where no search for the name would find it.
        choose = (
            copies.all if found.types or found.inputs or quarantined else partial(copies.naming, tenant, found.person)
        )
        stale_copies = await asyncio.to_thread(choose)
        pseudonym = token_for(subject, tenant.key)
        held: HoldsBySeq = {}
        vacuum_error = None
        set_aside: Sequence[str] = ()
        if wanted.dry_run:
            for batch in _batches(found):
                held |= await store.read(partial(find_held, tenant=tenant, seqs=batch))
        else:
            await asyncio.to_thread(copies.delete, stale_copies)
            fingerprints = " ".join(fingerprint(each, tenant.key) for each in (found.name, *found.hashes))
            held = await _remove(services, found, pseudonym, by=principal.id, fingerprints=fingerprints)
            await services[JournalWriter].catch_up()
            vacuum_error = await try_cleaning_files(store, rewrite=wanted.vacuum)
            set_aside = await _clean_archive(services[ArchiveCleanup], found)
            log.info("erasure_finished", tenant=tenant.name)
        return api.Erased(
            dry_run=wanted.dry_run,
            pseudonym=pseudonym,
            records=len(found.types.keys() - held),
            types=dict(Counter(type for seq, type in found.types.items() if seq not in held)),
            inputs=len(found.inputs - held.keys()),
            held=len(found.types.keys() & held),
            held_inputs=len(found.inputs & held.keys()),
            holds=await store.read(lambda tx: _held_back(tx, found, held)),
            quarantined=len(quarantined),
            tokens_revoked=len(agents_by_token),
            agents=sorted(set(filter(None, agents_by_token.values()))),
            copies=[*map(copies.name_of, stale_copies), *set_aside],
            headers=found.headers,
            policies=await store.read(lambda tx: policies_naming(tx, tenant, found.person)),
            vacuumed=wanted.vacuum and not (wanted.dry_run or vacuum_error),
            vacuum_error=vacuum_error,
        )


async def repeat_erasure(
    services: Services, tenant: Tenant, erasure: AdminAct, name: str | None, stand_ins: set[str]
) -> None:
    """Repeat an erasure that a restore has undone. `name` is None if the database does not have it as text."""
    pseudonym, copies = erasure.subject_id, services[DatabaseCopies]
    found = await services.store.read(
        lambda tx: start_search(tx, tenant, name or pseudonym, {pseudonym, *stand_ins}), seconds=LONG_DEADLINE_SECONDS
    )

    def revoke_tokens(change: Change) -> None:
        for id in _live_tokens(change.tx, tenant, found.person):
            services[Revoker].revoke(change, id)

    await services.ledger.change(tenant, revoke_tokens)
    await settle_views(services.views, tenant)
    await _search_log(services, found)
    if found.unreadable:
        hint = "Put the archive's missing or changed files back, then erase this person again."
        log.error("erasure_incomplete", tenant=tenant.name, pseudonym=pseudonym, hint=hint)
    # An old database that was put back by hand has just been copied for its migration, with the person in it.
    stale_copies = await asyncio.to_thread(copies.naming, tenant, found.person)
    await asyncio.to_thread(copies.delete, [copy for copy in stale_copies if copy.suffix == ".backup"])
    await _remove(services, found, pseudonym, by=None, repeats=erasure.id)


async def _search_log(services: Services, found: PersonSearch) -> None:
    for first in range(1, await services.ledger.size(found.tenant) + 1, search.BATCH_SIZE):
        await services.store.read(partial(found.look_through, first=first))
    after: int | None = 0
    while after is not None:
        after = await services.store.read(partial(found.look_through_inputs, vault=services.store.vault, after=after))


async def _clean_archive(archive: ArchiveCleanup, found: PersonSearch) -> Sequence[str]:
    """Returns the files that were deleted whole."""
    deleted = await archive.delete_set_aside(found.tenant, found.may_name)
    try:
        await archive.rewrite_files(found.tenant)
        if found.unreadable:
            raise LedgerDamagedError(f"The archive's files do not give {ranges_text(as_ranges(found.unreadable))}.")
    except LedgerDamagedError as error:
        raise LedgerDamagedError(
            f"The person is erased everywhere else, but may still be in the archive. {error.message}",
            hint="Put the file back from a copy, and erase them again.",
        ) from None
    return deleted


def _batches(found: PersonSearch) -> list[list[int]]:
    seqs = sorted({*found.types, *found.inputs})
    return [seqs[start : start + removal.BATCH_SIZE] for start in range(0, len(seqs), removal.BATCH_SIZE)]


def _held_back(tx: Transaction, found: PersonSearch, held: HoldsBySeq) -> list[api.HeldBack]:
    kept_records = Counter(id for seq in found.types for id in held.get(seq, ()))
    kept = Counter(id for seq in found.inputs for id in held.get(seq, ()))
    rows = tx.rows(sa.select(*holds.c["id", "name"]).filter_by(tenant_id=found.tenant.id).order_by(holds.c.id))
    return [api.HeldBack(id, name, kept_records[id], kept[id]) for id, name in rows if kept_records[id] or kept[id]]


async def _remove(
    services: Services, found: PersonSearch, pseudonym: str, *, by: str | None, **details: str
) -> HoldsBySeq:
    """Returns what holds kept back."""
    tenant, ledger = found.tenant, services.ledger

    def remove_batch(change: Change, batch: list[int]) -> HoldsBySeq:
        tx, held = change.tx, find_held(change.tx, tenant, batch)
        free = set(batch) - held.keys()
        remove_payloads(ledger, change, free & found.types.keys(), "erased")
        tx.execute(
            sa.update(kept_inputs)
            .filter_by(tenant_id=tenant.id)
            .where(kept_inputs.c.seq.in_(free))
            .values(content=None)
        )
        needless = held_pseudonyms.c.seq.in_(free), held_pseudonyms.c.token.in_(found.tokens)
        tx.execute(sa.delete(held_pseudonyms).filter_by(tenant_id=tenant.id).where(*needless))
        keep_pseudonyms(tx, tenant, list(held), pseudonym)
        return held

    held: HoldsBySeq = {}
    await settle_views(services.views, tenant)
    for batch in _batches(found):
        held |= await ledger.change(tenant, partial(remove_batch, batch=batch), by=by)
    await settle_views(services.views, tenant)

    def remove_copies(change: Change) -> None:
        for spelling in sorted(found.spellings):
            for erase in services.erasers:
                erase(change, spelling)
        _remove_from_tokens(change, found.person)
        services.store.revise(change.tx, change.tenant.id)  # which also has the other servers note the erasure
        forget_identities(change.tx, tenant, identities.c.token.in_(found.tokens))
        if held and found.name != pseudonym:  # so that the erasure can be repeated by the pseudonym alone
            identity = tenant.id, pseudonym, found.name, max(held)
            change.tx.insert_rows(identities, [identity], on_conflict="DO NOTHING")
        change.record_admin("person.erased", pseudonym, records=len(found.types.keys() - held), **details)
        for hold in _held_back(change.tx, found, held):
            change.record_admin(WITHHELD, hold.id, pseudonym=pseudonym, records=hold.records, inputs=hold.inputs)

    await services.views.change(tenant, remove_copies, by=by, seconds=LONG_DEADLINE_SECONDS)
    return held


def _live_tokens(tx: Transaction, tenant: Tenant, person: Mentions) -> dict[str, str | None]:
    """The ids of the tokens that act as this person, each with the name of its agent if it is an agent's."""
    rows = tx.rows(sa.select(tokens).filter_by(tenant_id=tenant.id, revoked_at=None))
    return {
        row.id: row.agent or (row.name if row.role == "agent" else None) for row in rows if person.found_in(row.user)
    }


def _remove_from_tokens(change: Change, person: Mentions) -> None:
    """Take the name out of every token."""
    tx = change.tx
    # Policies pick tokens by name, so renaming one that a policy names would lift a limit.
    may_rename = not policies_naming(tx, change.tenant, person)
    for row in tx.rows(sa.select(tokens).filter_by(tenant_id=change.tenant.id)):
        cleared = {"user": row.user and person.removed_from(row.user)}
        cleared["labels"] = {
            name: person.removed_from(value) for name, value in row.labels.items() if not person.found_in({name: ""})
        }
        if row.revoked_at:  # Work items and messages know a live agent by its name.
            cleared["agent"] = row.agent and person.removed_from(row.agent)
        if may_rename or row.revoked_at:
            cleared["name"] = person.removed_from(row.name)
            cleared["makers"] = tuple(replace(maker, name=person.removed_from(maker.name)) for maker in row.makers)
        if any(value != getattr(row, name) for name, value in cleared.items()):
            tx.execute(sa.update(tokens).filter_by(id=row.id).values(cleared))
