"""Which records a hold keeps. It is decided when a removal is due, so records that arrive later are kept too.

A record is held if it meets all of a hold's conditions:

- `execution`: it belongs to that run or to one beneath it. A session's costs and accesses, and the approvals that a run
  asked for, belong to the run.
- `actor`: its envelope or its payload names that actor, or it belongs to a run in which they took any step, or to one
  beneath.
- `since` and `until`: its event's time lies between them.

A damaged record cannot be judged, so every hold keeps it.
"""

import re
from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain

import msgspec
import sqlalchemy as sa

from factbus.events.field_rules import stored_run_id
from factbus.events.normalising import fold
from factbus.events.protection import TOKEN, token_for
from factbus.events.record import Record
from factbus.features.approvals.tables import approvals
from factbus.features.executions.tables import execution_actors, executions
from factbus.features.privacy.removal import KEPT_FOR_EVER
from factbus.features.privacy.tables import held_pseudonyms, holds
from factbus.ledger.queries import records_at
from factbus.ledger.rows import stored_rows, with_payloads
from factbus.ledger.tables import identities
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Row, Transaction

_KIND = re.compile(r"^(?:agent|user|human|service):")
_RUN_FIELDS = tuple(map(fold, ("execution_id", "session_ref", "origin_ref", "subject_ref")))
_ACTOR_FIELDS = tuple(map(fold, ("actor", "agent_ref", "origin_ref", "subject_ref")))


def actor_key(tx: Transaction, tenant: Tenant, actor: str) -> str:
    """One pseudonym for an actor's spellings: `agent:Billing`, `billing`, or a person's pseudonym in the log."""
    known = sa.select(identities.c.value).filter_by(tenant_id=tenant.id, token=actor)
    name = (TOKEN.fullmatch(actor) and tx.scalar(known)) or actor
    return token_for(_KIND.sub("", name.strip().casefold()), tenant.key)


def find_held(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, list[str]]:
    """Those of these records that have a payload and are held, each with the ids of its holds."""
    if not (in_force := tx.rows(sa.select(holds).filter_by(tenant_id=tenant.id))):
        return {}
    candidates = with_payloads(tx, tenant, seqs, but=KEPT_FOR_EVER)
    sound, matcher = records_at(tx, tenant, candidates), _HoldMatcher(tx, tenant)
    found = {seq: matcher.keeping(sound[seq], in_force) if seq in sound else in_force for seq in candidates}
    return {seq: [hold.id for hold in keeping] for seq, keeping in found.items() if keeping}


def keep_pseudonyms(tx: Transaction, tenant: Tenant, seqs: Collection[int], *others: str) -> None:
    """Keep whom the pseudonyms in these held records stand for, and any `others`, while the records last."""
    rows = [
        (tenant.id, token, row.seq)
        for row in stored_rows(tx, tenant, seqs)
        for token in {*TOKEN.findall(b" ".join((row.header, row.payload or b"")).decode(errors="replace")), *others}
    ]
    tx.insert_rows(held_pseudonyms, rows, on_conflict="DO NOTHING")


def forget_identities(tx: Transaction, tenant: Tenant, chosen: sa.ColumnElement[bool]) -> None:
    """Forget whom the chosen pseudonyms stand for, unless a held record needs them."""
    needed = sa.exists().where(held_pseudonyms.c.tenant_id == tenant.id, held_pseudonyms.c.token == identities.c.token)
    tx.execute(sa.delete(identities).filter_by(tenant_id=tenant.id).where(chosen, ~needed))


class _HoldMatcher:
    """Remembers its look-ups, since neighbouring records share their runs and actors."""

    def __init__(self, tx: Transaction, tenant: Tenant) -> None:
        self._tx = tx
        self._tenant = tenant
        self._lineage = cache(self._read_lineage)
        self._actor_key = cache(lambda actor: actor_key(tx, tenant, actor))

    def keeping(self, record: Record, in_force: Sequence[Row]) -> Sequence[Row]:
        time = record.header.event_time
        timely = [hold for hold in in_force if (hold.since or time) <= time and not (hold.until and hold.until <= time)]
        if not any(hold.execution or hold.actor_key for hold in timely):
            return timely
        runs, actors = self._runs_and_actors(record)
        return [hold for hold in timely if hold.execution in {None, *runs} and hold.actor_key in {None, *actors}]

    def _runs_and_actors(self, record: Record) -> tuple[set[str], set[str]]:
        header, payload = record.header, msgspec.json.decode(record.payload or b"{}")
        members = payload.items() if isinstance(payload, dict) else ()
        fields = {fold(name): value for name, value in members if isinstance(value, str) and "\0" not in value}
        named = [header.execution_id, header.parent_execution_id, *map(fields.get, _RUN_FIELDS)]
        if approval_id := fields.get(fold("approval_id")):
            asked_by = sa.select(approvals.c.execution_id).filter_by(tenant_id=self._tenant.id, id=approval_id)
            named.append(self._tx.scalar(asked_by))
        runs = {id: acting for each in filter(None, named) for id, acting in self._lineage(each).items()}
        actors = {header.actor and header.actor.id, *map(fields.get, _ACTOR_FIELDS), *chain(*runs.values())}
        # A pseudonym is its own key too, for a hold that was placed when nobody was known by it.
        return set(runs), {key for actor in actors if isinstance(actor, str) for key in (actor, self._actor_key(actor))}

    def _read_lineage(self, run_id: str) -> dict[str, Sequence[str]]:
        """A run and those above it, each with everyone who acted in it."""
        lineage: dict[str, Sequence[str]] = {}
        id: str | None = stored_run_id(run_id, self._tenant.key)
        while id and id not in lineage:
            query = sa.select(*executions.c["first_seq", "parent_id"]).filter_by(tenant_id=self._tenant.id, id=id)
            first_seq, parent_id = self._tx.row(query) or (0, None)
            acting = sa.select(execution_actors.c.actor_id).filter_by(tenant_id=self._tenant.id, first_seq=first_seq)
            lineage[id], id = self._tx.scalars(acting), parent_id
        return lineage
