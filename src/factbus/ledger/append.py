"""Extending a log: the duplicate check, sealing, and the tree, all in the caller's transaction."""

import os
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from factbus.errors import ConflictError, UnavailableError
from factbus.events.record import Draft, Record, seal
from factbus.ledger.id_index import Sealed, find_hashed, find_sealed, hash_ids, index_ids
from factbus.ledger.tables import identities, records, tree_nodes
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import LOWEST_STORED_LEVEL, Head, read_head, save_head
from factbus.store.columns import to_micros
from factbus.store.transaction import Transaction

_SALT_BYTES = 16


class EventIdReusedError(ConflictError):
    code = "event_id_reused"
    hint = "Resend the original event unchanged, or give this one a new id."


class LogHaltedError(UnavailableError):
    code = "ledger_halted"
    retry_after_seconds = 30


class AppendedEvent(Struct, gc=False):
    id: str
    seq: int
    duplicate: bool


AppendOutcome = AppendedEvent | EventIdReusedError
AppendStep = Callable[[Transaction, Tenant, list[Draft]], list[Draft]]
"""Sees the new drafts of an append, inside its transaction, and returns any more to seal after them."""


def append(
    tx: Transaction,
    tenant: Tenant,
    drafts: Sequence[Draft],
    steps: Iterable[AppendStep] = (),
    *,
    despite_halt: bool = False,
) -> tuple[list[AppendOutcome], list[Record]]:
    """Seal the drafts that are new. Returns an outcome for each draft, and the records that were added."""
    # Held until commit: otherwise a reader could pass position 8 while 7 is still unwritten.
    head = read_head(tx, tenant, lock=True)
    if head.halted and not despite_halt:
        raise LogHaltedError(head.halted)
    hashes = hash_ids(tenant, [draft.id for draft in drafts])
    known = find_hashed(tx, tenant, hashes)
    first_of: dict[str, Draft] = {}
    for draft in drafts:
        if draft.id not in known:
            first_of.setdefault(draft.id, draft)

    fresh = list(first_of.values())
    if fresh and (more := [draft for step in steps for draft in step(tx, tenant, fresh)]):
        hashes |= hash_ids(tenant, [draft.id for draft in more])
        taken = first_of.keys() | find_sealed(tx, tenant, [draft.id for draft in more]).keys()
        fresh += {draft.id: draft for draft in more if draft.id not in taken}.values()
    seqs = {draft.id: seq for seq, draft in enumerate(fresh, head.size + 1)}
    added = []
    if fresh:
        index_ids(tx, tenant, seqs, hashes)
        added = _write(tx, tenant, head, fresh)

    outcomes: list[AppendOutcome] = []
    for draft in drafts:
        first = known.get(draft.id) or first_of[draft.id]
        if first.fingerprint != draft.fingerprint:
            outcomes.append(EventIdReusedError("This id already belongs to a different event.", field="ID"))
        elif isinstance(first, Sealed):
            outcomes.append(AppendedEvent(draft.id, first.seq, duplicate=True))
        else:
            outcomes.append(AppendedEvent(draft.id, seqs[draft.id], duplicate=first is not draft))
    return outcomes, added


def _write(tx: Transaction, tenant: Tenant, head: Head, drafts: list[Draft]) -> list[Record]:
    now, frontier, last_hash = tx.now, head.frontier, head.last_hash
    salts = os.urandom(_SALT_BYTES * len(drafts))
    added, rows, nodes = [], [], []
    for index, draft in enumerate(drafts):
        seq, salt = frontier.size + 1, salts[index * _SALT_BYTES : (index + 1) * _SALT_BYTES]
        record = seal(draft, tenant=tenant.name, seq=seq, previous_hash=last_hash, salt=salt, now=now)
        last_hash = record.hash
        for node in frontier.append(last_hash):
            if node[0] >= LOWEST_STORED_LEVEL:
                nodes.append((tenant.id, *node))
        added.append(record)
        rows.append(
            (tenant.id, seq, draft.type, draft.source.service, to_micros(draft.time), draft.fingerprint,
             record.header_bytes, salt, draft.payload, draft.extensions)
        )  # fmt: skip
    tx.insert_rows(records, rows)
    tx.insert_rows(tree_nodes, nodes)
    people = {token: value for draft in drafts if draft.identities for token, value in draft.identities.items()}
    tx.insert_rows(
        identities,
        [(tenant.id, token, value, frontier.size) for token, value in people.items()],
        on_conflict="(tenant_id, token) DO UPDATE SET last_seq = excluded.last_seq",
    )
    head.last_hash = last_hash
    save_head(tx, tenant, head)
    return added
