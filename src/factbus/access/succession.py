"""Which tokens the caller's token stands in for, so that it may send the events that were spooled under them."""

from datetime import datetime
from typing import Annotated

import sqlalchemy as sa
from msgspec import Meta

from factbus.access.principal import Principal
from factbus.access.tables import tokens
from factbus.api.bodies import Body
from factbus.store.transaction import Row, Transaction

Fingerprint = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$", examples=["9f86d081884c7d65"])]


class TokenFingerprints(Body, frozen=True, kw_only=True):
    """Each is the first 16 hex digits of a token's SHA-256, which is also the name of its spool."""

    fingerprints: Annotated[list[Fingerprint], Meta(max_length=100)]


def find_predecessors(tx: Transaction, principal: Principal, asked: TokenFingerprints) -> TokenFingerprints:
    principal.require_role("ingest:write")
    found = []
    for fingerprint in asked.fingerprints:
        start = bytes.fromhex(fingerprint)
        query = sa.select(tokens).filter_by(tenant_id=principal.tenant.id)
        row = tx.row(query.where(tokens.c.hash.between(start, start + b"\xff" * 24)))
        if row and _stands_in_for(principal, row, tx.now):
            found.append(fingerprint)
    return TokenFingerprints(fingerprints=found)


def _stands_in_for(principal: Principal, token: Row, now: datetime) -> bool:
    # Spend is charged to the sender's person, so one person's events are never sent as another's.
    if token.agent != principal.agent or (token.user and principal.user and token.user != principal.user):
        return False
    # Two tokens that name no agent may be two services, unless one has ended or they share a name.
    has_ended = token.revoked_at or (token.expires_at and token.expires_at <= now)
    return bool(token.agent or has_ended or token.name == principal.name)
