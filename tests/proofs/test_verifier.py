import copy
import json

import pytest

from factbus.proofs.manifest import ExportSelection
from factbus.proofs.verifier import verify_export
from tests.proofs.sample_log import SampleLog, Unpacked
from tests.support.cli import run_cli

ONE_RUN = ExportSelection(execution="run-1")


@pytest.fixture
def log():
    return SampleLog(20)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "export.zip"


def judged(path, log, **options):
    report = verify_export(path, [log.key], **options)
    return report.verdict, report.first_bad_seq


def each_change(value):
    """Copies of a JSON value, each with one thing altered, left out or added."""
    if isinstance(value, dict):
        yield value | {"added": 1}
        for key, member in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in each_change(member))
    elif isinstance(value, list):
        yield [*value, "added"]
        for at, member in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in each_change(member))
    elif isinstance(value, str):
        yield ("B" if value.startswith("A") else "A") + value[1:]
    else:
        yield value + 1


def test_the_whole_log_is_valid_zipped_or_unpacked(log, out):
    report = verify_export(log.export(out), [log.key])
    assert (report.verdict, report.contents.records, report.contents.complete) == ("valid", 20, True)
    assert verify_export(Unpacked(out).path, [log.key]) == report


def test_a_range_is_proven_complete_and_a_selection_only_included(log, out):
    ranged = verify_export(log.export(out, range(6, 14), ExportSelection(from_seq=6, to_seq=13)), [log.key])
    assert (ranged.verdict, ranged.contents.first_seq, ranged.contents.last_seq) == ("valid", 6, 13)
    selected = verify_export(log.export(out, [2, 3, 7, 16, 20], ONE_RUN), [log.key])
    assert (selected.verdict, ranged.contents.complete, selected.contents.complete) == ("valid", True, False)


@pytest.mark.parametrize("seq", [1, 2, 3, 4])
def test_every_change_to_a_record_is_found_and_that_record_named(out, seq):
    log = SampleLog(4)
    export = Unpacked(log.export(out))
    for changed in each_change(export.records[seq - 1]):
        export.save([*export.records[: seq - 1], changed, *export.records[seq:]])
        assert judged(export.path, log) == ("invalid", seq), changed


def test_a_changed_record_of_a_selection_is_named(log, out):
    export = Unpacked(log.export(out, [2, 7, 16], ONE_RUN))
    export.records[1]["event_type"] = "custom.other"
    assert judged(export.save(), log) == ("invalid", 7)


@pytest.mark.parametrize(
    ("edit", "seq"),
    [
        (lambda records: records[10:], 1),
        (lambda records: records[:4] + records[5:], 5),
        (lambda records: records[:18], 19),
        (lambda records: [], 1),
        (lambda records: [*records[:4], records[5], records[4], *records[6:]], 5),
        (lambda records: records[:5] + records[4:], 6),
        (lambda records: records + records[-1:], 21),
    ],
    ids=["head", "middle", "tail", "all", "swapped", "repeated", "appended"],
)
def test_removing_or_moving_records_is_found(log, out, edit, seq):
    export = Unpacked(log.export(out))
    assert judged(export.save(edit(export.records)), log) == ("invalid", seq)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"amount":2,', b'"amount":9,"amount":2,'),
        (b'"amount":2,', b'"amount":2.0,'),
        (b'"amount":2,', b'"amount": 2,'),
    ],
)
def test_another_spelling_of_a_record_is_refused(log, out, old, new):
    export = Unpacked(log.export(out))
    export.events.write_bytes(export.events.read_bytes().replace(old, new))
    assert judged(export.path, log) == ("invalid", 3)


@pytest.mark.parametrize("seqs", [range(11, 21), range(1, 19), [*range(1, 5), *range(6, 21)], []])
def test_even_the_key_holder_cannot_pass_off_a_part_as_the_whole(log, out, seqs):
    assert judged(log.export(out, seqs), log)[0] == "invalid"


def test_losing_or_changing_any_file_is_found(log, out):
    log.remove(2, 2, "erased")
    folder = Unpacked(log.export(out, earlier_size=3)).path
    for file in [path for path in folder.rglob("*") if path.is_file()]:
        content = file.read_bytes()
        file.write_bytes(content + b" ")
        assert judged(folder, log)[0] == "invalid", file
        file.unlink()
        assert judged(folder, log)[0] == "invalid", file
        file.write_bytes(content)
    assert judged(folder, log)[0] == "valid"


def test_missing_payloads_are_counted_by_reason(log, out):
    log.remove(1, 4, "expired")
    log.remove(9, 10, "erased")
    contents = verify_export(
        log.export(out, range(3, 16), ExportSelection(from_seq=3, to_seq=15), withhold={12}), []
    ).contents
    assert (contents.expired, contents.erased, contents.withheld) == (2, 2, 1)
    manifest = Unpacked(out).manifest
    assert manifest["omitted"]["erased"] == {"count": 2, "ranges": [[9, 10]]}
    assert manifest["protected"] == [
        {"policy": "default-v1", "key_version": 1, "count": 13, "fields": ["payload.note"]}
    ]


