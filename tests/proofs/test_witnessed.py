"""What `verify --witness` claims, and what it does not."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.cosignatures import Cosigner
from factbus.proofs.manifest import CosignedCheckpoint, ExportSelection
from factbus.proofs.merkle import consistency_proof
from factbus.proofs.notes import Signer
from tests.proofs.sample_log import NOW, SampleLog
from tests.support.cli import run_cli

A, B, C = (Cosigner(name, name.encode() * 32) for name in "abc")


@pytest.fixture
def log():
    return SampleLog(20)


def cosigned(log, witness, size, minutes=0, signer=None):
    note = Checkpoint.sign(size, log.tree.roots[size], signer or log.signer).note
    line = witness.cosign(note.text, NOW + timedelta(minutes=minutes))
    return CosignedCheckpoint(str(witness.key), f"{note}{line}", consistency_proof(size, 20, log.tree.subtree))


def verify(export, log, witnesses, *options):
    pins = [part for each in witnesses for part in ("--witness", each.key)]
    return run_cli("verify", export, "--key", log.key, *pins, *options)


def test_a_quorum_reaches_as_far_as_its_last_member_and_by_its_latest_time(log, tmp_path):
    witnessed = [cosigned(log, A, 20, 9), cosigned(log, B, 12, 3), cosigned(log, C, 7, 1)]
    export = log.export(tmp_path / "e.zip", witnessed=witnessed)
    quorums = [verify(export, log, [A, B, C], "--json", "--quorum", n).json["contents"]["quorum"] for n in (1, 2, 3)]
    assert [(each["last_seq"], each["time"][11:16]) for each in quorums] == [(20, "10:51"), (12, "10:51"), (7, "10:51")]
    ran = verify(export, log, [B, C], "--quorum", 1)
    assert ran.code == 0
    assert "Only records up to 12 are witnessed" in ran.out.splitlines()[0]
    assert "b had seen the log's first 12 records by 2026-08-23 10:45:00 UTC" in ran.out
    assert "that you did not pin, which count for nothing: a." in ran.out

    export = log.export(tmp_path / "e.zip", range(1, 6), ExportSelection(to_seq=5), witnessed=witnessed)
    quorum = verify(export, log, [A, B, C], "--json", "--quorum", 2).json["contents"]["quorum"]
    assert (quorum["last_seq"], quorum["time"][11:16]) == (5, "10:45")


def test_too_few_cosignatures_leave_it_unanchored(log, tmp_path):
    twin, impostor = Cosigner("twin", b"a" * 32), Cosigner("b", bytes(32))
    witnessed = [cosigned(log, each, 10) for each in (A, twin, impostor)]
    export = log.export(tmp_path / "e.zip", witnessed=witnessed)
    assert verify(export, log, [A, twin]).code == 0
    assert verify(export, log, [A, twin], "--quorum", 2).code == 2
    assert verify(export, log, [A], "--quorum", 0).code == 2
    ran = verify(export, log, [A, twin, B], "--html", tmp_path / "page")
    assert (ran.code, "1 of the 2" in ran.out, (tmp_path / "page").exists()) == (3, True, False)
    assert run_cli("verify", export, "--witness", A.key).code == 3
    later = log.export(tmp_path / "later.zip", range(11, 21), ExportSelection(from_seq=11), witnessed=witnessed)
    assert verify(later, log, [A]).code == 3


def test_the_logs_own_key_cannot_borrow_a_cosignature(log, tmp_path):
    other_history, real = SampleLog(20, log.signer), cosigned(log, A, 10)
    note = Checkpoint.parse(real.checkpoint).note
    earlier = replace(note.signatures[1], value=bytes(8) + note.signatures[1].value[8:])
    for false in (
        cosigned(other_history, A, 10),
        cosigned(other_history, A, 20),
        cosigned(log, A, 10, signer=Signer("factbus/test/acme/2", bytes(32))),
        CosignedCheckpoint(real.witness, str(replace(note, signatures=(note.signatures[0], earlier))), real.hashes),
        CosignedCheckpoint(real.witness, real.checkpoint, []),
    ):
        assert (
            verify(log.export(tmp_path / "e.zip", witnessed=[false]), log, [A], "--json").json["verdict"] == "invalid"
        )


def test_an_export_of_release_1_names_the_cure():
    export = min(Path(__file__).with_name("format-1").glob("*.zip"))
    key = run_cli("verify", export, "--json").json["contents"]["signed_by"]
    ran = run_cli("verify", export, "--key", key, "--witness", A.key)
    assert (ran.code, "carries no cosignature" in ran.out, "serve --witness" in ran.out) == (3, True, True)
