"""An archive gets the verdicts that an export does, and whatever a warehouse would read in it is checked."""

import os
import shutil
import struct
from datetime import timedelta

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec import Raw

from factbus.proofs.cosignatures import Cosigner
from factbus.proofs.manifest import ProvenRedaction
from factbus.proofs.merkle import gap_proof, inclusion_proof
from factbus.proofs.notes import Signer
from factbus.proofs.segments import parquet
from factbus.proofs.segments.layout import BadSegmentError, SegmentProof, segment_path
from factbus.proofs.segments.verifier import verify_archive
from tests.proofs.sample_log import NOW, ORIGIN, SampleLog
from tests.support.cli import run_cli


def write(log, folder, first, last, removed=None):
    size, subtree = len(log.records), log.tree.subtree
    notices = [record for record in log.records if record.type == "ledger.redacted" and removed]
    proof = SegmentProof(
        first_seq=first,
        last_seq=last,
        checkpoint=str(log.checkpoint()),
        verifier_key=str(log.key),
        handovers=log.handovers,
        before=gap_proof(0, first - 1, subtree),
        after=gap_proof(last, size, subtree),
        removed=removed or {},
        redactions=[ProvenRedaction(Raw(r.line()), inclusion_proof(r.seq - 1, size, subtree)) for r in notices],
        seal=b"",
    )
    path = folder / segment_path("acme", NOW.date(), first)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        parquet.write_segment(file, [parquet.as_table(log.records[first - 1 : last])], proof)
    return path


def rewrite(path, change):
    """Change its table, and keep its proof."""
    proof, table = parquet.SegmentFooter(path.read_bytes()).proof(), change(pq.ParquetFile(path).read())
    pq.write_table(table.replace_schema_metadata({"factbus": msgspec.json.encode(proof)}), path)


def setting(row, **changes):
    def change(table):
        rows = table.to_pylist()
        rows[row] |= {name: value(rows[row][name]) if callable(value) else value for name, value in changes.items()}
        return pa.Table.from_pylist(rows, schema=parquet.SCHEMA)

    return change


def fork(log, size):
    other = SampleLog(signer=log.signer)
    for record in log.records[:size]:
        other.records.append(msgspec.structs.replace(record))
        other.tree.append(record.hash)
    other.handovers = list(log.handovers)
    return other


@pytest.fixture
def log():
    return SampleLog(35)


@pytest.fixture
def files(log, tmp_path):
    return [write(log, tmp_path, first, first + 9) for first in (1, 11, 21)]


@pytest.fixture
def check(log, tmp_path):
    key = log.key
    return lambda *keys, **options: verify_archive(tmp_path, keys or [key], **options)


def test_the_archive_a_tenant_a_day_and_a_segment_each_verify(log, files, tmp_path):
    for path, first, last in (
        (tmp_path, 1, 30),
        (tmp_path / "acme", 1, 30),
        (files[0].parent, 1, 30),
        (files[1], 11, 20),
    ):
        report = verify_archive(path, [log.key])
        found = report.contents
        assert (report.verdict, found.first_seq, found.last_seq, found.size) == ("valid", first, last, 35)
    assert verify_archive(tmp_path).code == "no_key"
    assert verify_archive(tmp_path, [SampleLog().key]).code == "unknown_key"


