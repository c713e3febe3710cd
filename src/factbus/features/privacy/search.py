"""Finding the records that concern one person."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import sqlalchemy as sa

from factbus.events.masking import masked_address
from factbus.events.mentions import Mentions
from factbus.events.protection import keyed_hash, token_for
from factbus.features.privacy.removal import KEPT_FOR_EVER
from factbus.ledger.tables import identities, records
from factbus.ledger.tenants import Tenant
from factbus.store.columns import as_stored
from factbus.store.transaction import Row, Transaction

BATCH_SIZE = 1000

_PARTS = ("header", "payload", "extensions")
_SENDERS_WORDS_IN_HEADER = (
    "event_id",
    "execution_id",
    "parent_event_id",
    "parent_execution_id",
    "source",
    "environment",
    "region",
)


@dataclass
class Search:
    """One person's names and pseudonyms, and what has been found of them so far."""

    tenant: Tenant
    name: str
    tokens: set[str]
    seqs: list[int] = field(default_factory=list)
    types: Counter[str] = field(default_factory=Counter)
    headers: int = 0

    def __post_init__(self) -> None:
        tag = masked_address(self.name, self.tenant.key).partition("#")[2]  # the marker may be joined to other text
        self.hashes = keyed_hash(self.name, self.tenant.key), tag
        stand_ins = {*self.tokens, *self.hashes}
        self.person = Mentions(self.name)
        self.spellings = {self.name}
        self._stand_ins = Mentions(*stand_ins)
        self._clues = [msgspec.json.encode(clue).decode()[1:-1].casefold() for clue in (self.name, *stand_ins)]

    def look_through(self, tx: Transaction, first: int) -> None:
        columns = *records.c["seq", "type"], *(as_stored(records.c[name]).label(name) for name in _PARTS)
        batch = records.c.seq.between(first, first + BATCH_SIZE - 1), records.c.type.not_in(KEPT_FOR_EVER)
        for row in tx.execute(sa.select(*columns).filter_by(tenant_id=self.tenant.id).where(*batch)):
            text = b"".join(filter(None, (row.header, row.payload, row.extensions))).decode(errors="replace").casefold()
            if any(clue in text for clue in self._clues):
                try:
                    self._examine(row)
                except (ValueError, AttributeError):  # a damaged record, which holds the name somewhere
                    self._take(row)

    def _examine(self, row: Row) -> None:
        members = msgspec.json.decode(row.header)
        actor = members.get("actor", {})
        header = [actor.get("id"), actor.get("credential_id"), *map(members.get, _SENDERS_WORDS_IN_HEADER)]
        body = [msgspec.json.decode(part) for part in (row.payload, row.extensions) if part]
        in_header = set(self.person.spellings_in(header))
        spellings = in_header | set(self.person.spellings_in(body))
        self.spellings |= spellings
        self.headers += bool(in_header)
        if body and (spellings or self._stand_ins.found_in([header, body])):
            self._take(row)

    def _take(self, row: Row) -> None:
        self.seqs.append(row.seq)
        self.types[row.type] += 1


def start_search(tx: Transaction, tenant: Tenant, subject: str, stand_ins: Iterable[str] = ()) -> Search:
    """The subject is a name, or a pseudonym from the log."""
    known = sa.select(*identities.c["token", "value"]).filter_by(tenant_id=tenant.id)
    resolved = tx.row(known.filter_by(token=subject))
    name = resolved.value if resolved else subject
    person = Mentions(name)
    tokens = {token for token, value in tx.execute(known) if person.found_in(value)}
    return Search(tenant, name, {token_for(subject, tenant.key), *tokens, *stand_ins})
