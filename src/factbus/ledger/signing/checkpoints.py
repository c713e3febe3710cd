"""Signing checkpoints. A log that contradicts its last checkpoint is not signed, and is halted for an operator."""

import asyncio
import fcntl
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from factbus.errors import ConflictError, UnavailableError
from factbus.ledger.append import LogHaltedError
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.signing.keys import Keyring, read_keyring, replace_key
from factbus.ledger.tables import contradicted_checkpoints as contradicted
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head, save_head, stored_subtree
from factbus.proofs.checkpoint import Checkpoint, DivergedError
from factbus.proofs.merkle import BadProofError, Frontier, consistency_proof, gap_proof
from factbus.proofs.notes import BadNoteError
from factbus.store.files import make_private_folder, write_private
from factbus.store.transaction import Transaction

_CURE = "Put the newer database back, or give up what it held with `factbus ledger accept-restore`."

CHECKPOINTS_FOLDER = "checkpoints"


class Signed(NamedTuple):
    checkpoint: Checkpoint
    keyring: Keyring


class AcceptedRestore(NamedTuple):
    keyring: Keyring
    size: int
    abandoned: Checkpoint | None


class CheckpointFileError(UnavailableError):
    code = "checkpoint_not_kept"


def recency(checkpoint: Checkpoint) -> tuple[int, int]:
    return checkpoint.origin.epoch, checkpoint.size


