"""Reading approvals, and the rules that say when to ask for one."""

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import NotFoundError
from factbus.events.field_rules import run_id_spellings
from factbus.features.approvals.rules import PolicySpec, Rule, read_spec
from factbus.features.approvals.shapes import Approval, Status
from factbus.features.approvals.tables import approvals
from factbus.features.policies.service import enabled_specs
from factbus.ledger.tenants import Tenant
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction

READ = "governance:approval:read"
ASK = "governance:approval:write"
DECIDE = "governance:approval:admin"


def outcome_topic(id: str) -> str:
    """The signal that is rung when this approval ends."""
    return f"approval/{id}"


def get_approval(tx: Transaction, principal: Principal, id: str) -> Approval:
    return _shown(principal, find_visible(tx, principal, id))


def list_approvals(
    tx: Transaction, principal: Principal, status: Status | None, execution_id: str | None, page: PageRequest
) -> Page[Approval]:
    """Newest first."""
    query = _visible(principal).filter_by(status=status) if status else _visible(principal)
    if execution_id:
        query = query.where(approvals.c.execution_id.in_(run_id_spellings(execution_id, principal.tenant.key)))
    return read_page(tx, query, page, by=approvals.c.id, build=lambda row: _shown(principal, row), newest_first=True)


def list_rules(tx: Transaction, principal: Principal) -> Page[Rule]:
    """All of them in one page, so that no cache holds half."""
    if not principal.may("governance:policy:read"):
        principal.require(ASK)
    return Page([Rule(id, spec.match) for id, spec in policy_specs(tx, principal.tenant).items()], None, False)


def policy_specs(tx: Transaction, tenant: Tenant) -> dict[str, PolicySpec]:
    return {id: read_spec(spec) for id, spec in enabled_specs(tx, tenant, "approval").items()}


def find_visible(tx: Transaction, principal: Principal, id: str) -> Row:
    row = tx.row(_visible(principal).filter_by(id=id))
    if row is None:
        raise NotFoundError("There is no such approval.", hint="See `factbus approvals list` for the ids.")
    return row


def without_preview(row: Row) -> Approval:
    approval = from_row(Approval, row)
    approval.preview = None
    return approval


def _visible(principal: Principal) -> sa.Select[*tuple[object, ...]]:
    query = sa.select(approvals).filter_by(tenant_id=principal.tenant.id)
    if principal.may(READ):
        return query
    principal.require(ASK if ASK in principal.permissions else READ)
    return query.filter_by(token_id=principal.id)


def _shown(principal: Principal, row: Row) -> Approval:
    return from_row(Approval, row) if principal.may(DECIDE) else without_preview(row)
