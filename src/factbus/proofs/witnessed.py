"""What an export's cosignatures prove.

- A cosigned checkpoint counts only if it is of the export's origin, and the export's log is proven to begin with it.
- It vouches for the records that it covers, and for no later one.
- Only a witness whose key the verifier pinned counts towards the quorum. The keys in an export are the operator's word.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from factbus.errors import InvalidError
from factbus.proofs.checkpoint import Checkpoint, DivergedError
from factbus.proofs.cosignatures import WitnessKey
from factbus.proofs.manifest import Manifest


class Witnessed(Struct, kw_only=True):
    """This witness had seen the log's first `size` records by `time`, on its own clock."""

    name: str
    key: str
    pinned: bool
    size: int
    time: datetime


class Quorum(Struct, kw_only=True):
    """`needed` pinned witnesses had each seen the export's records up to `last_seq` by `time`."""

    needed: int
    last_seq: int
    time: datetime


@dataclass(frozen=True)
class WitnessPolicy:
    """The witnesses that a verifier trusts, and how many of them must have cosigned."""

    keys: Sequence[WitnessKey] = ()
    quorum: int = 0

    @classmethod
    def of(cls, keys: Sequence[WitnessKey], quorum: int | None = None) -> "WitnessPolicy":
        """By default, all of them."""
        # An Ed25519 cosignature does not cover its name, so one key under two names is one witness.
        count = len({key.public_key for key in keys})
        if quorum is not None and not 1 <= quorum <= count:
            raise InvalidError(
                f"--quorum must be from 1 to the number of different witnesses, which is {count}.",
                field="quorum",
                hint="Give each witness's key with --witness.",
            )
        return cls(keys, quorum or count)


NO_WITNESSES = WitnessPolicy()


def proven_checkpoints(manifest: Manifest, checkpoint: Checkpoint) -> list[Checkpoint]:
    """The export's checkpoint, and the cosigned ones in its manifest. Raises unless the log begins with each."""
    found = [checkpoint]
    for each in manifest.witnessed:
        found.append(cosigned := Checkpoint.parse(each.checkpoint))
        if cosigned.origin != checkpoint.origin:
            raise InvalidError("A cosigned checkpoint is of another log, or of another epoch.")
        try:
            checkpoint.require_extends(cosigned, each.hashes)
        except DivergedError:
            raise InvalidError(f"The log does not begin with the cosigned checkpoint of {cosigned.size:,}.") from None
    return found


def named_witnesses(manifest: Manifest) -> Iterator[WitnessKey]:
    for each in manifest.witnessed:
        with suppress(InvalidError):  # A later release may know other kinds of key.
            yield WitnessKey.parse(each.witness)


def read_witnessed(
    checkpoints: Sequence[Checkpoint], last_seq: int, pinned: Sequence[WitnessKey], named: Iterable[WitnessKey] = ()
) -> list[Witnessed]:
    """For each witness, the earliest cosignature that reaches furthest towards `last_seq`. Raises if any is false."""
    best: dict[bytes, Witnessed] = {}
    for key in dict.fromkeys([*pinned, *named]):
        found = [
            Witnessed(name=key.name, key=str(key), pinned=key in pinned, size=each.size, time=cosignature.time)
            for each in checkpoints
            if (cosignature := key.cosignature_in(each.note))
        ]
        if found:
            best.setdefault(key.public_key, min(found, key=lambda it: (-min(it.size, last_seq), it.time)))
    return list(best.values())


def reach_quorum(witnessed: Sequence[Witnessed], needed: int, first_seq: int, last_seq: int) -> Quorum | None:
    """How far into these records that many pinned witnesses reach. None if they do not reach the first."""
    trusted = [each for each in witnessed if each.pinned and each.size >= first_seq]
    if not 0 < needed <= len(trusted):
        return None
    reached = min(sorted(each.size for each in trusted)[-needed], last_seq)
    times = sorted(each.time for each in trusted if each.size >= reached)
    return Quorum(needed=needed, last_seq=reached, time=times[needed - 1])
