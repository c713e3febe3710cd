"""What a caller may see of a view. A policy that hides a source's events hides their share of every answer too."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.store.transaction import Transaction


def hidden_sources(
    tx: Transaction, principal: Principal, permission: str, type: str, sources: sa.Select[Any]
) -> set[str]:
    """Those of the view's sources that policies keep from this caller."""
    known = set(tx.scalars(sources.distinct()) if principal.rules.policies else ())
    require_some_source(principal, permission, type, known)
    return {source for source in known if not principal.may(permission, type, source)}


def require_some_source(principal: Principal, permission: str, type: str, sources: Iterable[str]) -> None:
    """Refuse a caller who is denied every source, since an empty answer would read as "nothing happened"."""
    if not any(principal.may(permission, type, source) for source in sources):
        principal.require(permission, type)
