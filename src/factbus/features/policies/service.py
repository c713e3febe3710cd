"""Writing and reading policies. Each change is sealed as `policy.changed`."""

from functools import partial
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict

from factbus.access.cedar import validate_cedar
from factbus.access.principal import Principal
from factbus.access.tables import policies
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.events.payloads import PolicyChange
from factbus.features.policies import api
from factbus.features.policies.api import NewPolicy, Policy
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, reads
from factbus.server.services import Services
from factbus.store.paging import from_row, read_page
from factbus.store.store import Store
from factbus.store.transaction import Transaction

MAX_POLICIES = 500


async def _validate(services: Services, principal: Principal, *arguments: Any) -> None:
    """Runs before the transaction, so that parsing holds up no other writer."""
    wanted: NewPolicy = arguments[-1]
    is_switching_off = len(arguments) > 1 and not wanted.enabled
    if wanted.kind != "abac":
        # A stored policy that would be refused today can still be disabled.
        if is_switching_off:
            stored = await services.store.read(lambda tx: _find(tx, principal.tenant, arguments[0]))
            if (stored.kind, stored.spec) == (wanted.kind, wanted.spec):
                return
        services.policy_validators[wanted.kind](wanted.spec)
    elif wanted.spec.keys() == {"cedar"} and isinstance(wanted.spec["cedar"], str):
        validate_cedar(wanted.spec["cedar"], is_switching_off=is_switching_off)
    else:
        message = "An abac policy's spec is its Cedar text."
        raise InvalidError(message, field="spec.cedar", hint='Send {"cedar": "..."}.')


@reads(api.GET)
def get_policy(tx: Transaction, principal: Principal, id: str) -> Policy:
    """One policy."""
    return _find(tx, principal.tenant, id)


@changes(api.CREATE, before=_validate, using=[Store])
def create_policy(change: Change, principal: Principal, wanted: NewPolicy, store: Store) -> Policy:
    """Add a policy. It is validated first, and applies from the next request or delivery attempt."""
    tx, tenant, id = change.tx, change.tenant, new_id()
    if tx.scalar(sa.select(sa.func.count()).where(policies.c.tenant_id == tenant.id)) >= MAX_POLICIES:
        raise ConflictError(f"A tenant may have {MAX_POLICIES} policies.", hint="Delete or merge some.")
    times = {"created_at": change.now, "updated_at": change.now}
    tx.execute(sa.insert(policies).values(tenant_id=tenant.id, id=id, version=1, **times, **asdict(wanted)))
    return _announce(change, store, _find(tx, tenant, id), "created")


@changes(api.REPLACE, current=get_policy, before=_validate, using=[Store])
def replace_policy(change: Change, principal: Principal, id: str, wanted: NewPolicy, store: Store) -> Policy:
    """Replace a policy."""
    update = sa.update(policies).filter_by(tenant_id=change.tenant.id, id=id)
    change.tx.execute(update.values(version=policies.c.version + 1, updated_at=change.now, **asdict(wanted)))
    return _announce(change, store, _find(change.tx, change.tenant, id), "updated")


@changes(api.DELETE, current=get_policy, using=[Store])
def delete_policy(change: Change, principal: Principal, id: str, store: Store) -> None:
    """Delete a policy."""
    policy = _find(change.tx, change.tenant, id)
    change.tx.execute(sa.delete(policies).filter_by(tenant_id=change.tenant.id, id=id))
    _announce(change, store, policy, "deleted")


@reads(api.LIST)
def list_policies(tx: Transaction, principal: Principal, page: PageRequest) -> Page[Policy]:
    """The tenant's policies."""
    query = sa.select(policies).filter_by(tenant_id=principal.tenant.id)
    return read_page(tx, query, page, by=policies.c.id, build=partial(from_row, Policy))


def _announce(change: Change, store: Store, policy: Policy, op: str) -> Policy:
    payload = PolicyChange(policy_id=policy.id, kind=policy.kind, op=op, enabled=policy.enabled and op != "deleted")
    change.record("policy.changed", payload, source="factbus.governance")
    store.revise(change.tx, change.tenant.id)
    return policy


def _find(tx: Transaction, tenant: Tenant, id: str) -> Policy:
    row = tx.row(sa.select(policies).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such policy.", hint="See `factbus policies list` for the ids.")
    return from_row(Policy, row)
