"""Placing, listing and releasing holds.

The log, and so the journal, has a hold's conditions with its actor as a pseudonym, and not its name.
"""

from datetime import datetime
from functools import partial

import sqlalchemy as sa
from msgspec.structs import asdict

from factbus.access.admin_acts import AdminAct, admin_acts
from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest, read_time
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.events.field_rules import stored_run_id
from factbus.events.masking import scrub
from factbus.features.privacy import api
from factbus.features.privacy.hold_matching import actor_key
from factbus.features.privacy.journal import ERASED, HOLD_PLACED, HOLD_RELEASED, JournalWriter
from factbus.features.privacy.tables import holds, overdue_records
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.handlers import reads, serves
from factbus.server.services import Services
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction

MAX_HOLDS = 1000
WITHHELD = "hold.withheld"  # follows an erasure in the log, for each hold that kept something back


@serves(api.PLACE_HOLD)
async def place_hold(services: Services, principal: Principal, wanted: api.NewHold) -> api.Hold:
    """Keep the records that meet all of these conditions, and their inputs, from erasure and retention."""
    for field in wanted.__struct_fields__:
        if (text := getattr(wanted, field)) is not None and not text.strip():
            raise InvalidError(f"`{field}` is blank.", field=field)
    since, until = read_time(wanted.since, "since"), read_time(wanted.until, "until")
    if since and until and since >= until:
        raise InvalidError("`until` is not after `since`, so this would hold nothing.", field="until")

    def place(change: Change) -> api.Hold:
        tx, tenant = change.tx, change.tenant
        hold = api.Hold(
            id=new_id(),
            name=scrub(wanted.name.strip()),
            execution=wanted.execution and stored_run_id(wanted.execution.strip(), tenant.key),
            actor=wanted.actor and scrub(wanted.actor.strip()),
            since=since,
            until=until,
            created_at=change.now,
        )
        names = tx.scalars(sa.select(holds.c.name).filter_by(tenant_id=tenant.id))
        if hold.name in names:
            raise ConflictError("A hold has this name already.", field="name", hint="Choose another, or release it.")
        if len(names) >= MAX_HOLDS:
            raise ConflictError(f"A tenant has at most {MAX_HOLDS:,} holds.", hint="Release some, or widen one.")
        _insert(change, hold, hold.actor and actor_key(tx, tenant, hold.actor))
        services.store.revise(tx, change.tenant.id)  # which has the other servers note it in their journals
        return hold

    placed = await services.ledger.change(principal.tenant, place, by=principal.id)
    await services[JournalWriter].catch_up()
    return placed


@reads(api.LIST_HOLDS)
def list_holds(tx: Transaction, principal: Principal, page: PageRequest) -> Page[api.Hold]:
    """The holds in force, oldest first."""
    query = sa.select(holds).filter_by(tenant_id=principal.tenant.id)
    return read_page(tx, query, page, by=holds.c.id, build=partial(from_row, api.Hold))


@serves(api.RELEASE_HOLD)
async def release_hold(services: Services, principal: Principal, id: str) -> api.ReleasedHold:
    """End the hold with this id or name. Retention catches up by itself, and erasures have to be repeated."""

    def release(change: Change) -> api.ReleasedHold:
        ours = sa.select(holds).filter_by(tenant_id=change.tenant.id)
        if not (row := change.tx.row(ours.filter_by(id=id)) or change.tx.row(ours.filter_by(name=id))):
            raise NotFoundError("There is no such hold.", hint="`factbus holds list` shows them.")
        _delete(change, row.id)
        services.store.revise(change.tx, change.tenant.id)
        return api.ReleasedHold(
            **asdict(from_row(api.Hold, row)), erasures_to_repeat=_unfinished_erasures(change, row.id)
        )

    released = await services.ledger.change(principal.tenant, release, by=principal.id)
    await services[JournalWriter].catch_up()
    return released


def repeat_hold(change: Change, act: AdminAct) -> None:
    """Place or release a hold again, after a restore has undone that."""
    if act.action == HOLD_RELEASED:
        _delete(change, act.subject_id, repeats=act.id)
        return
    given = {name: str(value) for name, value in act.details.items()}
    since, until = (read_time(given.get(name), name) for name in ("since", "until"))
    hold = api.Hold(
        id=act.subject_id,
        name=f"restored-{act.subject_id}",
        execution=given.get("execution"),
        actor=given.get("actor"),
        since=since,
        until=until,
        created_at=change.now,
    )
    _insert(change, hold, hold.actor, repeats=act.id)


def _insert(change: Change, hold: api.Hold, key: str | None, **details: str) -> None:
    change.tx.execute(sa.insert(holds).values(tenant_id=change.tenant.id, actor_key=key, **asdict(hold)))
    conditions = {"execution": hold.execution, "actor": key, "since": hold.since, "until": hold.until}
    given = {name: it.isoformat() if isinstance(it, datetime) else it for name, it in conditions.items() if it}
    change.record_admin(HOLD_PLACED, hold.id, **given, **details)


def _delete(change: Change, id: str, **details: str) -> None:
    change.tx.execute(sa.delete(holds).filter_by(tenant_id=change.tenant.id, id=id))
    change.tx.execute(sa.update(overdue_records).filter_by(tenant_id=change.tenant.id).values(look_again=True))
    change.record_admin(HOLD_RELEASED, id, **details)


def _unfinished_erasures(change: Change, id: str) -> list[str]:
    """The pseudonyms of those from whose latest erasure this hold kept something back."""
    pseudonyms: set[str] = set()
    for act in admin_acts(change.tx, change.tenant.id, ERASED, WITHHELD):
        if act.action == ERASED:
            pseudonyms.discard(act.subject_id)
        elif act.subject_id == id:
            pseudonyms.add(str(act.details["pseudonym"]))
    return sorted(pseudonyms)
