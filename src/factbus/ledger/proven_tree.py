"""A log's stored tree. A node is trusted only if it leads to the head, which signing checks against a checkpoint.

- A node is proven when it and its sibling hash to a proven parent. The head's own nodes are the starting point.
- A stored node that is wrong is recomputed from the level below, and is listed in `damaged`.
- A block is the records under one of the lowest proven nodes: sixteen, or fewer at the end of the log.
- A record's hash is known twice: from its header, and from the next header's `previous_event_hash`. In a block that
  does not hash to its node, the node decides between the two, which finds exactly the headers that are wrong.
- Where the node cannot decide, because neighbouring rows are missing or it is itself lost, the chain alone does.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice, product
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from factbus.events.record import decode_header
from factbus.ledger.damage import LedgerDamagedError, SeqRange, report_damage
from factbus.ledger.rows import KEYS_PER_QUERY, stored_headers
from factbus.ledger.tables import tree_nodes
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import LOWEST_STORED_LEVEL, read_head
from factbus.proofs.merkle import leaf_hash, node_hash
from factbus.store.columns import as_stored
from factbus.store.transaction import Transaction

_MAX_GUESSES = 256
_MAX_REMEMBERED = 32_768  # about 10 MB, and the nodes over half a million records
_REWRITTEN = b""  # in place of a node whose stored subtree agrees with itself, and not with the head

TreeNode = tuple[int, int]
"""A level and a position."""


_NODES = sa.select(tree_nodes.c.position, as_stored(tree_nodes.c.hash)).where(
    tree_nodes.c.tenant_id == sa.bindparam("tenant"),
    tree_nodes.c.level == sa.bindparam("level"),
    tree_nodes.c.position.in_(sa.bindparam("keys", expanding=True)),
)


# A hash has the same two children in every log, so this cache never needs to be invalidated.
_children_of_hash: dict[bytes, list[bytes]] = {}


class Block(NamedTuple):
    """`leaves` are the true hashes of its records, if they can be proven. `wrong` headers are changed or missing."""

    leaves: Sequence[bytes] | None
    wrong: Collection[int]


class ProvenTree:
    """For use within one transaction. With `afresh` it reads every node that it needs, and so notices their damage."""

    def __init__(self, tx: Transaction, tenant: Tenant, *, afresh: bool = False) -> None:
        self._tx = tx
        self._afresh = afresh
        self._tenant = tenant
        self._head = read_head(tx, tenant)
        self.size = self._head.size
        self.damaged: list[SeqRange] = []
        levels = [level for level in reversed(range(self.size.bit_length())) if self.size >> level & 1]
        tops = [(level, (self.size >> level) - 1) for level in levels]
        self._tops = dict(zip(tops, self._head.frontier.hashes, strict=True))
        self._proven: dict[TreeNode, bytes | None] = {
            top: hash for top, hash in self._tops.items() if not (afresh and _is_stored(top))
        }
        self._headers: dict[int, bytes | None] = {}

    def wrong_headers(self, headers: dict[int, bytes]) -> set[int]:
        """The positions, among these and the rest of their blocks, that do not hold the header that was sealed."""
        self._headers |= headers
        blocks = self._blocks(set(map(self._block_of, headers)))
        return {seq for block in blocks.values() for seq in block.wrong}

    def subtree(self, level: int, position: int) -> bytes:
        """The root of the complete subtree over the `position`th run of 2**level records."""
        if hash := self.subtrees(level, [position]).get(position):
            return hash
        raise unprovable(level, position)

    def subtrees(self, level: int, positions: Iterable[int]) -> dict[int, bytes]:
        """Those of them that can be proven."""
        nodes = {(level, position) for position in positions if position < self.size >> level}
        if level >= LOWEST_STORED_LEVEL:
            self._prove(nodes)
        else:
            blocks = {self._block_of(_seqs(node)[0]) for node in nodes - self._proven.keys()}
            for block, (leaves, _) in self._blocks(blocks).items():
                for index in range(0, len(leaves or ()), 1 << level):
                    position = (_seqs(block)[index] - 1) >> level
                    self._proven[level, position] = _root((leaves or ())[index : index + (1 << level)])
        return {node[1]: hash for node in nodes if (hash := self._proven.get(node))}

    def _block_of(self, seq: int) -> TreeNode:
        level = min(((seq - 1) ^ self.size).bit_length() - 1, LOWEST_STORED_LEVEL)
        return level, (seq - 1) >> level

    def _blocks(self, nodes: set[TreeNode]) -> dict[TreeNode, Block]:
        self._prove(nodes)
        self._read_headers(seq for node in nodes for seq in _seqs(node))
        return {node: self._block(node) for node in nodes}

    def _block(self, node: TreeNode) -> Block:
        seqs, root = _seqs(node), self._proven.get(node)
        leaves = self._leaves(seqs)
        if _root(leaves) == root:
            return Block(leaves, ())
        self._read_headers([seqs.stop])
        own = [leaf if self._link_in(seq) else None for seq, leaf in zip(seqs, leaves, strict=True)]
        linked = [self._head.last_hash if seq == self.size else self._link_in(seq + 1) for seq in seqs]
        return _find_wrong_headers(seqs, own, linked, root)

    def _leaves(self, seqs: range) -> list[bytes]:
        return [leaf_hash(self._headers[seq] or b"") for seq in seqs]

    def _link_in(self, seq: int) -> bytes | None:
        """The hash that this row gives for the record before it. None if the row is missing or out of place."""
        try:
            header = decode_header(self._headers[seq] or b"")
            link = bytes.fromhex(header.integrity.previous_event_hash.removeprefix("sha256:"))
        except (msgspec.DecodeError, ValueError):
            return None
        return link if (header.sequence, header.tenant_id) == (seq, self._tenant.name) else None

    def _prove(self, nodes: set[TreeNode]) -> None:
        """From the head down to these nodes, with one query for each level."""
        if not self._afresh:
            for node in nodes:
                self._recall(node)
        if not (wanted := nodes - self._proven.keys()):
            return
        for level in range(self.size.bit_length() - 1, LOWEST_STORED_LEVEL - 1, -1):
            path = {(level, position >> (level - low)) for low, position in wanted if low <= level}
            path = {node for node in path - self._proven.keys() if node[1] < self.size >> level}
            stored = self._read_nodes(level, {position ^ side for _, position in path for side in (0, 1)})
            for top in path & self._tops.keys():
                self._accept(top, self._tops[top], stored.get(top[1]))
            for parent in {position >> 1 for _, position in path - self._tops.keys()}:
                self._prove_children((level + 1, parent), stored)

    def _recall(self, node: TreeNode) -> bytes | None:
        if node not in self._proven:
            parent = self._recall((node[0] + 1, node[1] >> 1))
            if not (parent and (children := _children_of_hash.get(parent))):
                return None
            self._proven[node] = children[node[1] & 1]
        return self._proven[node]

    def _prove_children(self, parent: TreeNode, stored: dict[int, bytes]) -> None:
        children, expected = _children(parent), self._proven[parent]
        pair = [stored.get(position, b"") for _, position in children]
        if not expected:
            self._proven |= dict.fromkeys(children, expected)
            return
        proven: Sequence[bytes | None] = pair
        if node_hash(*pair) == expected:
            if len(_children_of_hash) >= _MAX_REMEMBERED:
                _children_of_hash.clear()
            _children_of_hash[expected] = pair
        else:
            recomputed = [self._recompute(child) for child in children]
            guesses = product(*zip(pair, recomputed, strict=True))
            neither = [_REWRITTEN if pair == recomputed else None] * 2
            proven = next((guess for guess in guesses if node_hash(*guess) == expected), neither)
        for child, hash, as_found in zip(children, proven, pair, strict=True):
            self._accept(child, hash, as_found)

    def _accept(self, node: TreeNode, hash: bytes | None, stored: bytes | None) -> None:
        self._proven[node] = hash
        if not hash or hash != stored:
            seqs = _seqs(node)
            self.damaged.append((seqs[0], seqs[-1]))
            report_damage(self._tx, self._tenant, seqs[:1])

    def _recompute(self, node: TreeNode) -> bytes:
        if node[0] == LOWEST_STORED_LEVEL:
            self._read_headers(_seqs(node))
            return _root(self._leaves(_seqs(node)))
        positions = [position for _, position in _children(node)]
        stored = self._read_nodes(node[0] - 1, positions)
        return node_hash(*(stored.get(position, b"") for position in positions))

    def _read_headers(self, seqs: Iterable[int]) -> None:
        wanted = [seq for seq in seqs if seq not in self._headers]
        self._headers |= dict.fromkeys(wanted) | stored_headers(self._tx, self._tenant, wanted)

    def _read_nodes(self, level: int, positions: Iterable[int]) -> dict[int, bytes]:
        keys, given = list(positions), {"tenant": self._tenant.id, "level": level}
        return {
            position: hash
            for start in range(0, len(keys), KEYS_PER_QUERY)
            for position, hash in self._tx.rows(_NODES, {**given, "keys": keys[start : start + KEYS_PER_QUERY]})
        }


def unprovable(level: int, position: int) -> LedgerDamagedError:
    seqs = _seqs((level, position))
    return LedgerDamagedError(f"The proof cannot be made: the log is damaged near record {seqs[0]:,}.")


def _find_wrong_headers(seqs: range, own: list[bytes | None], linked: list[bytes | None], root: bytes | None) -> Block:
    """Decide which headers are wrong, given each one's hash and the hash that its successor gives for it."""
    choices = [{hash for hash in pair if hash} for pair in zip(own, linked, strict=True)]
    for leaves in islice(product(*choices), _MAX_GUESSES):
        if _root(leaves) == root:
            return Block(leaves, [seq for seq, found, true in zip(seqs, own, leaves, strict=True) if found != true])
    unchained = [seq for seq, found, choice in zip(seqs, own, choices, strict=True) if not found or len(choice) > 1]
    if root is not None and all(choices):  # Headers were changed, and those after them chained to the change.
        return Block(None, seqs)
    return Block(None, unchained)


def _root(leaves: Sequence[bytes]) -> bytes:
    while len(leaves) > 1:
        leaves = list(map(node_hash, leaves[::2], leaves[1::2]))
    return leaves[0]


def _seqs(node: TreeNode) -> range:
    level, position = node
    return range((position << level) + 1, ((position + 1) << level) + 1)


def _children(node: TreeNode) -> list[TreeNode]:
    level, position = node
    return [(level - 1, 2 * position), (level - 1, 2 * position + 1)]


def _is_stored(node: TreeNode) -> bool:
    return node[0] >= LOWEST_STORED_LEVEL
