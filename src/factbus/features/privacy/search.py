"""Finding one person in the log and in kept inputs, and reading any table as text in which to look for a name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import sqlalchemy as sa

from factbus.events.masking import masked_address
from factbus.events.mentions import Mentions
from factbus.events.protection import keyed_hash, token_for
from factbus.features.inputs.rows import open_inputs
from factbus.features.inputs.tables import kept_inputs
from factbus.features.privacy.removal import KEPT_FOR_EVER
from factbus.ledger.archived.rows import UNREADABLE
from factbus.ledger.damage import SECTION_SIZE
from factbus.ledger.rows import StoredRow, stored_rows
from factbus.ledger.tables import identities
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault

BATCH_SIZE = SECTION_SIZE

_INPUTS_AT_ONCE = 50
_HEADER_FIELDS_FROM_SENDER = (
    "event_id",
    "execution_id",
    "parent_event_id",
    "parent_execution_id",
    "source",
    "environment",
    "region",
)


@dataclass
class PersonSearch:
    """One person's names and pseudonyms, and what has been found of them so far."""

    tenant: Tenant
    name: str
    tokens: set[str]
    types: dict[int, str] = field(default_factory=dict)  # of the records that name them, by position
    inputs: set[int] = field(default_factory=set)  # the records whose kept inputs name them, or go with those above
    unreadable: set[int] = field(default_factory=set)  # archived records whose files do not give them
    headers: int = 0

    def __post_init__(self) -> None:
        tag = masked_address(self.name, self.tenant.key).partition("#")[2]  # the marker may be joined to other text
        self.hashes = keyed_hash(self.name, self.tenant.key), tag
        stand_ins = {*self.tokens, *self.hashes}
        self.person = Mentions(self.name)
        self.spellings = {self.name}
        self._stand_ins = Mentions(*stand_ins)
        self._needles = [msgspec.json.encode(needle).decode()[1:-1].casefold() for needle in (self.name, *stand_ins)]

    def may_name(self, *parts: bytes | None) -> bool:
        text = b"".join(filter(None, parts)).decode(errors="replace").casefold()
        return any(needle in text for needle in self._needles)

    def look_through(self, tx: Transaction, first: int) -> None:
        for row in stored_rows(tx, self.tenant, range(first, first + BATCH_SIZE)):
            if row.header == UNREADABLE and row.event_time is None:
                self.unreadable.add(row.seq)
            elif row.type not in KEPT_FOR_EVER and self.may_name(row.header, row.payload, row.extensions):
                try:
                    self._examine(row)
                except (ValueError, AttributeError):  # a damaged record, which holds the name somewhere
                    self._add(row)

    def look_through_inputs(self, tx: Transaction, vault: Vault, after: int) -> int | None:
        """Call once the log has been searched. Returns where to go on from, if there may be more."""
        seq = kept_inputs.c.seq
        query = (
            sa.select(seq).filter_by(tenant_id=self.tenant.id).where(seq > after, kept_inputs.c.content.is_not(None))
        )
        batch: Sequence[int] = tx.scalars(query.order_by(seq).limit(_INPUTS_AT_ONCE))
        for position, value in open_inputs(tx, vault, self.tenant, seq.in_(batch)):
            if position in self.types or self.person.found_in(value) or self._stand_ins.found_in(value):
                self.inputs.add(position)
        return max(batch, default=None)

    def _examine(self, row: StoredRow) -> None:
        members = msgspec.json.decode(row.header)
        actor = members.get("actor", {})
        header = [actor.get("id"), actor.get("credential_id"), *map(members.get, _HEADER_FIELDS_FROM_SENDER)]
        body = [msgspec.json.decode(part) for part in (row.payload, row.extensions) if part]
        in_header = set(self.person.spellings_in(header))
        spellings = in_header | set(self.person.spellings_in(body))
        self.spellings |= spellings
        self.headers += bool(in_header)
        if body and (spellings or self._stand_ins.found_in([header, body])):
            self._add(row)

    def _add(self, row: StoredRow) -> None:
        self.types[row.seq] = row.type


def start_search(tx: Transaction, tenant: Tenant, subject: str, stand_ins: Iterable[str] = ()) -> PersonSearch:
    """The subject is a name, or a pseudonym from the log."""
    known = sa.select(*identities.c["token", "value"]).filter_by(tenant_id=tenant.id)
    resolved = tx.row(known.filter_by(token=subject))
    name = resolved.value if resolved else subject
    person = Mentions(name)
    tokens = {token for token, value in tx.execute(known) if person.found_in(value)}
    return PersonSearch(tenant, name, {token_for(subject, tenant.key), *tokens, *stand_ins})


def as_json(value: object) -> Any:
    """A column's value decoded if it is a JSON document, and otherwise as text. Numbers and the like are None."""
    if not isinstance(value, str | bytes):
        return None
    text = value if isinstance(value, str) else value.decode(errors="replace")
    try:
        return msgspec.json.decode(text) if text.startswith(("{", "[")) else text
    except msgspec.DecodeError:
        return text


def rows_of(tx: Transaction, tenant: Tenant) -> Iterator[list[Any]]:
    """Every row of every table that belongs to the tenant."""
    tables = sa.MetaData()
    tables.reflect(tx.connection)
    for table in tables.tables.values():
        if "tenant_id" in table.c:
            query = sa.select(table).filter_by(tenant_id=tenant.id).execution_options(yield_per=500)
            with tx.execute(query) as rows:
                yield from (list(map(as_json, row)) for row in rows)
