"""`factbus ledger`."""

import sys
from base64 import b64encode
from typing import Any

import msgspec

from factbus.cli.operator import call
from factbus.cli.options import Json, LimitOption, new_app
from factbus.cli.output import note, print_json, say, show, show_fields, show_table
from factbus.cli.text import printable
from factbus.features.auditing import api
from factbus.features.auditing.cli.watch import LedgerConnection, damage_in, watch
from factbus.features.witnessing.api import WITNESSES
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.ranges import ranges_text
from factbus.text import counted

app = new_app("ledger")
app.command(watch)


@app.command
def status(*, json: Json = False) -> int:
    """Show the log's name and size. Exits 1 if it is halted, or known to be damaged."""
    answer = call(api.STATUS)
    damage = {"damaged": answer.damaged, "damaged_tree": answer.damaged_tree}
    readable = {name: ranges_text(ranges) if ranges else None for name, ranges in damage.items()}
    show_fields(answer if json else msgspec.structs.asdict(answer) | readable, json=json)
    return 1 if answer.halted or damage_in(answer) else 0


@app.command
def check(*, json: Json = False) -> int:
    """Rehash the stored log now. Exits 1, naming the records, if any is damaged. Run it after a repair too."""
    server = LedgerConnection(timeout_seconds=600)
    answer = server.call(api.CHECK)
    while answer.has_more:
        answer = server.call(api.CHECK, from_seq=answer.next_seq)
    problems = damage_in(answer, most=1000)
    cure = "Put the rows back from a backup, as docs/guides/damage.md describes, then check again."
    sentences = [*problems, cure] if problems else [f"No damage in {counted(answer.size, 'record')}."]
    show(answer, *sentences, json=json)
    return 1 if problems else 0


@app.command
def key(*, json: Json = False) -> None:
    """Print the key that verifies this log. Give it to auditors by some way that the server does not control."""
    answer = call(api.KEY)
    show(answer, answer.verifier_key, json=json)


@app.command
def checkpoint(*, witnessed: bool = False, json: Json = False) -> None:
    """Print a signed checkpoint of the log as it is now. Keep it, to hold the log to it later.

    Args:
        witnessed: Print the latest that a witness has cosigned, which may be a few seconds older.
    """
    signed = Checkpoint.parse(call(api.CHECKPOINT, witnessed=witnessed or None))
    for problem in damage_in(call(api.STATUS)):
        note(f"{problem} The checkpoint is of the log as it was sealed.")
    if json:
        root = b64encode(signed.root).decode()
        print_json({"origin": str(signed.origin), "size": signed.size, "root": root, "note": str(signed)})
    else:
        sys.stdout.buffer.write(printable(str(signed), lines=True).encode())


@app.command
def witnesses(*, json: Json = False) -> int:
    """Show how much of the log each witness has cosigned. Exits 1 if one refuses or cannot be reached."""
    answer = call(WITNESSES)
    if json:
        print_json(answer)
    else:
        say(f"The log has {counted(answer.size, 'record')}.")
        columns = {"Witness": "name", "Cosigned": "size", "At": "cosigned_at", "Problem": "problem"}
        show_table(answer.witnesses, columns, empty="It has no witness. Name one with `factbus serve --witness`.")
    return 1 if any(each.problem for each in answer.witnesses) else 0


@app.command
def records(*, from_seq: int = 1, limit: LimitOption = 100, json: Json = False) -> None:
    """Print sealed records as JSON Lines. They are byte for byte as they were hashed, except on a terminal.

    Args:
        from_seq: The first record.
    """
    server, end = LedgerConnection(), from_seq + limit
    while from_seq < end and (page := server.call(api.RECORDS, from_seq=from_seq, limit=min(end - from_seq, 1000))):
        sys.stdout.buffer.write((printable(page, lines=True) if sys.stdout.isatty() else page).encode())
        from_seq = msgspec.json.decode(page.split("\n")[-2])["sequence"] + 1


@app.command
def inclusion(seq: int, *, size: int | None = None, json: Json = False) -> None:
    """Print the proof that a record is in the log, a hash a line.

    Args:
        seq: The record's position.
        size: The size of the checkpoint to prove it against. By default, the log's present size.
    """
    size = call(api.STATUS).size if size is None else size
    proof = call(api.INCLUSION, seq=seq, size=size)
    _show_proof({"seq": seq, "size": size}, proof, f"Record {seq:,} in the tree of {size:,}:", json=json)


@app.command
def consistency(from_size: int, *, to: int | None = None, json: Json = False) -> None:
    """Print the proof that the log has only grown since it had some size, a hash a line.

    Args:
        from_size: The size of the earlier checkpoint.
        to: The size of the later one. By default, the log's present size.
    """
    sizes: dict[str, Any] = {"from": from_size, "to": call(api.STATUS).size if to is None else to}
    proof = call(api.CONSISTENCY, **sizes)
    _show_proof(sizes, proof, f"From the tree of {from_size:,} to that of {sizes['to']:,}:", json=json)


@app.command
def rotate_key(*, json: Json = False) -> None:
    """Sign with a new key from now on. Whoever pinned the old one can follow, as it signs a handover."""
    answer = call(api.ROTATE_KEY)
    if not json:
        note("The log is now signed by this key. If the old one leaked, have auditors pin this one in its place:")
    show(answer, answer.verifier_key, json=json)


@app.command
def accept_restore(*, unnoticed: bool = False, json: Json = False) -> None:
    """Let a log that was halted after a restore go on. The records that it lost are given up, on the record.

    Args:
        unnoticed: Start a new epoch although the log is not halted: it was restored with no checkpoint at hand.
    """
    answer = call(api.ACCEPT_RESTORE, unnoticed=unnoticed)
    if json:
        print_json(answer)
        return
    say(f"The log goes on from {counted(answer.restored_size, 'record')}, as {answer.origin}.")
    if answer.abandoned_size is not None:
        say(f"It abandons a checkpoint of {answer.abandoned_size:,}. Tell whoever watches or audits this log.")
    say(f"Its key is now {answer.verifier_key}")
    if call(WITNESSES).witnesses:
        say("Give that key to each witness's operator. A witness does not follow a restore by itself.")


def _show_proof(asked: dict[str, int], proof: api.Proof, heading: str, *, json: bool) -> None:
    if not json:
        note(heading)
    hashes = [b64encode(each).decode() for each in proof.hashes]
    show(asked | {"hashes": hashes}, *hashes, json=json)
