"""A file in the data folder that lists each revocation, erasure and hold, so that they outlive a restore.

A subscription that was deleted, or disabled with its maker's token, counts as revoked.
The file copies their `admin.recorded` events, which hold no name and no secret.
"""

import asyncio
import fcntl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import msgspec
import sqlalchemy as sa
import structlog
from msgspec import Struct

from factbus.access.admin_acts import AdminAct, admin_acts
from factbus.errors import FactbusError
from factbus.features.privacy.copies import DatabaseCopies
from factbus.features.privacy.fingerprints import NameFinder
from factbus.ledger.log import Ledger
from factbus.ledger.tables import heads, tenants
from factbus.store.files import make_private_folder, write_private
from factbus.store.store import LONG_DEADLINE_SECONDS, REVISED
from factbus.store.transaction import Transaction

JOURNAL_FOLDER = "revocations"
REVOKED, ERASED = "token.revoked", "person.erased"
HOLD_PLACED, HOLD_RELEASED = "hold.placed", "hold.released"
UNSUBSCRIBED = "subscription.deleted", "subscription.disabled"
UNKNOWN_REVOCATIONS = (
    "This data folder does not know what was revoked or erased after the backup. Any such tokens work again, and any"
    " such people are back: revoke and erase them again before anyone else can reach the server. Holds that were placed"
    " after the backup are gone too: place them again first."
)

ActsByTenant = dict[str, list[AdminAct]]

_LOGS = sa.select(tenants.c.id, tenants.c.name, heads.c.size).join(heads, heads.c.tenant_id == tenants.c.id)

log = structlog.get_logger()


class JournalContents(Struct):
    """`known_since` is the time of a restore to a folder that had no journal: earlier acts may be missing."""

    acts: ActsByTenant = msgspec.field(default_factory=dict)
    known_since: datetime | None = None
    has_warned: bool = False


class DamagedJournalError(FactbusError):
    code = "revocations_damaged"
    hint = "Put another server's copy in its place, or remove it: it is written again from the database."


class RevocationJournal:
    def __init__(self, data: Path, installation_id: str) -> None:
        self.path = data / JOURNAL_FOLDER / f"{installation_id}.json"

    def read(self) -> JournalContents:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=JournalContents)
        except FileNotFoundError:
            return JournalContents()
        except ValueError:
            raise DamagedJournalError(f"{self.path} is damaged, so a restore could revive what was revoked.") from None

    @contextmanager
    def editing(self) -> Iterator[JournalContents]:
        """Under a lock, since servers may share the folder."""
        make_private_folder(self.path.parent)
        with (self.path.parent / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            contents = self.read()
            yield contents
            if not self.path.exists() or contents != self.read():
                write_private(self.path, msgspec.json.encode(contents))

    def add(self, acts: Mapping[str, Sequence[AdminAct]]) -> ActsByTenant:
        """Returns those that were new to it."""
        new: ActsByTenant = {}
        with self.editing() as contents:
            for tenant, given in acts.items():
                known = {act.id for act in contents.acts.get(tenant, ())}
                if fresh := [act for act in given if act.id not in known and "repeats" not in act.details]:
                    new[tenant] = fresh
                    contents.acts.setdefault(tenant, []).extend(fresh)
        return new


class JournalWriter:
    """Copies revocations and erasures from the logs to this server's journal."""

    def __init__(self, ledger: Ledger, data: Path, copies: DatabaseCopies) -> None:
        self.journal = RevocationJournal(data, ledger.store.installation_id)
        self._ledger = ledger
        self._store = ledger.store
        self._copies = copies
        self._sizes: dict[str, int] = {}

    async def catch_up(self) -> None:
        acts, sizes = await self._store.read(partial(read_acts, sizes=self._sizes), seconds=LONG_DEADLINE_SECONDS)
        new = await asyncio.to_thread(self.journal.add, acts)
        self._sizes = sizes
        if self._store.is_shared:  # The server that erased could reach only its own folder.
            for name, added in new.items():
                if fingerprints := [each for act in added for each in fingerprints_of(act)]:
                    tenant = await self._ledger.tenant(name)
                    stale = await asyncio.to_thread(self._copies.naming, tenant, NameFinder(tenant.key, fingerprints))
                    await asyncio.to_thread(self._copies.delete, stale)

    async def keep_current(self) -> None:
        """Catch up whenever the revision changes, as it does when another server or feature revokes or erases."""
        with self._store.signals.watch(REVISED) as signal:
            noted = None
            while True:
                signal.clear()
                if (revision := await self._store.revision()) != noted:
                    await self.catch_up()
                    noted = revision
                await signal.wait()

    async def warn_once_if_incomplete(self) -> None:
        with self.journal.editing() as contents:
            if contents.known_since and not contents.has_warned:
                log.warning("revocations_unknown", reason=UNKNOWN_REVOCATIONS)
                contents.has_warned = True


def read_acts(tx: Transaction, sizes: Mapping[str, int]) -> tuple[ActsByTenant, dict[str, int]]:
    """Each log's acts of these kinds since it had these sizes, and the sizes that they have reached."""
    logs = tx.rows(_LOGS)
    acts = {
        name: list(
            admin_acts(tx, id, REVOKED, ERASED, HOLD_PLACED, HOLD_RELEASED, *UNSUBSCRIBED, after=sizes.get(name, 0))
        )
        for id, name, size in logs
        if size != sizes.get(name)
    }
    return acts, {name: size for _, name, size in logs}


def undone_acts(tx: Transaction, journal: JournalContents) -> ActsByTenant:
    """What the journal lists and the database has neither done nor repeated."""
    undone = {}
    for tenant, acts in read_acts(tx, {})[0].items():
        done = {act.details.get("repeats", act.id) for act in acts}
        if missing := [act for act in journal.acts.get(tenant, ()) if act.id not in done]:
            undone[tenant] = missing
    return undone


def fingerprints_of(act: AdminAct) -> list[str]:
    """Those of the name, then those of its hashes. An erasure by release 1 has only a pseudonym."""
    return str(act.details.get("fingerprints", "")).split()
