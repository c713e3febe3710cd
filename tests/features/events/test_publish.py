import gzip
import json
from hashlib import sha256

import pytest

from tests.support.facts import PAYLOADS, an_event

pytestmark = pytest.mark.one_database

TIMELESS = {"Type": "guardrail.observed", "Payload": PAYLOADS["guardrail.observed"]}
TIMED = {"Type": "cost.sampled", "Payload": PAYLOADS["cost.sampled"]}


def lines(*events):
    return "".join((event if isinstance(event, str) else json.dumps(event)) + "\n" for event in events)


async def test_publishing_again_adds_nothing_even_after_a_line_is_mended_or_the_file_is_saved_anew(cli, tmp_path):
    file = tmp_path / "day.jsonl"
    file.write_text(lines(TIMELESS, "{oops", TIMELESS, TIMED, an_event(id="own")))
    first = await cli("publish", file)
    assert (first.code, first.out) == (1, "4 events accepted, 1 refused.\n")

    mended = [TIMELESS, an_event(), TIMELESS, TIMED, an_event(id="own")]
    packed = tmp_path / "day.json.gz"
    packed.write_bytes(gzip.compress(json.dumps(mended, indent=2, sort_keys=True).encode("utf-8-sig")))
    second = await cli("publish", packed)
    assert (second.code, second.out) == (0, "1 event accepted, 4 already there.\n")
    assert (await cli("publish", "-", "--json", stdin=lines(*mended))).json["duplicates"] == 5


async def test_the_id_given_to_a_timeless_event_cannot_be_worked_out_from_its_content(cli, owner):
    twice = json.dumps(TIMELESS).replace('"Text":', '"Text": "", "Text":')
    assert "line 2: Text is given twice" in (await cli("publish", "-", stdin=lines(TIMELESS, twice))).err
    [event] = await owner.events("guardrail.observed")
    assert sha256(json.dumps(TIMELESS, sort_keys=True).encode()).hexdigest()[:32] not in event["ID"]


async def test_each_refusal_names_its_line_and_field(cli, tmp_path):
    file = tmp_path / "day.jsonl"
    typo, latin = an_event(InputTokns=1), json.dumps(an_event(ModelRef="é"), ensure_ascii=False)
    file.write_bytes(lines(an_event(), "", typo, "7", latin, an_event(ModelRef="\ud800"), an_event()).encode("latin-1"))
    ran = await cli("publish", file, "--json")
    assert (ran.code, ran.json["accepted"]) == (1, 2)
    assert [error["line"] for error in ran.json["errors"]] == [3, 4, 5, 6]
    assert ran.json["errors"][0]["field"] == "Payload.InputTokns"
    assert f"{file}, line 3: " in (await cli("publish", file)).err


async def test_in_an_array_on_one_line_the_event_is_counted_out(cli):
    ran = await cli("publish", "-", stdin=json.dumps([an_event(), an_event(), an_event(InputTokens="x")]))
    assert "stdin, line 1, event 3: " in ran.err


async def test_an_array_past_the_servers_limit_on_a_request_goes_in_pieces(cli):
    ran = await cli("publish", "-", stdin=json.dumps([an_event() for _ in range(10_001)]))
    assert ran.out == "10,001 events accepted.\n"


async def test_a_missing_file_is_noticed_before_anything_is_sent(cli, owner, tmp_path):
    (tmp_path / "good.json").write_text(lines(an_event()))
    ran = await cli("publish", tmp_path / "good.json", tmp_path / "absent.json")
    assert (ran.code, "absent.json: No such file" in ran.err, await owner.events("cost.sampled")) == (1, True, [])

    (tmp_path / "cut.gz").write_bytes(gzip.compress(lines(an_event()).encode())[:-9])
    assert "not a whole gzip file" in (await cli("publish", tmp_path / "cut.gz")).err
    assert [(await cli("publish", *wrong)).code for wrong in ([], ["--jsno"])] == [2, 2]
