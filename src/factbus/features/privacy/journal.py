"""A file in the data folder that lists each revocation and erasure, so that they outlive a restore of the database.

A subscription that was deleted, or disabled with its maker's token, counts as revoked.
The file copies their `admin.recorded` events, which hold no name and no secret.
"""

import fcntl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from factbus.access.admin_acts import AdminAct, admin_acts
from factbus.errors import FactbusError
from factbus.ledger.tables import heads, tenants
from factbus.store.files import make_private_folder, write_private
from factbus.store.transaction import Transaction

JOURNAL_FOLDER = "revocations"
REVOKED, ERASED = "token.revoked", "person.erased"
UNSUBSCRIBED = "subscription.deleted", "subscription.disabled"

ActsByTenant = dict[str, list[AdminAct]]

_LOGS = sa.select(tenants.c.id, tenants.c.name, heads.c.size).join(heads, heads.c.tenant_id == tenants.c.id)


class JournalContents(Struct):
    """`known_since` is the time of a restore to a folder that knew nothing: earlier acts may be missing."""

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


def read_acts(tx: Transaction, sizes: Mapping[str, int]) -> tuple[ActsByTenant, dict[str, int]]:
    """Each log's revocations and erasures since it had these sizes, and the sizes that they have reached."""
    logs = tx.rows(_LOGS)
    acts = {
        name: list(admin_acts(tx, id, REVOKED, ERASED, *UNSUBSCRIBED, after=sizes.get(name, 0)))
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