@pytest.mark.parametrize(
    "changes",
    [
        {"tenant": "other"},
        {"sequence": 99},
        {"event_id": "x"},
        {"event_type": "cost.sampled"},
        {"source": "x"},
        {"event_time": NOW + timedelta(microseconds=1)},
        {"observed_at": NOW - timedelta(days=1)},
        {"actor_id": None},
        {"execution_id": "run-2"},
        {"header": lambda text: text.replace("run-1", "run-2"), "execution_id": "run-2"},
        {"header": lambda text: text.replace(":", ": ", 1)},
        {"header": "[]"},
        {"payload": lambda text: text.replace("0.5", "0.6")},
        {"payload": lambda text: text + " "},
        {"payload": ""},
        {"payload": None},
        {"salt": bytes(16)},
        {"salt": None},
        {"extensions": None},
        {"salt": None, "payload": None, "extensions": None},
    ],
    ids=",".join,
)
def test_a_change_to_any_column_names_its_record_and_file(files, check, changes):
    rewrite(files[1], setting(3, **changes))
    report = check()
    assert (report.verdict, report.first_bad_seq) == ("invalid", 14)
    assert files[1].name in report.message


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda table: table.slice(0, 9), "Record 30 is missing"),
        (lambda table: pa.concat_tables([table, table.slice(9)]), "Record 31"),
        (lambda table: table.append_column("Payload", table["payload"]), "columns are not"),
        (lambda table: table.drop_columns("actor_id"), "columns are not"),
        (setting(9, header=lambda text: text.replace("event-30", "event-x"), event_id="event-x"), "rewritten"),
    ],
)
def test_rows_and_columns_cannot_be_added_or_dropped(files, check, change, said):
    rewrite(files[2], change)
    assert said in check().message


def test_statistics_that_would_hide_rows_from_a_query_are_caught(files, check):
    content = files[1].read_bytes()
    start = len(content) - parquet.SegmentFooter.length_of(content)
    files[1].write_bytes(content[:start] + content[start:].replace(struct.pack("<q", 20), struct.pack("<q", 15)))
    assert "statistics of the column sequence are false" in check().message


def test_statistics_cannot_be_hidden_from_the_check_by_naming_another_writer(files, check):
    files[1].write_bytes(files[1].read_bytes().replace(b"parquet-cpp-arrow version", b"parquet-mr version 1.2.0 "))
    assert "Another program" in check().message


def test_a_footer_that_gives_a_column_two_types_is_refused_without_a_crash(files, check):
    content = files[1].read_bytes()
    # In Thrift's compact encoding: a column chunk's metadata, whose type goes from INT64 to BOOLEAN.
    start = len(content) - parquet.SegmentFooter.length_of(content)
    files[1].write_bytes(changed := content[:start] + content[start:].replace(b"\x1c\x15\x04", b"\x1c\x15\x00", 1))
    assert check().verdict == "invalid"
    with pytest.raises(BadSegmentError, match="contradicts itself"):
        parquet.SegmentFooter(changed).seqs_in(0)


def test_no_damaged_byte_changes_what_is_read_unnoticed(log, files):
    content, table = files[1].read_bytes(), pq.ParquetFile(files[1]).read()
    for position in range(0, len(content), 23):
        files[1].write_bytes(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :])
        if verify_archive(files[1], [log.key]).verdict == "valid":
            assert pq.ParquetFile(files[1]).read().equals(table)


@pytest.mark.parametrize("gone", [0, 1])
def test_a_missing_segment_is_named(files, check, gone):
    files[gone].unlink()
    assert (check().code, check().first_bad_seq) == ("missing_segment", gone * 10 + 1)


def test_a_pinned_tenant_with_no_folder_is_named(log, files, check):
    report = check(log.key, Signer("factbus/test/globex/1", os.urandom(32)).key)
    assert report.message.endswith("But you pinned a key of globex, of which it holds no record.")


def test_a_repeated_segment_is_named(files, check):
    shutil.copy(files[1], files[1].with_stem(files[1].stem + "-abc"))
    assert (check().code, check().first_bad_seq) == ("repeated_segment", 11)


