import json
import random

import pytest

from factbus.features.events.cli.json_files import LONGEST_VALUE, read_values

EVENTS = [{"n": n, "text": 'é ] } "{ \n \U0001f600', "list": [{"deep": [1.5, True, None]}]} for n in range(5)]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)


def read(content, size=1 << 16):
    data = content.encode() if isinstance(content, str) else content
    chunks = (data[at : at + size] for at in range(0, len(data), size))
    return [found for values in read_values(chunks) for found in values]


@pytest.mark.parametrize("size", [1, 7, 1 << 16])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.rstrip(),
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\r"),
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent=2),
        "\n".join(json.dumps(event, indent="\t") for event in EVENTS),
        "\ufeff" + json.dumps(EVENTS[:2]) + "\ufeff" + json.dumps(EVENTS[2:]),
    ],
    ids=["lines", "no-last-break", "windows", "cr", "array", "pretty-array", "pretty-objects", "files-joined"],
)
def test_however_a_file_was_saved_and_wherever_it_is_cut_the_same_events_come_out(content, size):
    assert [found.value for found in read(content, size)] == EVENTS


@pytest.mark.parametrize("size", [1, 1 << 16])
@pytest.mark.parametrize("broken", ['{"a": ', '{"a": "open', "hello", '{"a": NaN}', '{"a": 1,}', "{'a': 1}"])
def test_a_broken_line_is_named_and_costs_no_other(broken, size):
    first, second, *rest = read(f'{{"n": 0}}\n{broken}\n{LINES}', size)
    assert (first.value, second.line, bool(second.problem)) == ({"n": 0}, 2, True)
    assert [(found.line, found.value) for found in rest] == list(enumerate(EVENTS, 3))


def test_a_broken_item_of_a_pretty_array_costs_no_other():
    found = read(json.dumps(EVENTS, indent=2).replace('"n": 1,', '"n": one,'))
    assert [each.value for each in found] == [EVENTS[0], None, *EVENTS[2:]]
    assert f"on line {found[1].line + 1}. Reading went on at line {found[2].line}." in found[1].problem


def test_a_stray_line_at_either_end_costs_nothing_else():
    first, *middle, last = read(f"// exported today\n{json.dumps(EVENTS, indent=2)}\nDone.\n")
    assert [found.value for found in middle] == EVENTS
    assert first.problem == last.problem == "This is not JSON in UTF-8: expecting value."


def test_an_array_that_was_cut_short_says_so():
    assert "cut short" in read(json.dumps(EVENTS)[:-1])[-1].problem
    assert "Nothing after it" in read(json.dumps(EVENTS)[:-20])[-1].problem


def test_a_value_without_end_is_given_up_on():
    found = read('{"a": "' + "x" * 2 * LONGEST_VALUE + '"}\n{"n": 1}')
    assert [each.problem or each.value for each in found] == ["This value is longer than 1 MiB.", {"n": 1}]


def test_an_array_is_read_as_it_comes():
    def endless():
        yield b"["
        while True:
            yield b'{"n": 1},'

    batches = read_values(endless())
    assert [len(next(batches)) for _ in range(3)] == [0, 1, 1]


def test_damage_anywhere_never_crashes_the_reader_or_loses_a_distant_line():
    chance = random.Random(7)
    for _ in range(300):
        damaged = bytearray(LINES.encode())
        damaged[chance.randrange(60)] = chance.randrange(256)
        assert [found.value for found in read(bytes(damaged), 50) if found.value in EVENTS[2:]] == EVENTS[2:]
