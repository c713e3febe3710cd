"""A body is cut into events however it was written, and whatever is wrong inside one of them."""

import pytest

from factbus.errors import InvalidError, TooLargeError
from factbus.features.events.batches import split_body


def split(body, ndjson=False):
    items, single = split_body(body, ndjson=ndjson)
    return [bytes(item).strip() for item in items], single


def test_a_bare_event_is_single_and_an_array_of_one_is_not():
    assert split(b'\xef\xbb\xbf {"a":1}\r\n') == ([b'{"a":1}'], True)
    assert split(b'[{"a":1}]') == ([b'{"a":1}'], False)
    assert split(b"[ ]") == ([], False)


def test_json_lines_may_have_blank_lines_crlf_and_a_broken_line():
    assert split(b'{"a":1}\r\n\r\n{"b":\n{"c":"\xe2\x80\xa8"}', ndjson=True)[0] == [
        b'{"a":1}',
        b'{"b":',
        b'{"c":"\xe2\x80\xa8"}',
    ]


@pytest.mark.parametrize(
    "bad",
    [rb'{"a":"\ud83d"}', b'{"a":NaN}', b'{"a":"\xff"}', b"[" * 50_000 + b"]" * 50_000, b'{"a":tru,"b":"\\"],["}', b""],
    ids=["surrogate", "nan", "not-utf8", "deep", "misspelt", "nothing"],
)
def test_a_bad_element_leaves_its_neighbours_whole(bad):
    good = b'{"x":[1,{"y":"],\\\\"}]}'
    assert split(b"[%b, %b ,%b]" % (good, bad, good))[0] == [good, bad, good]


@pytest.mark.parametrize("body", [b"", b" \n", b'[{"a":1}', b'[{"a":"x}]', b'[{"a":1}] trailing'])
def test_a_body_whose_events_cannot_be_told_apart_is_refused_whole(body):
    with pytest.raises(InvalidError):
        split(body)


@pytest.mark.parametrize("count", [10_001, 5_000_000])
def test_more_than_ten_thousand_events_are_refused(count):
    assert len(split(b"[" + b"1," * 9_999 + b"1]")[0]) == 10_000
    with pytest.raises(TooLargeError):
        split(b"[" + b"1," * (count - 1) + b"1]")
    with pytest.raises(TooLargeError):
        split(b"1\n" * count, ndjson=True)