class CheckpointFiles:
    """Each log's latest checkpoint, kept in a file so that it outlives a restore of the database."""

    def __init__(self, data: Path, installation_id: str) -> None:
        self._folder = data / CHECKPOINTS_FOLDER / installation_id

    def tenants(self) -> set[str]:
        return {path.name.replace("+", "") for path in self._folder.glob("[!.]*")}

    def read(self, tenant: str) -> Checkpoint | None:
        path = self._path(tenant)
        try:
            return Checkpoint.parse(path.read_text("utf-8", errors="replace"))
        except FileNotFoundError:
            return None
        except BadNoteError:
            raise CheckpointFileError(
                f"The kept checkpoint {path} is damaged, so a restore could go unnoticed.",
                hint="Put a watcher's latest checkpoint in its place, or remove it.",
            ) from None

    def keep(self, checkpoint: Checkpoint) -> None:
        """Save it, unless a later one is there: requests, and servers that share the folder, race each other."""
        tenant = checkpoint.origin.tenant
        try:
            make_private_folder(self._folder)
            with (self._folder / ".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if (kept := self.read(tenant)) is None or recency(kept) < recency(checkpoint):
                    write_private(self._path(tenant), str(checkpoint).encode())
        except OSError as error:
            raise CheckpointFileError(
                f"The checkpoint could not be saved: {error.strerror}.", hint="Check the data folder and its disk."
            ) from None

    def _path(self, tenant: str) -> Path:
        # Acme and acme are two tenants, and would be one file where names ignore case.
        return self._folder / re.sub("[A-Z]", r"+\g<0>", tenant)


class Checkpoints:
    def __init__(self, ledger: Ledger, files: CheckpointFiles) -> None:
        self.files = files
        self._ledger = ledger
        self._store = ledger.store
        self._last_signed: dict[int, Frontier] = {}

    async def sign(self, tenant: Tenant) -> Signed:
        """A checkpoint of everything committed before this call. Nobody sees it until it has been kept."""
        # Read before the database is: otherwise another request could keep one that is ahead of this snapshot.
        kept = await asyncio.to_thread(self.files.read, tenant.name)
        signed = await self._sign_or_halt(tenant, kept)
        if signed.checkpoint != kept:
            await asyncio.to_thread(self.files.keep, signed.checkpoint)
        return signed

    async def hold_to(self, tenant: Tenant, earlier: Checkpoint) -> None:
        """Halt the log, and raise, if it contradicts this checkpoint."""
        await self._sign_or_halt(tenant, earlier)

    async def rotate_key(self, tenant: Tenant, *, by: str) -> Keyring:
        def rotate(change: Change) -> Keyring:
            keyring = replace_key(change.tx, self._store, tenant)
            key = keyring.signer.key
            change.record_admin("signing_key.rotated", key.id.hex(), verifier_key=str(key))
            return keyring

        await self.sign(tenant)
        keyring = await self._ledger.change(tenant, rotate, by=by)
        await self.sign(tenant)  # so that a restore cannot quietly bring the old key back
        return keyring

    async def accept_restore(self, tenant: Tenant, *, by: str | None, unnoticed: bool = False) -> AcceptedRestore:
        """Go on from the log as it is, in a new epoch. `unnoticed` is for a restore that no checkpoint revealed."""

        def accept(change: Change) -> AcceptedRestore:
            tx = change.tx
            head = read_head(tx, tenant)
            if not (head.halted or unnoticed):
                raise ConflictError(
                    "The log is not halted, so there is no restore to accept.",
                    code="not_halted",
                    hint="If it was restored where its checkpoints were not at hand, add --unnoticed.",
                )
            head.halted = None
            save_head(tx, tenant, head)
            notes = tx.scalars(sa.delete(contradicted).filter_by(tenant_id=tenant.id).returning(contradicted.c.note))
            abandoned = max(map(Checkpoint.parse, notes), key=recency, default=None)
            epoch = read_keyring(tx, self._store, tenant).origin.epoch
            keyring = replace_key(
                tx, self._store, tenant, epoch=max(epoch, abandoned.origin.epoch if abandoned else 0) + 1
            )
            details: dict[str, str | int] = {"restored_size": head.size, "verifier_key": str(keyring.signer.key)}
            if abandoned:
                details |= {"abandoned_size": abandoned.size, "abandoned_checkpoint": str(abandoned)}
            change.record_admin("restore.accepted", str(keyring.origin), **details)
            return AcceptedRestore(keyring, head.size, abandoned)

        accepted = await self._ledger.change(tenant, accept, by=by)
        await self.sign(tenant)
        return accepted

    async def _sign_or_halt(self, tenant: Tenant, kept: Checkpoint | None) -> Signed:
        try:
            return await self._store.read(lambda tx: self._sign(tx, tenant, kept))
        except DivergedError as error:
            assert kept
            reason = f"The log is halted, as it contradicts a checkpoint that was signed. {error.message} {_CURE}"
            await self._store.write(lambda tx: self._halt(tx, tenant, kept, reason))
            raise LogHaltedError(reason) from None

    def _sign(self, tx: Transaction, tenant: Tenant, kept: Checkpoint | None) -> Signed:
        """In a read transaction, which sees only what is committed."""
        head, keyring = read_head(tx, tenant), read_keyring(tx, self._store, tenant)
        checkpoint = Checkpoint.sign(head.size, head.frontier.root(), keyring.signer)
        if kept and kept.origin.epoch >= keyring.origin.epoch:
            _require_continues(tx, tenant, checkpoint, kept, self._last_signed.get(tenant.id))
        if head.halted:
            raise LogHaltedError(head.halted)
        self._last_signed[tenant.id] = head.frontier
        return Signed(checkpoint, keyring)

    def _halt(self, tx: Transaction, tenant: Tenant, kept: Checkpoint, reason: str) -> None:
        head = read_head(tx, tenant, lock=True)
        if kept.origin.epoch < read_keyring(tx, self._store, tenant).origin.epoch:
            return  # The restore has been accepted meanwhile.
        tx.insert_rows(contradicted, [(tenant.id, *recency(kept), str(kept))], on_conflict="DO NOTHING")
        if not head.halted:
            head.halted = reason
            save_head(tx, tenant, head)


def _require_continues(
    tx: Transaction, tenant: Tenant, checkpoint: Checkpoint, kept: Checkpoint, last_signed: Frontier | None
) -> None:
    """Raises `DivergedError`, or `LedgerDamagedError` if damage prevents the proof. Only the first halts the log."""
    if checkpoint.origin != kept.origin:
        raise DivergedError(f"The database is of {checkpoint.origin}, and the checkpoint of {kept.origin}.")
    checkpoint.require_could_extend(kept)
    # The frontier in memory stands in for old records, so that damage to them does not stop new ones being signed.
    is_kept = last_signed is not None and (last_signed.size, last_signed.root()) == (kept.size, kept.root)
    if not (last_signed and is_kept and _grows_into(tx, tenant, last_signed, checkpoint)):
        checkpoint.require_extends(kept, consistency_proof(kept.size, checkpoint.size, ProvenTree(tx, tenant).subtree))


def _grows_into(tx: Transaction, tenant: Tenant, earlier: Frontier, checkpoint: Checkpoint) -> bool:
    tree = Frontier(earlier.size, earlier.hashes)
    try:
        tree.skip_to(checkpoint.size, gap_proof(tree.size, checkpoint.size, partial(stored_subtree, tx, tenant)))
    except BadProofError:
        return False
    return tree.root() == checkpoint.root
