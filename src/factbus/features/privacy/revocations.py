"""Keeping the journal of revocations and erasures current, and repeating those that a restore has undone."""

import asyncio
from functools import partial

import structlog
from msgspec import Struct

from factbus.access.admin_acts import AdminAct
from factbus.features.privacy.copies import DatabaseCopies
from factbus.features.privacy.erasure import Privacy
from factbus.features.privacy.files import clean_files
from factbus.features.privacy.fingerprints import NameFinder
from factbus.features.privacy.journal import ERASED, REVOKED, RevocationJournal, read_acts, undone_acts
from factbus.features.privacy.stored_text import rows_of
from factbus.features.tokens.service import Tokens
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.store import REVISED
from factbus.store.transaction import Transaction

UNKNOWN_REVOCATIONS = (
    "This data folder does not know what was revoked or erased after the backup. Any such tokens work again, and any"
    " such people are back: revoke and erase them again before anyone else can reach the server."
)

log = structlog.get_logger()


class Repeated(Struct):
    revocations: int = 0
    erasures: int = 0


class Revocations:
    def __init__(
        self, ledger: Ledger, journal: RevocationJournal, tokens: Tokens, privacy: Privacy, copies: DatabaseCopies
    ) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._journal = journal
        self._tokens = tokens
        self._privacy = privacy
        self._copies = copies
        self._sizes: dict[str, int] = {}

    async def note_new(self) -> None:
        """Copy to the journal what the logs have gained."""
        acts, sizes = await self._store.read(partial(read_acts, sizes=self._sizes))
        new = await asyncio.to_thread(self._journal.add, acts)
        self._sizes = sizes
        if self._store.is_shared:  # The server that erased could reach only its own folder.
            for name, added in new.items():
                if fingerprints := [each for act in added for each in _fingerprints(act)]:
                    tenant = await self._ledger.tenant(name)
                    stale = await asyncio.to_thread(self._copies.naming, tenant, NameFinder(tenant.key, fingerprints))
                    await asyncio.to_thread(self._copies.delete, stale)

    async def keep_current(self) -> None:
        """For what other servers and other features do, each of which changes the revision."""
        with self._store.signals.watch(REVISED) as bell:
            noted = None
            while True:
                bell.clear()
                if (revision := await self._store.revision()) != noted:
                    await self.note_new()
                    noted = revision
                await bell.wait()

    def warn_once_if_unknown(self) -> None:
        with self._journal.editing() as contents:
            if contents.known_since and not contents.has_warned:
                log.warning("revocations_unknown", reason=UNKNOWN_REVOCATIONS)
                contents.has_warned = True

    async def repeat_undone(self) -> Repeated:
        """Call before serving, once every feature has added its eraser."""
        repeated, journal = Repeated(), self._journal.read()
        self._ledger.appends_despite_halt = True  # A restored log is usually halted, and it is still read.
        try:
            for name, acts in (await self._store.read(partial(undone_acts, journal=journal))).items():
                tenant = await self._ledger.tenant(name)
                for act in acts:
                    if act.action != ERASED:
                        stop = self._tokens.revoke if act.action == REVOKED else self._tokens.disable
                        again = partial(stop, id=act.subject_id, repeats=act.id)
                        repeated.revocations += await self._ledger.change(tenant, again)
                if erasures := [act for act in acts if act.action == ERASED]:
                    await self._erase_again(tenant, erasures)
                    repeated.erasures += len(erasures)
        finally:
            self._ledger.appends_despite_halt = False
        if repeated.erasures:
            await clean_files(self._store, rewrite=True)
        if repeated != Repeated():
            log.info("revocations_repeated", revocations=repeated.revocations, erasures=repeated.erasures)
        await self.note_new()
        return repeated

    async def _erase_again(self, tenant: Tenant, acts: list[AdminAct]) -> None:
        fingerprints = [each for act in acts for each in _fingerprints(act)]
        finder = NameFinder(tenant.key, fingerprints, [act.subject_id for act in acts if not _fingerprints(act)])

        def find_names() -> None:
            # Not through the store, whose reads have a deadline.
            with self._store.engines.reading.begin() as connection:
                tx = Transaction(connection, self._store.clock)
                self._privacy.quarantine.naming(tx, tenant, finder)
                for row in rows_of(tx, tenant):
                    finder.found_in(row)

        await asyncio.to_thread(find_names)
        for act in acts:
            name, *stand_ins = map(finder.found.get, _fingerprints(act) or [act.subject_id])
            await self._privacy.repeat(tenant, act, name, set(filter(None, stand_ins)))


def _fingerprints(act: AdminAct) -> list[str]:
    """Of the name, then of what stands for it in payloads. An erasure by release 1 has only a pseudonym."""
    return str(act.details.get("fingerprints", "")).split()
