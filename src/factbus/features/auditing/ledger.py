"""The ledger as an auditor reads it: its status, keys, checkpoints, records and proofs."""

from functools import partial

from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.errors import InvalidError, NotFoundError
from factbus.events.record import Record
from factbus.features.auditing import api
from factbus.ledger.archived.gaps import scan_to_gap
from factbus.ledger.damage import LedgerDamagedError, read_damage
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.queries import records_at
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.signing.checkpoints import Checkpoints, recency
from factbus.ledger.signing.cosigned import latest_cosigned, with_cosignatures
from factbus.ledger.signing.keys import Keyring, read_keyring
from factbus.ledger.tree import read_head
from factbus.operations.handlers import reads, serves
from factbus.proofs.checkpoint import lineage
from factbus.proofs.merkle import consistency_proof, inclusion_proof
from factbus.server.services import Services
from factbus.store.transaction import Transaction


@serves(api.STATUS)
async def get_ledger(services: Services, principal: Principal) -> api.LedgerStatus:
    """The log's name and size, whether it is halted, and where it is known to be damaged."""

    def read(tx: Transaction) -> api.LedgerStatus:
        head, damage = read_head(tx, principal.tenant), read_damage(tx, principal.tenant)
        origin = read_keyring(tx, services.store, principal.tenant).origin
        return api.LedgerStatus(str(origin), head.size, head.halted, damage.records, damage.tree)

    return await services.store.read(read)


@serves(api.CHECK)
async def check_ledger(services: Services, principal: Principal, query: api.CheckQuery) -> api.LedgerCheck:
    """Rehash the stored log now, about 120,000 records to a request. This also clears damage that has been repaired."""
    next_seq = await services[Scrubber].check(principal.tenant, query.from_seq or 1)
    status = await get_ledger(services, principal)
    return api.LedgerCheck(**asdict(status), next_seq=next_seq, has_more=next_seq is not None)


@serves(api.KEY)
async def get_ledger_key(services: Services, principal: Principal) -> api.LedgerKey:
    """The key that verifies checkpoints, and the signed handovers that lead to it from each earlier key."""
    return _public_keys(await services.store.read(lambda tx: read_keyring(tx, services.store, principal.tenant)))


@serves(api.CHECKPOINT)
async def get_checkpoint(services: Services, principal: Principal, query: api.CheckpointQuery) -> str:
    """A signed note that covers everything accepted before this request, with any cosignatures that it has so far."""
    checkpoint, keyring = await services[Checkpoints].sign(principal.tenant)
    cosigned = await services.store.read(lambda tx: latest_cosigned(tx, principal.tenant, keyring.origin.epoch))
    if query.witnessed:
        if not cosigned:
            raise NotFoundError("No witness has cosigned this log.", hint="See why with `factbus ledger witnesses`.")
        checkpoint = max((each.checkpoint for each in cosigned), key=recency)
    return str(with_cosignatures(checkpoint, cosigned))


@serves(api.RECORDS)
async def list_records(services: Services, principal: Principal, query: api.RecordQuery) -> str:
    """One canonical record a line, or only its header if the caller may not read it. Damaged ones are left out."""
    tenant, first, limit = principal.tenant, query.from_seq or 1, query.limit
    size = await services.ledger.size(tenant)
    records: list[Record] = []
    while not records and first <= size:  # An empty answer means the end of the log.
        step = partial(scan_to_gap, tenant=tenant, first=first, last=min(first + limit - 1, size), limit=limit)
        records, reached = await services.ledger.query(step)
        first = reached + 1
    lines = (each.line() if principal.may_read(each.type, each.source) else each.header_bytes for each in records)
    return b"".join(line + b"\n" for line in lines).decode()


@reads(api.INCLUSION)
def get_inclusion_proof(tx: Transaction, principal: Principal, query: api.InclusionQuery) -> api.Proof:
    """The proof that a record is leaf `seq - 1` of the tree of `size` records."""
    tree = ProvenTree(tx, principal.tenant)
    size = tree.size if query.size is None else query.size
    _require_within("size", size, "log", tree.size)
    _require_within("seq", query.seq, "tree", size)
    hashes = inclusion_proof(query.seq - 1, size, tree.subtree)
    if not records_at(tx, principal.tenant, [query.seq]):
        raise LedgerDamagedError(f"Record {query.seq:,} is damaged.")
    return api.Proof(hashes)


@reads(api.CONSISTENCY)
def get_consistency_proof(tx: Transaction, principal: Principal, query: api.ConsistencyQuery) -> api.Proof:
    """The proof that the tree of `to` records begins with the tree of `from`."""
    tree = ProvenTree(tx, principal.tenant)
    size = tree.size if query.to is None else query.to
    _require_within("to", size, "log", tree.size)
    _require_within("from", query.from_size, "tree", size)
    return api.Proof(consistency_proof(query.from_size, size, tree.subtree))


@serves(api.ROTATE_KEY)
async def rotate_ledger_key(services: Services, principal: Principal) -> api.LedgerKey:
    """Sign with a new key from now on. The old one signs a handover to it, and is then given up."""
    return _public_keys(await services[Checkpoints].rotate_key(principal.tenant, by=principal.id))


@serves(api.ACCEPT_RESTORE)
async def accept_restore(services: Services, principal: Principal, query: api.RestoreQuery) -> api.NewEpoch:
    """Let a restored log go on, in a new epoch, and record the checkpoint that this abandons."""
    keyring, size, abandoned = await services[Checkpoints].accept_restore(
        principal.tenant, by=principal.id, unnoticed=query.unnoticed
    )
    abandoned_size = abandoned.size if abandoned else None
    return api.NewEpoch(**asdict(_public_keys(keyring)), restored_size=size, abandoned_size=abandoned_size)


def _require_within(field: str, position: int, whole: str, size: int) -> None:
    if position > size:
        hint = "A tree's size is the second line of its checkpoint."
        raise InvalidError(f"{field} is past the {whole}'s {size:,} records.", field=field, hint=hint)


def _public_keys(keyring: Keyring) -> api.LedgerKey:
    *earlier, current = map(str, lineage(keyring.signer.key, keyring.handovers))
    return api.LedgerKey(str(keyring.origin), current, earlier, keyring.handovers)
