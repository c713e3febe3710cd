"""A tenant's own types through their versions, and the quarantine for versions yet to come."""

import json
import zipfile

import pytest

from factbus.intake import quarantine
from tests.support.facts import TIME

TYPE = "custom.invoice.sent"
KEY = "sk-ant-api03-" + "Zq7" * 14
V1 = {"type": "object", "properties": {"number": {"type": "string"}}, "required": ["number"]}
V2 = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}


def with_fields(schema, **fields):
    return schema | {"properties": schema["properties"] | fields}


def invoice(version=None, id=None, **payload):
    envelope = {"schema_version": "1.0.0", "event_id": id, "event_type": TYPE, "event_time": TIME}
    return envelope | {"payload_version": version, "payload": {"number": "A-1"} | payload}


async def register(caller, version, schema):
    return await caller.post("/v1/schemas", json={"type": TYPE, "version": version, "schema": schema})


async def test_every_version_keeps_its_validator_and_a_breaking_change_needs_a_new_major(server):
    owner = server.owner
    assert (await owner.post("/v1/events", json=invoice())).json()["error"]["code"] == "unknown_type"
    steps = [
        ("1", V1),
        ("1.0.0", V1),
        ("1.0.0", V2),
        ("1.1.0", V2),
        ("1.2.0", with_fields(V1, note={})),
        ("1.1.0", V1),
        ("2.0.0", V2),
    ]
    answers = [(await register(owner, *step)).json().get("error", {}).get("code") for step in steps]
    assert answers == [None, None, "version_exists", "incompatible_schema", None, "version_too_low", None]

    await server.restart()
    await server.owner.publish(invoice("1.0.0"), invoice(), invoice("2.0.0", number=2))
    assert [event["PayloadVersion"] for event in await server.owner.events(TYPE)] == ["1.0.0", "1.2.0", "2.0.0"]
    assert (await server.owner.post("/v1/events", json=invoice("2.0.0"))).json()["error"]["field"] == "payload.number"
    registered = [
        e for e in await server.owner.events("admin.recorded") if e["Payload"]["action"] == "schema.registered"
    ]
    assert len(registered) == 3


@pytest.mark.one_database
async def test_schemas_belong_to_one_tenant_and_need_an_editor(server):
    other, viewer = await server.tenant("other"), await server.caller("viewer")
    assert (await register(viewer, "1.0.0", V1)).status_code == 403
    await register(server.owner, "1.0.0", V1)
    assert (await viewer.ok("GET", f"/v1/schemas/{TYPE}"))["schema"] == V1
    assert (await other.get(f"/v1/schemas/{TYPE}")).status_code == 404
    assert (await other.post("/v1/events", json=invoice())).status_code == 400
    assert (await other.post("/v1/schemas", json={"type": "cost.sampled", "schema": V1})).status_code == 400


@pytest.mark.one_database("postgres")
async def test_a_schema_registered_on_one_server_holds_at_once_on_another(server, start_server):
    second = await start_server()
    assert (await second.owner.post("/v1/events", json=invoice())).status_code == 400
    await register(server.owner, "1.0.0", V1)
    assert await second.owner.publish(invoice())


async def test_each_privacy_class_is_applied_before_sealing(server):
    classes = {"notes": "sensitive", "iban": "hashed", "pdf": "external"}
    fields = {name: {"type": "string", "x-privacy": privacy} for name, privacy in classes.items()}
    people = {"type": "array", "items": {"type": "string", "format": "email", "x-privacy": "tokenised"}}
    await register(server.owner, "1.0.0", with_fields(V1, to=people, **fields))
    sent = {"notes": "hard to reach", "iban": "ES9121000418", "pdf": "s3://invoices/1", "to": ["ana@x.test"]}
    await server.owner.publish(invoice(**sent), invoice(**sent, number="A-2"))

    first, second = (event["Payload"] for event in await server.owner.events(TYPE))
    assert (first["notes"], first["pdf"], first["iban"]) == ("[redacted:sensitive]", sent["pdf"], second["iban"])
    assert (await server.owner.ok("GET", f"/v1/privacy/pseudonyms/{first['to'][0]}"))["identity"] == "ana@x.test"
    records = (await server.owner.get("/v1/ledger/records")).text
    assert not [value for value in ("hard to reach", "ES9121000418", "ana@x.test") if value in records]
    assert next(r for r in map(json.loads, records.splitlines()) if r["event_type"] == TYPE)["redaction"] == {
        "policy": f"{TYPE}@1.0.0",
        "key_version": 1,
        "fields": ["payload.iban", "payload.notes", "payload.to[]"],
    }


