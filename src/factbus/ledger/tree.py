"""A log's head and its Merkle tree, as stored."""

from dataclasses import dataclass

import sqlalchemy as sa

from factbus.ledger.rows import stored_headers
from factbus.ledger.tables import heads, tree_nodes
from factbus.ledger.tenants import Tenant
from factbus.proofs.merkle import Frontier, leaf_hash
from factbus.store.columns import as_stored
from factbus.store.transaction import Transaction

LOWEST_STORED_LEVEL = 4  # lower nodes cover at most eight records, and are cheaper to recompute than to keep

_READ_HEAD = sa.select(heads).where(heads.c.tenant_id == sa.bindparam("tenant"))
_LOCK_HEAD = _READ_HEAD.with_for_update()
_SAVE_HEAD = sa.update(heads).where(heads.c.tenant_id == sa.bindparam("tenant"))


@dataclass(slots=True)
class Head:
    frontier: Frontier
    last_hash: bytes
    halted: str | None

    @property
    def size(self) -> int:
        return self.frontier.size


def read_head(tx: Transaction, tenant: Tenant, *, lock: bool = False) -> Head:
    row = tx.execute(_LOCK_HEAD if lock else _READ_HEAD, {"tenant": tenant.id}).one()
    hashes = [row.frontier[start : start + 32] for start in range(0, len(row.frontier), 32)]
    return Head(Frontier(row.size, hashes), row.last_hash, row.halted)


def save_head(tx: Transaction, tenant: Tenant, head: Head) -> None:
    frontier = b"".join(head.frontier.hashes)
    values = {"size": head.size, "last_hash": head.last_hash, "frontier": frontier, "halted": head.halted}
    tx.execute(_SAVE_HEAD, {"tenant": tenant.id, **values})


def stored_subtree(tx: Transaction, tenant: Tenant, level: int, position: int) -> bytes:
    """A subtree's root as the tables give it, for a caller that checks the result. Others use `ProvenTree`."""
    if level >= LOWEST_STORED_LEVEL:
        node = sa.select(as_stored(tree_nodes.c.hash)).filter_by(tenant_id=tenant.id, level=level, position=position)
        return tx.scalar(node) or b""
    headers = stored_headers(tx, tenant, range((position << level) + 1, ((position + 1) << level) + 1))
    subtree = Frontier(0, [])
    for _, header in sorted(headers.items()):
        subtree.append(leaf_hash(header))
    return subtree.root()
