"""Writing and reading policies. Each change is sealed as `policy.changed`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from factbus.access.cedar import validate_cedar
from factbus.access.policies import enabled_specs as enabled_specs
from factbus.access.principal import Principal
from factbus.access.tables import policies
from factbus.api.bodies import Body, Name
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, InvalidError, NotFoundError
from factbus.events.payloads import PolicyChange
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction

MAX_POLICIES = 500

PolicyKind = Literal["abac", "approval"]
Spec = dict[str, Any]


class NewPolicy(Body, frozen=True, kw_only=True):
    name: Name
    kind: PolicyKind = "abac"
    enabled: bool = True
    spec: Spec


class Policy(Struct, kw_only=True):
    id: str
    name: str
    kind: PolicyKind
    enabled: bool
    spec: Spec
    version: int
    created_at: datetime
    updated_at: datetime


class Policies:
    def __init__(self, ledger: Ledger) -> None:
        self.validators: dict[PolicyKind, Callable[[Spec], object]] = {"abac": _validate_abac}
        self._ledger = ledger
        self._store = ledger.store

    async def create(self, principal: Principal, wanted: NewPolicy) -> Policy:
        self._admit(principal, wanted)

        def create(change: Change) -> Policy:
            tx, tenant, id = change.tx, change.tenant, new_id()
            if tx.scalar(sa.select(sa.func.count()).where(policies.c.tenant_id == tenant.id)) >= MAX_POLICIES:
                raise ConflictError(f"A tenant may have {MAX_POLICIES} policies.", hint="Delete or merge some.")
            times = {"created_at": change.now, "updated_at": change.now}
            tx.execute(sa.insert(policies).values(tenant_id=tenant.id, id=id, version=1, **times, **asdict(wanted)))
            return self._announce(change, _find(tx, tenant, id), "created")

        return await self._ledger.change(principal.tenant, create, by=principal.id)

    async def replace(self, principal: Principal, id: str, wanted: NewPolicy) -> Policy:
        self._admit(principal, wanted)

        def replace(change: Change) -> Policy:
            update = sa.update(policies).filter_by(tenant_id=change.tenant.id, id=id)
            change.tx.execute(update.values(version=policies.c.version + 1, updated_at=change.now, **asdict(wanted)))
            return self._announce(change, _find(change.tx, change.tenant, id), "updated")

        return await self._ledger.change(principal.tenant, replace, by=principal.id)

    async def delete(self, principal: Principal, id: str) -> None:
        principal.require("governance:policy:admin")

        def delete(change: Change) -> None:
            policy = _find(change.tx, change.tenant, id)
            change.tx.execute(sa.delete(policies).filter_by(tenant_id=change.tenant.id, id=id))
            self._announce(change, policy, "deleted")

        await self._ledger.change(principal.tenant, delete, by=principal.id)

    async def get(self, principal: Principal, id: str) -> Policy:
        principal.require("governance:policy:read")
        return await self._store.read(lambda tx: _find(tx, principal.tenant, id))

    async def list(self, principal: Principal, page: PageRequest) -> Page[Policy]:
        principal.require("governance:policy:read")
        query = sa.select(policies).filter_by(tenant_id=principal.tenant.id)
        return await self._store.read(
            lambda tx: read_page(tx, query, page, by=policies.c.id, build=lambda row: from_row(Policy, row))
        )

    def _admit(self, principal: Principal, wanted: NewPolicy) -> None:
        principal.require("governance:policy:admin")
        self.validators[wanted.kind](wanted.spec)

    def _announce(self, change: Change, policy: Policy, op: str) -> Policy:
        payload = PolicyChange(policy_id=policy.id, kind=policy.kind, op=op, enabled=policy.enabled and op != "deleted")
        change.record("policy.changed", payload, source="factbus.governance")
        self._store.revise(change.tx)
        return policy


def _find(tx: Transaction, tenant: Tenant, id: str) -> Policy:
    row = tx.row(sa.select(policies).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such policy.", hint="See `factbus policies list` for the ids.")
    return from_row(Policy, row)


def _validate_abac(spec: Spec) -> None:
    if spec.keys() != {"cedar"} or not isinstance(spec["cedar"], str):
        raise InvalidError(
            "An abac policy's spec is its Cedar text.", field="spec.cedar", hint='Send {"cedar": "..."}.'
        )
    validate_cedar(spec["cedar"])