async def test_an_event_of_a_coming_version_waits_unread_until_it_is_released(server, cli):
    producer = await server.caller("producer")
    await register(server.owner, "1.0.0", with_fields(V1, to={"x-privacy": "sensitive"}))
    early, wrong = invoice("2.0.0", number=2, to="ana@x.test", note=KEY), invoice("2.0.0", id="a/b?")
    held, again, _ = await producer.publish(early, early, wrong)
    assert held == again == {"status": "quarantined", "id": held["id"]}
    assert (await producer.post("/v1/events", json=invoice("2.0.0", id="a/b?", number=3))).status_code == 409
    assert await server.owner.events(TYPE) == []
    assert [item["id"] for item in (await cli("schemas", "quarantine", "--json")).json] == [held["id"], "a/b?"]
    shown = (await cli("schemas", "quarantine", held["id"])).json["payload"]
    assert shown == {"number": 2, "to": "[redacted:sensitive]", "note": "[redacted:anthropic_key]"}

    too_soon = await cli("schemas", "release")
    assert (too_soon.code, "Register that version" in too_soon.err) == (1, True)
    await register(server.owner, "2.0.0", V2)
    assert (await producer.post("/v1/quarantine/release", json={})).status_code == 403
    released = await cli("schemas", "release")
    assert (released.out, "a/b? stays: payload.number" in released.err) == ("Released 1 event.\n", True)

    lines = (await server.owner.get("/v1/ledger/records")).text.splitlines()
    [record] = [record for record in map(json.loads, lines) if record["event_type"] == TYPE]
    assert (record["submitted_by"], record["redaction"]["fields"]) == (producer.token_id, ["payload.note"])
    assert await producer.publish(early) == [{"status": "duplicate", "id": held["id"], "seq": record["sequence"]}]
    assert (await cli("schemas", "discard", "a/b?")).out == "Discarded 1 event.\n"
    assert (await cli("schemas", "quarantine", "--json")).json == []


@pytest.mark.one_database
async def test_an_envelope_can_be_released_as_an_older_version_but_only_with_its_senders_rights(server):
    producer = await server.caller("producer")
    later = {"schema_version": "9.0.0", "event_type": "request.accepted", "payload": {}}
    await producer.publish(
        later | {"event_id": "ok"}, later | {"event_id": "posing", "event_type": "work.item.created"}
    )
    assert (await producer.post("/v1/events", json=later | {"tenant_id": "other"})).status_code == 403
    answer = await server.owner.ok("POST", "/v1/quarantine/release", {"as_version": "1.0.0"})
    assert [result.get("error", {}).get("code") for result in answer["results"]] == [None, "forbidden"]
    assert [event["ID"] for event in await server.owner.events("request.accepted")] == ["ok"]


@pytest.mark.one_database
async def test_a_full_quarantine_refuses_more(owner):
    events = [{"schema_version": "2.0.0", "event_id": f"e{n}"} for n in range(quarantine.MAX_HELD + 1)]
    answer = await owner.ok("POST", "/v1/events", events)
    assert (answer["quarantined"], answer["results"][-1]["error"]["code"]) == (quarantine.MAX_HELD, "quarantine_full")


@pytest.mark.one_database
async def test_a_candidate_is_tried_against_an_export_that_keeps_unknown_fields(owner, cli, tmp_path):
    def saved(schema):
        (tmp_path / "schema.json").write_text(json.dumps(schema, indent=2), encoding="utf-8-sig", newline="\r\n")
        return tmp_path / "schema.json"

    first = with_fields(V1, cents={"type": "integer", "x-privacy": "hashed"})
    assert "payload.cents is hashed" in (await cli("schemas", "add", TYPE, saved(first))).out
    [_, long] = await owner.publish(invoice(cents=5, po={"n": None}) | {"trace": "t-1"}, invoice(number="A-10000"))
    export = tmp_path / "export.zip"
    assert (await cli("export", export)).code == 0
    with zipfile.ZipFile(export) as files:
        everything = b"".join(map(files.read, files.namelist()))
        assert [name for name in files.namelist() if TYPE in name]
    assert (b'"po":{"n":null}' in everything, b'"extensions":{"trace":"t-1"}' in everything) == (True, True)

    assert (await cli("schemas", "check", TYPE, saved(first), export)).out == f"Checked 2 events of {TYPE}: all fit.\n"
    stricter = await cli("schemas", "check", TYPE, saved(with_fields(first, number={"maxLength": 3})), export, "--json")
    assert (stricter.code, [failure["seq"] for failure in stricter.json["first_failures"]]) == (1, [long["seq"]])
    assert (await cli("schemas", "check", "custom.misspelt", saved(first), export)).code == 1
