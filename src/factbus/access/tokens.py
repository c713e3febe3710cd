"""Hashing a token's secret, and revoking tokens and what they made."""

from collections.abc import Awaitable, Callable, Sequence
from hashlib import sha256

import sqlalchemy as sa

from factbus.access.tables import tokens
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.store.store import Store
from factbus.store.transaction import Transaction


def hash_token(secret: str) -> bytes:
    return sha256(secret.encode()).digest()


class Revoker:
    """Revokes tokens and disables subscriptions. It checks no permission: its callers do.

    Attributes:
        after_revoke: The caller awaits these once its change has committed, before it answers.
        enabled_subscriptions: Their names by id. The webhooks feature sets this and `disable_subscription`.
    """

    def __init__(self, store: Store, on_revoke: Sequence[Callable[[Change, str], object]]) -> None:
        self.after_revoke: list[Callable[[], Awaitable[object]]] = []
        self.enabled_subscriptions: Callable[[Transaction, Tenant], dict[str, str]] = lambda tx, tenant: {}
        self.disable_subscription: Callable[[Transaction, str], object] = lambda tx, id: None
        self._store = store
        self._on_revoke = on_revoke

    def revoke(self, change: Change, id: str, **details: str) -> bool:
        """Revoke a token, and return whether it had not been revoked before."""
        live = sa.update(tokens).filter_by(tenant_id=change.tenant.id, id=id, revoked_at=None)
        was_live = bool(change.tx.execute(live.values(revoked_at=change.now)).rowcount)
        change.record_admin("token.revoked", id, **details)
        for listener in self._on_revoke:
            listener(change, id)
        self._store.revise(change.tx, change.tenant.id)
        return was_live

    def disable(self, change: Change, id: str, **details: str) -> bool:
        """Disable a subscription, and return whether it was enabled."""
        if was_enabled := id in self.enabled_subscriptions(change.tx, change.tenant):
            self.disable_subscription(change.tx, id)
        change.record_admin("subscription.disabled", id, **details)
        self._store.revise(change.tx, change.tenant.id)
        return was_enabled