@pytest.mark.parametrize("name", ["acme/more.csv", "x.parquet", "_old/x.parquet", "acme/date=2026-08-23/._x.parquet"])
def test_any_other_file_that_a_warehouse_could_read_is_refused(files, check, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    shutil.copy(files[0], tmp_path / name)
    assert f"'{name}' does not belong" in check().message


def test_what_warehouses_skip_is_skipped(files, check, tmp_path):
    (tmp_path / "_set-aside").mkdir()
    shutil.copy(files[0], tmp_path / "_set-aside/1.parquet.set-aside")
    for name in ".DS_Store", f"._{files[0].name}":
        files[0].with_name(name).write_bytes(b"\0\5\x16\7")
    assert check().verdict == "valid"


def test_a_segment_in_another_days_or_tenants_folder_is_refused(files, check, tmp_path):
    files[0].parent.rename(tmp_path / "acme/date=2026-08-24")
    assert "its records arrived on 2026-08-23" in check().message
    (tmp_path / "acme").rename(tmp_path / "globex")
    assert check().code == "foreign_segment"


def test_the_marker_must_name_the_segments_installation(files, check, tmp_path):
    (tmp_path / "_factbus.json").write_text('{"format_version":1,"installation":"other"}')
    assert "_factbus.json names another installation" in check().message


def test_a_segment_of_another_log_or_history_is_foreign(log, files, check, tmp_path):
    write(SampleLog(35, Signer("factbus/other/acme/1", os.urandom(32))), tmp_path, 11, 20)
    assert check().code == "foreign_segment"
    write(SampleLog(35, log.signer), tmp_path, 11, 20)
    assert check().code == "foreign_segment"
    # The same records, and an erasure that only another history of the log has.
    other = fork(log, 22)
    other.remove(12, 12, "erased")
    write(other, tmp_path, 11, 20, {"erased": [(12, 12)]})
    assert check().code == "foreign_segment"


def test_a_removed_payload_needs_a_record_of_that_removal(log, files, check, tmp_path):
    log.remove(12, 13, "erased")
    log.remove(15, 15, "expired")
    write(log, tmp_path, 11, 20, {"erased": [(12, 13)], "expired": [(15, 15)]})
    found = check().contents
    assert (check().verdict, found.erased, found.expired, found.size) == ("valid", 2, 1, 37)
    log.remove(14, 14)
    write(log, tmp_path, 11, 20, {"erased": [(12, 14)], "expired": [(15, 15)]})
    assert check().message.startswith("Record 14 has lost its payload, and no erasure or expiry of it is on record.")


def test_trust_follows_handovers_and_restores(log, files, check, tmp_path):
    log.rotate("factbus/test/acme/2")
    assert check(log.key).verdict == "unanchored"
    write(log, tmp_path, 31, 35)
    assert check().message == "It is intact and signed by the successor of a pinned key."
    assert (check(log.key).verdict, check(log.key).contents.restores) == ("valid", 1)


@pytest.mark.parametrize("forger", ["retired", "stranger"])
def test_a_key_that_is_not_trusted_cannot_vouch_for_an_erasure(log, files, check, tmp_path, forger):
    other = fork(log, 35)
    if forger == "stranger":
        other.signer = Signer(ORIGIN, os.urandom(32))
    other.remove(12, 12, "erased")
    write(other, tmp_path, 11, 20, {"erased": [(12, 12)]})
    log.rotate()
    write(log, tmp_path, 31, 35)
    report = check(log.key)
    assert report.verdict == "unanchored"
    assert files[1].name in report.message


def test_a_copy_cut_short_is_caught_by_its_file_or_by_a_checkpoint(log, files, check):
    kept, diverging = fork(log, 25).checkpoint(), fork(log, 20)
    diverging.grow(5)
    assert check(earlier=kept).verdict == check(earlier=log.checkpoint()).verdict == "valid"
    assert check(earlier=diverging.checkpoint()).verdict == "diverged"
    log.grow(5)
    assert check(earlier=log.checkpoint()).code == "no_consistency_proof"
    for length in (2000, 0):
        os.truncate(files[2], length)
        assert "cut short" in check().message
    files[2].unlink()
    assert check().contents.last_seq == 20
    assert check(earlier=kept).message.startswith("The archive stops at record 20, and the checkpoint is of 25")


def test_only_a_cosigned_earlier_checkpoint_witnesses_an_archive(tmp_path):
    log, witness, kept = SampleLog(6), Cosigner("w", bytes(32)), tmp_path / "kept"
    kept.write_text(f"{log.checkpoint()}{witness.cosign(log.checkpoint().note.text, NOW)}")
    log.grow(4)
    write(log, tmp_path / "archive", 1, 10)
    command = ["verify", tmp_path / "archive", "--key", log.key, "--witness", witness.key]
    ran = run_cli(*command)
    assert (ran.code, "An archive holds no cosignatures" in ran.out) == (3, True)
    assert run_cli(*command, "--after-checkpoint", kept, "--json").json["contents"]["quorum"]["last_seq"] == 6
