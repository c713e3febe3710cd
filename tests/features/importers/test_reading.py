"""Files as they are found: wrapped, compressed, damaged, still being written, and rotated."""

import gzip
import json
import tracemalloc

import pytest

from factbus.connectors.importers import JsonObjects, follow
from factbus.connectors.importers.follow import Follower
from factbus.errors import InvalidError
from tests.support.importing import audit_line

RECORDS = [{"id": n, "list": [{"id": "é]}"}, True, None, -1.5e3]} for n in range(3)]
LAYOUTS = {
    "lines": "".join(json.dumps(record) + "\r\n" for record in RECORDS),
    "indented": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "array": json.dumps(RECORDS, indent=2),
    "cloudtrail": json.dumps({"Records": RECORDS}),
    "lookup-events": json.dumps({"Events": RECORDS, "NextToken": "abc"}, indent=4),
    "server-sent": "".join(f": ping\nevent: message\ndata: {json.dumps(record)}\n\n" for record in RECORDS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_json_records_are_found_in_any_layout_a_character_at_a_time(layout):
    framer = JsonObjects()
    frames = [frame for character in LAYOUTS[layout] for frame in framer.feed(character, last=False)]
    frames += framer.feed("", last=True)
    assert [frame.record for frame in frames] == RECORDS
    assert frames == list(JsonObjects().feed(LAYOUTS[layout], last=True))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "damage", ['"id": oops', '"id": "open', '"id": ' + "[" * 100_000, '"id": ' + "9" * 5000], ids=len
)
def test_reading_goes_on_after_a_bad_json_record(layout, damage):
    sound = list(JsonObjects().feed(LAYOUTS[layout], last=True))
    first, bad, last = JsonObjects().feed(LAYOUTS[layout].replace('"id": 1', damage), last=True)
    assert (first, bad.line, last) == (sound[0], sound[1].line, sound[2])
    assert isinstance(bad.record, InvalidError)


def test_a_file_that_is_one_huge_line_is_not_held_in_memory(destination, tmp_path):
    record = json.dumps({"digestEndTime": "x" * 2000})
    (tmp_path / "huge.json.gz").write_bytes(gzip.compress(f'{{"Records":[{",".join([record] * 10_000)}]}}'.encode(), 1))
    destination.run("cloudtrail")
    tracemalloc.start()
    tally = destination.take("cloudtrail", tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (tally.records, peak < 4_000_000) == (10_000, True)


def test_a_broken_file_is_named_and_the_others_are_imported(destination, tmp_path):
    whole = gzip.compress("".join(audit_line(n) for n in range(2000)).encode())
    (tmp_path / "cut.log.gz").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "sound.log").write_text("\ufeff" + audit_line(table="kept").rstrip())
    tally = destination.take("pgaudit", tmp_path / "missing.log", tmp_path)

    missing, cut = tally.problems
    assert "No such file" in missing.message
    assert ("cut short" in cut.message, cut.line) == (True, destination.edges["clerk", "public.orders", "read"])
    assert destination.edges["clerk", "kept", "read"] == 1


class TestFollowing:
    @pytest.fixture(autouse=True)
    def _start(self, destination, tmp_path):
        self.log = tmp_path / "postgresql.log"
        self.run = destination.run("pgaudit")
        self.destination = destination
        self.follower = Follower(self.run, [self.log])
        yield
        self.follower.stop()
        assert self.run.tally.problems == []

    def tables(self):
        self.follower.poll()
        return [edge["ResourceRef"] for edge in self.destination.payloads("edge.observed")]

    def test_half_a_line_waits_for_the_rest_even_inside_a_character(self):
        assert self.tables() == []
        start, end = audit_line(table="café").encode().split(b"\xa9")
        with self.log.open("wb", buffering=0) as writer:
            writer.write(start)
            assert self.tables() == []
            writer.write(b"\xa9" + end)
            assert self.tables() == ["café"]

    def test_what_is_written_to_the_old_file_after_a_rotation_is_not_lost(self):
        with self.log.open("w", buffering=1) as old:
            old.write(audit_line(1, table="a"))
            assert self.tables() == ["a"]
            self.log.rename(self.log.with_suffix(".1"))
            assert self.tables() == ["a"]
            old.write(audit_line(2, table="b"))
        self.log.write_text(audit_line(3, table="c"))
        assert self.tables() == ["a", "b", "c"]

    def test_a_file_emptied_in_place_is_read_from_its_start_though_it_is_longer_now(self):
        self.log.write_text(audit_line(1, table="a"))
        self.tables()
        self.log.write_text(audit_line(2, table="b") + audit_line(3, table="c"))
        assert self.tables() == ["a", "b", "c"]

    def test_a_folder_yields_new_files_even_half_written_gzip_and_more_than_stay_open(self, monkeypatch):
        monkeypatch.setattr(follow, "MAX_OPEN_FILES", 1)
        self.follower = Follower(self.run, [self.log.parent])
        compressed = gzip.compress(audit_line(table="z").encode())
        self.log.with_name("z.log.gz").write_bytes(compressed[:20])
        self.log.write_text(audit_line(table="a"))
        assert self.tables() == ["a"]
        self.log.with_name("z.log.gz").write_bytes(compressed)
        assert self.tables() == ["a", "z"]
        with self.log.open("a") as writer:
            writer.write(audit_line(table="b"))
        assert self.tables() == ["a", "z", "b"]
        assert self.run.tally.duplicates == 0
