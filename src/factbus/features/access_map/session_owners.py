"""Whose each session is, so that the access map can group sessions by their person or their agent.

The person is the `Actor` of the session's costs, or else the user of the token that reported its accesses.
The agent is the one that those reports name, or else the token's, or else the agent whose hook sent them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from factbus.access.tables import tokens
from factbus.events.mentions import Mentions
from factbus.events.payloads import EdgeObservation
from factbus.events.record import Record
from factbus.features.access_map.api import OwnerKind
from factbus.features.access_map.tables import access_sessions, storable
from factbus.features.access_map.tool_edges import agent_of
from factbus.ledger.tenants import Tenant
from factbus.store.sums import key_columns
from factbus.store.transaction import Transaction

_owner = access_sessions.c
_KEEP_THE_SUREST = f"({key_columns(access_sessions)}) DO UPDATE SET last_seq = excluded.last_seq, " + ", ".join(
    f"{name} = CASE WHEN excluded.doubt < access_sessions.doubt THEN excluded.{name} ELSE access_sessions.{name} END"
    for name in ("name", "doubt", "source")
)


class _SessionActor(msgspec.Struct, rename="pascal"):
    session_ref: str | None = None
    actor: str | None = None


class _OwnerClaim(NamedTuple):
    record: Record
    session: str | None
    kind: OwnerKind
    name: str | None
    doubt: int


_decode_cost = msgspec.json.Decoder(_SessionActor).decode


def note_owners(
    tx: Transaction, tenant: Tenant, costs: Sequence[Record], edges: Sequence[tuple[Record, EdgeObservation]]
) -> None:
    surest: dict[tuple[str, str], _OwnerClaim] = {}
    last_seqs: dict[tuple[str, str], int] = {}
    for claim in _claims(tx, costs, [(record, edge) for record, edge in edges if edge.origin_kind == "session"]):
        if claim.session and claim.name:
            key = storable(claim.session, "origin"), claim.kind
            if claim.doubt < surest.setdefault(key, claim).doubt:
                surest[key] = claim
            last_seqs[key] = max(last_seqs.get(key, 0), claim.record.seq)
    rows = [
        (tenant.id, *key, storable(it.name or "", "origin"), it.doubt, it.record.source, last_seqs[key])
        for key, it in surest.items()
    ]
    tx.insert_rows(access_sessions, sorted(rows), on_conflict=_KEEP_THE_SUREST)


def expire_owners(tx: Transaction, tenant: Tenant, through_seq: int) -> None:
    tx.execute(sa.delete(access_sessions).filter_by(tenant_id=tenant.id).where(_owner.last_seq <= through_seq))


def erase_owners(tx: Transaction, tenant: Tenant, person: Mentions) -> None:
    rows = tx.rows(sa.select(_owner.session, _owner.kind, _owner.name).filter_by(tenant_id=tenant.id))
    if theirs := [{"session": row.session, "kind": row.kind} for row in rows if person.found_in(tuple(row)[::2])]:
        by_key = _owner.session == sa.bindparam("session"), _owner.kind == sa.bindparam("kind")
        tx.execute(sa.delete(access_sessions).filter_by(tenant_id=tenant.id).where(*by_key), theirs)


def _claims(
    tx: Transaction, costs: Sequence[Record], edges: Sequence[tuple[Record, EdgeObservation]]
) -> Iterator[_OwnerClaim]:
    for record in costs:
        cost = _decode_cost(record.payload or b"")
        if cost.actor:
            yield _OwnerClaim(record, cost.session_ref, "person", cost.actor, 0)
    if not edges:
        return
    # Not an admin's token, which imports other people's sessions.
    senders = sa.select(tokens).where(tokens.c.id.in_({record.header.submitted_by or "" for record, _ in edges}))
    holders = {row.id: (row.user, row.agent) for row in tx.rows(senders) if row.role in ("producer", "agent")}
    for record, edge in edges:
        user, agent = holders.get(record.header.submitted_by, (None, None))
        hooked = record.source if edge.source == "hook" else None
        yield _OwnerClaim(record, edge.origin_ref, "person", user, 1)
        yield _OwnerClaim(record, edge.origin_ref, "agent", agent_of(record.header) or agent or hooked, 0)
