"""Whatever the fast path takes, it takes exactly as the thorough one does."""

import json
import random

import msgspec
import pytest

from factbus.errors import FactbusError
from factbus.events.admission import admit_event, admit_json
from factbus.events.catalog import CATALOG, EVIDENCE_TYPES
from factbus.events.event import decode_event
from factbus.events.fast_path import admit_plain
from factbus.events.limits import read_json
from factbus.events.masking import scrub
from factbus.events.schemas import schema_of
from factbus.ids import new_id
from tests.events.test_admission import ADMIN, AT, KEY, PRODUCER, cost, edge, evidence

TYPES = [name for name, entry in CATALOG.items() if entry.transport == "typed" or name in EVIDENCE_TYPES]
DIGEST = "sha256:" + "ab" * 32
AWKWARD = [
    *(KEY, "password=hunter2x", "ana@example.com", "4111111111111111", "mysql -pSecret99", "password", "factbus.x"),
    *("Policy", "policy", "Direct", "session", "Succeeded", "ALLOW", "human", "robot", "tok_" + "0" * 32),
    *("", " ", "a\n", DIGEST + "\n", "\x7f", "é", "\U00010000", "\uff21", "\ud83d", '"', "\\", "x" * 201, "x" * 513),
    *("claude-code:tool:1", "factbus.keyed:1", "tenant_acme", "1", "1.0", "1.1.0", "2.0.0"),
    *("2026-06-11T12:00:00.1234567+00:00", "2026-06-11T14:00:00+02:00", "1960-01-01T00:00:00Z", AT[:-1]),
    *(None, True, 0, -1, 1.0, 0.5, 10**6, 2**53, [], {}, ["mysql", "-pSecret99"], {"password": "x"}, {"\uff21": "x"}),
]
UNKNOWN_FIELDS = ["prompt", "note", "sequence", "Seq", "event_type", "schema_version", "Name", "\U00010000"]


def valid(schema, pick):
    """A value that fits the schema, with some of its optional fields."""
    if "properties" in schema:
        wanted = [name for name in schema["properties"] if name in schema["required"] or pick.random() < 0.3]
        return {name: valid(schema["properties"][name], pick) for name in wanted}
    if choices := schema.get("enum") or schema.get("examples"):
        return pick.choice(choices)
    if "format" in schema or "pattern" in schema:
        return AT if "format" in schema else DIGEST
    plain = {"integer": 1, "boolean": True, "array": ["LLM01"], "object": {"team": "search"}}
    return plain.get(schema["type"], "billing")


def some_event(pick):
    type = pick.choice(TYPES)
    payload = valid(schema_of(CATALOG[type].payloads[0]), pick)
    actor = {"type": pick.choice(["ai_agent", "human"]), "id": "ana", "credential_id": "c1"}
    context = {"actor": actor, "execution_id": "r1", "parent_execution_id": "r0", "region": "eu", "environment": "prod"}

    def some_of(members):
        return {name: value for name, value in members.items() if pick.random() < 0.7}

    if pick.random() < 0.5:
        optional = {"Source": "app", "Time": AT, "Tenant": "tenant_acme", "PayloadVersion": "1.0.0"}
        return {"ID": "e1", "Type": type, "Payload": payload} | some_of(optional | {"Context": some_of(context)})
    optional = {"source": {"service": "app", "version": "2"}, "event_id": "e1", "payload_version": "1.0.0"}
    envelope = {"schema_version": "1.0.0", "event_type": type, "event_time": AT, "payload": payload}
    claims = {"sequence": 7, "observed_at": AT, "integrity": some_of({"payload_hash": DIGEST, "hash_algorithm": "x"})}
    return envelope | some_of(optional | context | pick.choice([{}, claims]))


def objects_in(value):
    return [value, *(inner for member in value.values() for inner in objects_in(member))] if type(value) is dict else []


def spoil(event, pick):
    """Change one member, at any depth."""
    members = pick.choice(objects_in(event))
    name = pick.choice([*members] if members and pick.random() < 0.9 else UNKNOWN_FIELDS)
    members[name] = json.loads(json.dumps(pick.choice(AWKWARD)))


def outcome(admit, *arguments):
    try:
        return admit(*arguments)
    except FactbusError as error:
        return error.describe()


def test_whatever_the_fast_path_takes_the_thorough_one_takes_alike(monkeypatch):
    monkeypatch.setattr("factbus.events.fingerprints.new_id", lambda: "minted")
    pick, taken = random.Random(1), 0
    for _ in range(8000):
        event, sender = some_event(pick), pick.choice([PRODUCER, ADMIN])
        for _ in range(pick.choice([0, 1, 1, 1, 1, 2])):
            spoil(event, pick)
        item = json.dumps(event).encode()
        if fast := outcome(admit_plain, item, sender):
            assert fast == outcome(admit_json, read_json(item), sender), event
            taken += 1
    assert 1500 < taken < 4000


@pytest.mark.parametrize("key", ["name", "operation_id", "id", "event_type", "service"])
def test_a_key_that_is_given_twice_is_refused_at_any_depth(key):
    event = evidence() | {"actor": {"type": "agent", "id": "a"}, "source": {"service": "app"}}
    item = json.dumps(event).replace(f'"{key}":', f'"{key}": "tool.completed", "{key}":').encode()
    assert "given twice" in outcome(admit_plain, item, PRODUCER)["message"]


def test_the_published_example_takes_the_fast_path(shared):
    text = next((shared / "spec").glob("002_*")).read_text()
    example = text[text.index("{") : text.rindex("}") + 1]
    assert admit_plain(example.encode(), PRODUCER) == admit_json(json.loads(example), PRODUCER)


def test_ordinary_events_take_the_fast_path_as_json_and_as_values():
    person = {"actor": {"type": "human", "id": "ana"}, "execution_id": "r1"}
    step = {"Type": "tool.completed", "Time": AT, "Payload": evidence()["payload"], "Context": person}
    costly = cost(Labels={"team": "búsqueda"}, SessionRef=None) | {"ID": new_id(), "Source": "gateway"}
    for event in (costly, edge(), step):
        assert admit_plain(json.dumps(event).encode(), PRODUCER) == admit_json(event, PRODUCER)
        assert admit_event(decode_event(msgspec.json.encode(event)), PRODUCER) == admit_json(event, PRODUCER)
    assert admit_plain(json.dumps(evidence() | person).encode(), PRODUCER)


def test_no_rule_finds_a_credential_in_a_hexadecimal_id():
    """Masking passes over these without trying the rules. A space at the end makes it try them."""
    pick = random.Random(1)
    for _ in range(2000):
        id = pick.choice(["", "sha256:"]) + "".join(pick.choices("0123456789abcdef--a", k=pick.randrange(80)))
        assert scrub(f"{id} ") == f"{id} "
