"""The ledger as an auditor reads it: keys, checkpoints, records, proofs and exports, each with its permission."""

from collections.abc import AsyncGenerator, Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import asdict

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.errors import InvalidError
from factbus.events.record import Record
from factbus.features.auditing.export.streaming import Exporter, Exports, MayRead
from factbus.ledger.damage import LedgerDamagedError, SeqRange, read_damage
from factbus.ledger.log import Ledger
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.queries import records_at, scan
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.signing.checkpoints import Checkpoints
from factbus.ledger.signing.keys import Keyring, current_keyring, read_keyring
from factbus.ledger.tree import read_head
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.handover import lineage
from factbus.proofs.manifest import Selection
from factbus.proofs.merkle import Subtrees, consistency_proof, inclusion_proof
from factbus.store.transaction import Transaction

_SIZES = "A tree's size is the second line of its checkpoint."


class LedgerStatus(Struct):
    """`halted` says why the log may not grow, if it may not.

    `damaged` lists the records that are missing or changed, and `damaged_tree` those that lie under missing or changed
    tree nodes, each as `[first, last]`.
    """

    origin: str
    size: int
    halted: str | None
    damaged: list[SeqRange]
    damaged_tree: list[SeqRange]


class LedgerCheck(LedgerStatus):
    """While `has_more`, ask again from `next_seq`."""

    next_seq: int | None
    has_more: bool


class LedgerKey(Struct):
    """`earlier_keys` is oldest first, and each of `handovers` leads from one of them to the next key."""

    origin: str
    verifier_key: str
    earlier_keys: list[str]
    handovers: list[str]


class NewEpoch(LedgerKey):
    restored_size: int
    abandoned_size: int | None


class Proof(Struct):
    hashes: list[bytes]


class Auditing:
    def __init__(
        self,
        ledger: Ledger,
        checkpoints: Checkpoints,
        exports: Exports,
        scrubber: Scrubber,
        authenticator: Authenticator,
    ) -> None:
        self._ledger = ledger
        self._checkpoints = checkpoints
        self._exports = exports
        self._scrubber = scrubber
        self._authenticator = authenticator
        self._store = ledger.store

    async def status(self, principal: Principal) -> LedgerStatus:
        principal.require("audit:read")

        def read(tx: Transaction) -> LedgerStatus:
            head, damage = read_head(tx, principal.tenant), read_damage(tx, principal.tenant)
            origin = read_keyring(tx, self._store, principal.tenant).origin
            return LedgerStatus(str(origin), head.size, head.halted, damage.records, damage.tree)

        return await self._store.read(read)

    async def check(self, principal: Principal, from_seq: int) -> LedgerCheck:
        principal.require("audit:read")
        next_seq = await self._scrubber.check(principal.tenant, from_seq)
        return LedgerCheck(**asdict(await self.status(principal)), next_seq=next_seq, has_more=next_seq is not None)

    async def key(self, principal: Principal) -> LedgerKey:
        principal.require("audit:read")
        return LedgerKey(*_published(await current_keyring(self._store, principal.tenant)))

    async def checkpoint(self, principal: Principal) -> Checkpoint:
        principal.require("audit:read")
        return (await self._checkpoints.sign(principal.tenant)).checkpoint

    async def records(self, principal: Principal, from_seq: int, limit: int) -> list[bytes]:
        """The next sound records in canonical form, with only the header of those that the caller may not read."""
        principal.require("audit:read")
        tenant, size = principal.tenant, await self._ledger.size(principal.tenant)
        records: list[Record] = []
        while not records and from_seq <= size:  # An empty answer means the end of the log.
            step = partial(scan, tenant=tenant, first=from_seq, last=min(from_seq + limit - 1, size), limit=limit)
            records, reached = await self._ledger.query(step)
            from_seq = reached + 1
        return [each.line() if principal.may_read(each.type, each.source) else each.header_bytes for each in records]

    async def inclusion(self, principal: Principal, seq: int, size: int | None) -> Proof:
        proof = await self._proof(principal, ("seq", seq), ("size", size), partial(inclusion_proof, seq - 1))
        if not await self._store.read(lambda tx: records_at(tx, principal.tenant, [seq])):
            raise LedgerDamagedError(f"Record {seq:,} is damaged.")
        return proof

    async def consistency(self, principal: Principal, from_size: int, to_size: int | None) -> Proof:
        return await self._proof(principal, ("from", from_size), ("to", to_size), partial(consistency_proof, from_size))

    async def export(
        self, principal: Principal, selection: Selection, earlier_size: int | None
    ) -> AsyncGenerator[bytes]:
        principal.require("audit:read")

        async def access() -> MayRead:
            current = await self._authenticator.token(principal.id)
            current.require("audit:read")
            return current.may_read

        # Finding records by a person's name would tell anyone which pseudonym is theirs.
        exporter = Exporter(principal.tenant, principal.id, principal.may("privacy:admin"), access)
        return await self._exports.begin(exporter, selection, earlier_size=earlier_size)

    async def rotate_key(self, principal: Principal) -> LedgerKey:
        principal.require("audit:admin")
        return LedgerKey(*_published(await self._checkpoints.rotate_key(principal.tenant, by=principal.id)))

    async def accept_restore(self, principal: Principal, *, unnoticed: bool) -> NewEpoch:
        principal.require("audit:admin")
        keyring, size, abandoned = await self._checkpoints.accept_restore(
            principal.tenant, by=principal.id, unnoticed=unnoticed
        )
        return NewEpoch(*_published(keyring), size, abandoned.size if abandoned else None)

    async def _proof(
        self,
        principal: Principal,
        start: tuple[str, int],
        tree: tuple[str, int | None],
        build: Callable[[int, Subtrees], list[bytes]],
    ) -> Proof:
        """`start` and `tree` are a position and a size, each with its name in the request."""
        principal.require("audit:read")
        (start_name, position), (size_name, asked_size) = start, tree

        def prove(tx: Transaction) -> Proof:
            present = read_head(tx, principal.tenant).size
            size = present if asked_size is None else asked_size
            if size > present:
                raise InvalidError(f"{size_name} is past the log's {present:,} records.", field=size_name, hint=_SIZES)
            if position > size:
                raise InvalidError(f"{start_name} is past the tree's {size:,} records.", field=start_name, hint=_SIZES)
            return Proof(build(size, ProvenTree(tx, principal.tenant).subtree))

        return await self._store.read(prove)


def _published(keyring: Keyring) -> tuple[str, str, list[str], list[str]]:
    *earlier, current = map(str, lineage(keyring.signer.key, keyring.handovers))
    return str(keyring.origin), current, earlier, keyring.handovers