def test_a_payload_that_vanished_from_the_log_is_not_explained_away(log, out):
    log.remove(7, 7)
    assert judged(log.export(out), log) == ("invalid", 7)


def test_a_blanked_payload_marked_erased_fails_without_a_record_of_that_erasure(log, out):
    log.remove(2, 2, "erased")
    export = Unpacked(log.export(out))
    for part in ("salt", "payload", "extensions"):
        del export.records[6][part]
    export.manifest["omitted"]["erased"] = {"count": 2, "ranges": [[2, 2], [7, 7]]}
    assert judged(export.sign(log.signer), log) == ("invalid", 7)


def test_an_erasure_record_from_another_history_explains_nothing(log, out):
    fork = copy.copy(log)
    fork.records, fork.tree = copy.deepcopy((log.records, log.tree))
    fork.remove(7, 7, "erased")
    export = Unpacked(fork.export(out, range(1, 21), ExportSelection(to_seq=20)))
    (export.path / "checkpoint").write_text(str(log.checkpoint()))
    (export.path / "proofs/after.json").write_text(json.dumps({"hashes": []}))
    assert "redactions.jsonl" in verify_export(export.sign(log.signer), [log.key]).message


def test_an_export_signed_by_another_key_is_unanchored_and_not_called_tampered(log, out):
    SampleLog(20).export(out)
    pinned, unpinned = verify_export(out, [log.key]), verify_export(out)
    assert (pinned.verdict, pinned.code) == ("unanchored", "unknown_key")
    assert (unpinned.verdict, unpinned.code) == ("unanchored", "no_key")


def test_an_old_key_vouches_for_its_successors_and_never_the_reverse(log, out, tmp_path):
    first, before = log.key, log.export(tmp_path / "before.zip")
    log.rotate()
    log.rotate()
    assert verify_export(log.export(out), [first]).verdict == "valid"
    assert verify_export(before, [log.key]).code == "unknown_key"


def test_a_forger_cannot_borrow_the_real_handovers(log, out):
    first = log.key
    log.rotate()
    forged = SampleLog(20)
    forged.handovers = log.handovers
    assert verify_export(forged.export(out), [first]).verdict == "invalid"


@pytest.mark.parametrize("size", [0, 1, 5, 8])
def test_a_grown_log_extends_a_kept_checkpoint(out, size):
    log = SampleLog(size)
    kept = log.checkpoint()
    log.grow(12)
    assert judged(log.export(out), log, earlier=kept)[0] == "valid"
    assert judged(log.export(out, [11], ONE_RUN, earlier_size=size), log, earlier=kept)[0] == "valid"


def test_an_export_that_cannot_speak_of_a_kept_checkpoint_says_so(out):
    log = SampleLog(5)
    kept = log.checkpoint()
    log.grow(12)
    assert verify_export(log.export(out, [11], ONE_RUN), [log.key], earlier=kept).code == "no_consistency_proof"


def test_a_shortened_log_diverges_and_both_sizes_are_named(out):
    log = SampleLog(3)
    log.export(out)
    log.grow(2)
    report = verify_export(out, [log.key], earlier=log.checkpoint())
    assert (report.verdict, report.message) == (
        "diverged",
        "The log has 3 records, and had 5 at the earlier checkpoint.",
    )


def test_a_rewritten_log_diverges_although_the_real_key_signed_it(log, out):
    rewritten = SampleLog(25, log.signer)
    assert judged(rewritten.export(out), log)[0] == "valid"
    assert judged(out, log, earlier=log.checkpoint())[0] == "diverged"
    assert judged(rewritten.export(out, [23], ONE_RUN, earlier_size=20), log, earlier=log.checkpoint())[0] == "diverged"


def test_the_command_has_a_status_for_each_verdict(log, out, tmp_path):
    log.export(out)
    (key_file := tmp_path / "key").write_text(f"\ufeff{log.key}\r\n")
    valid = run_cli("verify", out, "--key", key_file)
    assert (valid.code, "Completeness is proven" in valid.out) == (0, True)
    assert run_cli("verify", out).code == 3
    assert run_cli("verify", out, "--key", str(log.key)[:-1]).code == 2

    log.grow(1)
    (kept := tmp_path / "kept").write_text(str(log.checkpoint()).strip())
    diverged = run_cli("verify", out, "--key", log.key, "--after-checkpoint", kept, "--json")
    assert (diverged.code, diverged.json["verdict"]) == (1, "diverged")
    kept.write_text(str(log.checkpoint()).replace("\n21\n", "\n22\n"))
    assert "checkpoint was changed" in run_cli("verify", out, "--after-checkpoint", kept).err

    export = Unpacked(out)
    export.records[3]["payload"]["amount"] = 1000
    invalid = run_cli("verify", export.save(), "--key", log.key)
    assert (invalid.code, invalid.out.startswith("Invalid. Record 4 was changed")) == (1, True)
