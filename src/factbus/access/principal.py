"""The caller, and the permission check that every read and write goes through."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from factbus.access.cedar import Denial, Identity, Rules
from factbus.access.roles import least_role_with, permissions_of
from factbus.errors import ForbiddenError
from factbus.events.catalog import CATALOG, read_permission
from factbus.ledger.tenants import Tenant

_MANAGING_POLICIES = {"governance:policy:read", "governance:policy:admin"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Principal:
    """A token or a subscription, with the policies that were in force when it was looked up."""

    tenant: Tenant
    id: str
    lineage: tuple[Identity, ...]  # itself, then its maker, and so on, whose limits it inherits
    permissions: frozenset[str]
    rules: Rules
    user: str | None = None
    agent: str | None = None
    expires_at: datetime | None = None
    person_id: str | None = None  # of the person who signed in, if it ends with their access
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)  # for every cost that it reports

    @property
    def role(self) -> str:
        return self.lineage[0].role

    @property
    def name(self) -> str:
        return self.lineage[0].name

    def denial(self, permission: str, type: str = "", source: str = "") -> Denial | None:
        """Why this is not allowed, if it is not. The type and source are an event's, where there is one."""
        if permission not in self.permissions:
            return Denial("rbac_denied", f"The role {self.role} does not hold {permission}.")
        if not self.rules.policies or (self.role == "owner" and permission in _MANAGING_POLICIES):
            return None
        return self.rules.denial(self.lineage, permission, type, source)

    def may(self, permission: str, type: str = "", source: str = "") -> bool:
        return self.denial(permission, type, source) is None

    def may_read(self, type: str, source: str) -> bool:
        return self.denial(read_permission(type), type, source) is None

    def require(self, permission: str, type: str = "", source: str = "") -> None:
        if denial := self.denial(permission, type, source):
            raise ForbiddenError(denial.reason, hint=_hint(denial, permission))

    def require_role(self, permission: str) -> None:
        """For a request that then checks each event against the policies, with its own type and source."""
        if permission not in self.permissions:
            self.require(permission)

    def require_event_reader(self) -> None:
        """Raise unless the role may read at least one type of event."""
        if self.permissions.isdisjoint(entry.permission for entry in CATALOG.values()):
            raise ForbiddenError(f"The role {self.role} may read no events.", hint="Use a viewer's token.")

    def require_covers(self, role: str, *, field: str = "role") -> None:
        """Nobody may make or control something that holds more than they do."""
        if beyond := permissions_of(role) - self.permissions:
            raise ForbiddenError(
                f"The role {role} holds {min(beyond)}, which your token does not.",
                field=field,
                hint="Choose a lower role, or use a higher token.",
            )


def _hint(denial: Denial, permission: str) -> str:
    if denial.is_inherited:
        return "A token keeps its maker's limits. Use one from a maker whom the policy does not limit."
    if denial.code != "rbac_denied":
        return "An admin can review it with `factbus policies list`."
    if role := least_role_with(permission):
        return f"Use a token whose role holds it, such as {role}."
    return "Use the installation's first owner token, or one to which it passed that permission."
