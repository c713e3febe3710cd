"""The index of runs. Timelines are read from the log itself, so they show only what it still holds."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, partial
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa

from factbus.events.catalog import EVIDENCE_TYPES
from factbus.events.record import Header, Record
from factbus.events.subjects import actor_id
from factbus.features.executions.steps import read_payload
from factbus.features.executions.tables import execution_actors, execution_links, executions
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.tenants import Tenant
from factbus.ledger.view_retention import any_removed
from factbus.store.transaction import Transaction

# What kind of thing records are looked up by, and its names.
IndexKey = tuple[str | None, ...]

_KEPT_THROUGH = "kept/executions"  # a cursor: how far the index had got when it was rebuilt with its rows kept


def link(tenant: Tenant, key: IndexKey) -> bytes:
    return blake2b(msgspec.json.encode(key), key=tenant.key, person=b"execution-link", digest_size=16).digest()


def runs_of(tenant: Tenant, actor_ids: Collection[str]) -> tuple[sa.Select[*tuple[Any, ...]], sa.Column[Any]]:
    """The runs in which any of these actors took a step, and the column by which to page through them."""
    acted = execution_actors.c
    storable = [id for id in actor_ids if "\0" not in id]
    # Written into the SQL, since an approver can have more pseudonyms than a statement can have parameters.
    ids = sa.bindparam("actors", storable, acted.actor_id.type, expanding=True, literal_execute=True)
    # Without `+ 0`, SQLite would walk every run of the tenant and look up its actors.
    same_run = sa.and_(executions.c.tenant_id == acted.tenant_id, executions.c.first_seq == acted.first_seq + 0)
    columns = (acted.first_seq if column.name == "first_seq" else column for column in executions.c)
    runs = sa.select(*columns).join_from(execution_actors, executions, same_run)
    if len(storable) > 1:  # With one, the index gives a page without reading the actor's other runs.
        runs = runs.distinct()
    return runs.where(acted.tenant_id == tenant.id, acted.actor_id.in_(ids)), acted.first_seq


class ExecutionIndex:
    name = "executions"
    types = EVIDENCE_TYPES | {"approval.resolved"}

    def apply(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        link_of = cache(partial(link, tenant))
        links = [(tenant.id, link_of(key), record.seq) for record in records for key in _index_keys(record)]
        tx.insert_rows(execution_links, sorted(links), on_conflict="DO NOTHING")
        counted_through = read_cursor(tx, tenant, _KEPT_THROUGH)
        runs: dict[str, list[Header]] = defaultdict(list)
        for record in records:
            if record.header.execution_id and record.type in EVIDENCE_TYPES and record.seq > counted_through:
                runs[record.header.execution_id].append(record.header)
        if runs:
            tx.execute(_upsert_runs(tx), [_row(tenant, execution_id, own) for execution_id, own in runs.items()])
        _add_actors(tx, tenant, [record.header for record in records if record.type in EVIDENCE_TYPES])

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        """Keep the index once a step's payload is gone, or its run would no longer show that a step is missing."""
        if any_removed(tx, tenant, self.types):
            folded = max(read_cursor(tx, tenant, name) for name in (f"view/{self.name}", _KEPT_THROUGH))
            save_cursor(tx, tenant, _KEPT_THROUGH, folded)
            return
        for table in (executions, execution_links, execution_actors):
            tx.execute(sa.delete(table).filter_by(tenant_id=tenant.id))


def _index_keys(record: Record) -> Iterator[IndexKey]:
    type, execution_id = record.header.event_type, record.header.execution_id
    payload = read_payload(type, record.payload or b"null")
    if execution_id and type in EVIDENCE_TYPES:
        yield "execution", execution_id
    if operation_id := getattr(payload, "operation_id", None):
        yield "operation", execution_id, operation_id
    if type.startswith("approval.") and (approval_id := getattr(payload, "approval_id", None)):
        yield "approval", approval_id
    if reference := getattr(payload, "external_reference", None):
        yield "reference", reference.system, reference.id
        if idempotency_key := getattr(payload, "idempotency_key", None):
            yield "idempotency_key", idempotency_key


def _add_actors(tx: Transaction, tenant: Tenant, steps: list[Header]) -> None:
    if acted := {(step.execution_id, actor_id(step.actor.id)) for step in steps if step.execution_id and step.actor}:
        runs = sa.select(executions.c.id, executions.c.first_seq).filter_by(tenant_id=tenant.id)
        first_seqs = {
            row.id: row.first_seq for row in tx.rows(runs.where(executions.c.id.in_({run for run, _ in acted})))
        }
        rows = [(tenant.id, actor, first_seqs[run]) for run, actor in acted if run in first_seqs]
        tx.insert_rows(execution_actors, rows, on_conflict="DO NOTHING")


def _row(tenant: Tenant, execution_id: str, headers: list[Header]) -> dict[str, object]:
    # Whoever approved a step is not who ran it.
    actors = (header.actor.id for header in headers if header.actor and header.event_type != "approval.recorded")
    return {
        "tenant_id": tenant.id,
        "id": execution_id,
        "first_seq": headers[0].sequence,
        "parent_id": next(filter(None, (header.parent_execution_id for header in headers)), None),
        "actor_id": next(actors, None),
        "started_at": min(header.event_time for header in headers),
        "last_step_at": max(header.event_time for header in headers),
        "step_count": len(headers),
    }


def _upsert_runs(tx: Transaction) -> sa.Executable:
    insert = tx.upsert(executions)
    old, new = executions.c, insert.excluded
    least, greatest = (sa.func.least, sa.func.greatest) if tx.is_postgres else (sa.func.min, sa.func.max)
    return insert.on_conflict_do_update(
        index_elements=[old.tenant_id, old.id],
        set_={
            "parent_id": sa.func.coalesce(old.parent_id, new.parent_id),
            "actor_id": sa.func.coalesce(old.actor_id, new.actor_id),
            "started_at": least(old.started_at, new.started_at),
            "last_step_at": greatest(old.last_step_at, new.last_step_at),
            "step_count": old.step_count + new.step_count,
        },
    )
