"""A segment gives back the bytes that were hashed, and proves them, with no server or database."""

import io
from datetime import UTC, date, datetime

import pyarrow.parquet as pq
import pytest

from factbus.events.record import NO_PREVIOUS_HASH, Actor, Context, Draft, Source, seal
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.merkle import Frontier, gap_proof
from factbus.proofs.notes import Signer
from factbus.proofs.segments import parquet
from factbus.proofs.segments.layout import SEGMENT_PATH, BadSegmentError, SegmentProof, segment_path

NOW = datetime(2026, 8, 1, 12, 0, 0, 5, tzinfo=UTC)


@pytest.fixture(scope="module")
def log():
    records, last_hash = [], NO_PREVIOUS_HASH
    for seq in range(1, 41):
        draft = Draft(
            id=f"e{seq}",
            type="acme.noted",
            source=Source("api"),
            time=NOW,
            payload=f'{{"note":"Zoë {seq}"}}'.encode(),
            extensions=b'{"a":1}' if seq % 2 else None,
            fingerprint=b"",
            context=Context(actor=Actor(id="agent:billing", type="agent"), execution_id="run-1"),
        )
        records.append(seal(draft, tenant="acme", seq=seq, previous_hash=last_hash, salt=bytes([seq]) * 16, now=NOW))
        last_hash = records[-1].hash
    records[11].salt = records[11].payload = None
    return records


@pytest.fixture(scope="module")
def segment(log):
    """Records 6 to 30, in two row groups."""

    def subtree(level, position):
        tree = Frontier(0, [])
        for record in log[position << level : (position + 1) << level]:
            tree.append(record.hash)
        return tree.root()

    signer = Signer("factbus/0123456789abcdef/acme/1", bytes(32))
    proof = SegmentProof(
        first_seq=6,
        last_seq=30,
        checkpoint=str(Checkpoint.sign(40, Frontier.at(40, subtree).root(), signer)),
        verifier_key=str(signer.key),
        handovers=[],
        before=gap_proof(0, 5, subtree),
        after=gap_proof(30, 40, subtree),
        removed={"erased": [(12, 12)]},
        redactions=[],
        seal=b"",
    )
    parquet.write_segment(file := io.BytesIO(), map(parquet.as_table, (log[5:16], log[16:30])), proof)
    return file.getvalue()


def test_one_row_group_is_read_from_the_footer_and_its_own_bytes(log, segment):
    footer = parquet.SegmentFooter(segment[-parquet.SegmentFooter.length_of(segment[-8:]) :])
    part = footer.bytes_of(1)
    rows = parquet.sealed_rows(footer.read_sealed(segment[part.start : part.stop], 1))
    assert footer.seqs_in(1) == range(17, 31)
    assert rows == [(each.seq, each.header_bytes, each.salt, each.payload, each.extensions) for each in log[16:30]]


def test_its_proof_covers_its_own_headers_and_no_others(log, segment):
    proof, headers = parquet.SegmentFooter(segment).proof(), [record.header_bytes for record in log[5:30]]
    assert proof.covers(headers)
    assert not proof.covers(headers[:-1])
    assert not proof.covers([headers[0].replace(b"e6", b"e7"), *headers[1:]])


def test_any_reader_of_parquet_sees_the_documented_columns(log, segment):
    first, *_ = rows = pq.read_table(io.BytesIO(segment)).to_pylist()
    assert first == {
        "tenant": "acme",
        "sequence": 6,
        "event_id": "e6",
        "event_type": "acme.noted",
        "source": "api",
        "event_time": NOW,
        "observed_at": NOW,
        "actor_id": "agent:billing",
        "execution_id": "run-1",
        "header": log[5].header_bytes.decode(),
        "salt": bytes([6]) * 16,
        "payload": '{"note":"Zoë 6"}',
        "extensions": None,
    }
    assert [row["sequence"] for row in rows if row["payload"] is None] == [12]


def test_a_file_that_was_cut_or_changed_is_refused(segment):
    with pytest.raises(BadSegmentError):
        parquet.SegmentFooter(segment[:-100])
    footer = parquet.SegmentFooter(segment)
    changed = bytearray(segment)
    changed[footer.bytes_of(0).start + 300] ^= 1
    with pytest.raises(BadSegmentError):
        footer.read(bytes(changed), 0)


def test_tenants_that_differ_in_case_have_their_own_folders():
    paths = [segment_path(name, date(2026, 8, 1), 6) for name in ("acme", "Acme")]
    assert paths == ["acme/date=2026-08-01/000000000006.parquet", "+Acme/date=2026-08-01/000000000006.parquet"]
    assert all(map(SEGMENT_PATH.fullmatch, paths))
