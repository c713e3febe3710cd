"""Every permission, and the roles that hold them."""

from typing import Literal, get_args

Role = Literal["producer", "agent", "viewer", "approver", "auditor", "editor", "admin", "owner"]
SystemPermission = Literal["system:read", "system:admin"]

PERMISSIONS = {
    "ingest:write": "Publish events",
    "ingest:admin": "Publish grants, reversals and `work.*` events; release quarantined events",
    "schemas:read": "Read the tenant's schemas",
    "schemas:write": "Register schemas",
    "audit:read": "Read evidence, `custom.*` events, executions and the ledger; export",
    "audit:input:read": "Read the inputs of tool calls that were kept",
    "audit:admin": "Rotate the signing key, accept a restore, rebuild a view",
    "privacy:admin": "Erase a person, and resolve a pseudonym",
    "accessgraph:read": "Read the access map and its events",
    "security:observed:read": "Read excerpts of agents' text",
    "security:finding:read": "Read findings",
    "adoption:metrics:read": "Read metrics, summed over people",
    "adoption:developer:read": "Read metrics by person",
    "finops:spend:read": "Read spend and budgets",
    "finops:budget:write": "Manage budgets",
    "eventing:subscription:read": "Read subscriptions and deliveries",
    "eventing:subscription:write": "Manage subscriptions",
    "eventing:subscription:admin": "Replay and redeliver",
    "governance:policy:read": "Read policies",
    "governance:policy:admin": "Manage policies",
    "governance:approval:read": "Read every approval",
    "governance:approval:write": "Ask for approvals, and read one's own",
    "governance:approval:admin": "Decide approvals",
    "governance:request:admin": "Cancel or use up another's approval",
    "governance:agent:read": "List agents, and see which are stopped",
    "governance:agent:admin": "Suspend and resume agents",
    "sessions:work:read": "Read work items and bindings",
    "sessions:work:write": "Create work items and work on them",
    "sessions:work:admin": "Archive, fail or cancel any item; register remote peers",
    "sessions:review:write": "Complete another's work",
    "sessions:lease:read": "Read leases",
    "sessions:lease:write": "Take, renew and release leases",
    "sessions:lease:admin": "Take over and revoke leases",
    "sessions:decision:read": "Read decisions",
    "sessions:decision:write": "Record decisions",
    "sessions:decision-request:read": "Read every request for a decision",
    "sessions:decision-request:write": "Ask for decisions, and answer when asked",
    "sessions:message:read": "See every message, without its content",
    "sessions:message:write": "Send messages, and read one's own",
    "sessions:message:admin": "Read any message's content; reroute",
    "sessions:handoff:read": "Read every handoff",
    "sessions:handoff:write": "Offer and answer handoffs",
    "orchestration:workflow:read": "Read workflows and their runs",
    "orchestration:workflow:write": "Save and run workflows",
    "tokens:admin": "Manage tokens",
    "tokens:delegate": "Name another person as a token's user",
    "system:read": "Read `/metrics` and list tenants",
    "system:admin": "Create tenants",
}
SYSTEM_PERMISSIONS: tuple[SystemPermission, ...] = get_args(SystemPermission)


def _ending(suffix: str) -> frozenset[str]:
    return frozenset(name for name in PERMISSIONS if name.endswith(suffix) and name not in SYSTEM_PERMISSIONS)


_PRIVILEGED_READS = {"audit:input:read", "accessgraph:read", "security:observed:read", "adoption:developer:read"}
_AGENT = {
    "ingest:write",
    "governance:approval:write",
    "sessions:work:read",
    "sessions:work:write",
    "sessions:lease:read",
    "sessions:lease:write",
    "sessions:message:write",
    "sessions:handoff:write",
    "sessions:decision-request:write",
}

ROLES: dict[str, frozenset[str]] = {
    "producer": frozenset({"ingest:write"}),
    "agent": frozenset(_AGENT),
    "viewer": _ending(":read") - _PRIVILEGED_READS,
    "approver": _ending(":read") - _PRIVILEGED_READS | {"governance:approval:admin"},
    "auditor": _ending(":read"),
    "editor": _ending(":read") | _ending(":write"),
    "admin": _ending(":read") | _ending(":write") | _ending(":admin"),
    "owner": _ending(""),
}


def permissions_of(role: str) -> frozenset[str]:
    """A role that this version does not know holds nothing."""
    return ROLES.get(role, frozenset())


def least_role_with(permission: str) -> str | None:
    return next((role for role, permissions in ROLES.items() if permission in permissions), None)
