"""Who may do what to a subscription. It must never be a way to read what its editor may not."""

from dataclasses import replace
from itertools import product

from factbus.access.principal import Principal
from factbus.access.roles import permissions_of
from factbus.errors import ForbiddenError
from factbus.events.catalog import CATALOG
from factbus.features.webhooks.subscription_store import Stored

READ = "eventing:subscription:read"
WRITE = "eventing:subscription:write"
ADMIN = "eventing:subscription:admin"


def reads_no_more(principal: Principal, stored: Stored) -> bool:
    """Whether the subscription may read nothing that the principal may not, by role or by policy."""
    permissions = permissions_of(stored.options.role)
    if not permissions <= principal.permissions:
        return False
    if not principal.rules.policies or set(principal.lineage) <= set(stored.makers):
        return True
    subscription = replace(principal, lineage=stored.lineage, permissions=permissions)
    kinds = product({*CATALOG, *stored.options.event_types}, stored.options.match_sources or ("",))
    return all(principal.may_read(*kind) for kind in kinds if subscription.may_read(*kind))


def require_no_wider(principal: Principal, stored: Stored) -> None:
    if not reads_no_more(principal, stored):
        raise ForbiddenError("This subscription may read more than your token may.", hint="Use a higher token.")
