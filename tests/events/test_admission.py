"""What is taken, how it is spelled once taken, and what the sender is told otherwise."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import rfc8785
from msgspec.structs import replace

from factbus.errors import FactbusError, ForbiddenError, InvalidError, TooLargeError
from factbus.events.admission import admit, admit_event, built_in
from factbus.events.event import Event, decode_event, envelope, event_of
from factbus.events.payloads import AdminRecorded, CostSample, ToolCompleted
from factbus.events.protection import token_for
from factbus.events.record import NO_PREVIOUS_HASH, Actor, Context, seal
from factbus.events.sender import Sender
from factbus.events.submission import UnsupportedVersionError
from factbus.ids import new_id

NOW = datetime(2026, 9, 1, tzinfo=UTC)
AT = "2026-06-11T12:00:00Z"
KEY = "sk-ant-api03-" + "Zq7" * 14
PRODUCER = Sender(tenant="tenant_acme", token_id="t1", may_administer=False, key=b"k" * 32, now=NOW)
ADMIN = replace(PRODUCER, may_administer=True)


def cost(**fields):
    usage = {"InputTokens": 10, "OutputTokens": 2, "CostMicroUSD": 60}
    return {
        "Type": "cost.sampled",
        "Payload": {"ProviderRef": "p", "ModelRef": "m", **usage, "OccurredAt": AT} | fields,
    }


def edge(**fields):
    ends = {"OriginKind": "agent", "OriginRef": "a", "ResourceKind": "file", "ResourceRef": "/etc/hosts"}
    how = {"Mode": "read", "Source": "otel", "Confidence": "attributed", "ObservedAt": AT}
    return {"Type": "edge.observed", "Payload": ends | how | fields}


def work(**fields):
    ids = dict.fromkeys(("result_id", "workspace_id", "work_item_id"), new_id())
    fact = {"command": "item.create", "result_kind": "item", "status": "draft", "owner_epoch": 1, "event_seq": 1}
    return {"ID": "w1", "Time": AT, "Type": "work.item.created", "Payload": ids | fact | fields}


def evidence(**fields):
    payload = {"tool": {"name": "erp.pay"}, "operation_id": "op1"} | fields
    return {"schema_version": "1.0.0", "event_type": "tool.completed", "event_time": AT, "payload": payload}


def take(event, sender=PRODUCER):
    return admit(json.dumps(event).encode(), sender)


def refusal(event, sender=PRODUCER):
    with pytest.raises(FactbusError) as caught:
        take(event, sender)
    return caught.value


def sealed(draft):
    return seal(draft, tenant="tenant_acme", seq=7, previous_hash=NO_PREVIOUS_HASH, salt=bytes(16), now=NOW)


def nested(depth):
    return {"x": nested(depth - 1)} if depth else 1


def test_source_and_time_have_defaults():
    draft = take(cost())
    assert (draft.source.service, draft.time.isoformat()) == ("api", "2026-06-11T12:00:00+00:00")
    assert take({"Type": "guardrail.observed", "Payload": {"Surface": "input", "Text": "hi"}}).time == NOW


def test_an_event_with_a_time_gets_the_same_id_again_and_one_without_does_not():
    assert take(cost()).id == take(cost(), replace(PRODUCER, now=NOW + timedelta(days=1))).id
    assert take(cost()).id != take(cost(OutputTokens=3)).id
    timeless = {"Type": "guardrail.observed", "Payload": {"Surface": "input", "Text": "hi"}}
    assert take(timeless).id != take(timeless).id


def test_other_spellings_are_the_same_submission():
    payload = {"observed_at": "2026-06-11T14:00:00+02:00", "mode": "READ_WRITE", "tool_ref": None, "SOURCE": "Pg-Audit"}
    payload |= {"originKind": "Agent", "origin_ref": "a", "resourcekind": "file", "ResourceRef": "/etc/hosts"}
    loose = {"payload": payload | {"confidence": "attributed"}, "type": "edge.observed", "tenant": "tenant_acme"}
    assert take(loose) == take(edge(Mode="readwrite", Source="pg_audit"))


def test_the_fingerprint_is_keyed_and_tells_apart_what_defaults_and_masking_would_merge():
    fingerprints = [
        take(cost()).fingerprint,
        take(cost(), replace(PRODUCER, key=b"x" * 32)).fingerprint,
        take(cost() | {"Source": "api"}).fingerprint,
        take(cost() | {"Time": AT}).fingerprint,
        take(cost(SessionRef=KEY)).fingerprint,
        take(cost(SessionRef=KEY + "x")).fingerprint,
    ]
    assert len(set(fingerprints)) == len(fingerprints)


def test_the_recipes_for_stored_fingerprints_ids_and_tokens_have_not_changed():
    long = take(evidence() | {"actor": {"type": "human", "id": "ana"}, "sequence": 1, "note": 1})
    assert (take(cost()).id, long.fingerprint.hex(), long.context.actor.id) == (
        "019eb68d-b200-7648-a2d1-bfa1529ad7d5",
        "86a38b160d0f59a7a97a0b3d9d28123d",
        "tok_49b644693f4a44b121fdba167ace4e03",
    )


@pytest.mark.parametrize(
    ("event", "field", "said"),
    [
        (cost(InputToken=1), "Payload.InputToken", "Did you mean InputTokens?"),
        (cost(InputTokens="10"), "Payload.InputTokens", "whole number"),
        (cost(InputTokens=True), "Payload.InputTokens", "whole number"),
        (cost(InputTokens=None), "Payload.InputTokens", "missing"),
        (cost(input_tokens=11), "Payload.InputTokens", "twice"),
        (cost(InputTokens=2**53 + 1), "Payload.InputTokens", "2^53"),
        (cost(OccurredAt="2026-06-11T12:00:00"), "Payload.OccurredAt", "no time zone"),
        (cost(OccurredAt="0001-01-01T00:00:00+02:00"), "Payload.OccurredAt", "RFC 3339"),
        (cost(OccurredAt="0001-01-01T00:00:00Z"), "Payload.OccurredAt", "1970"),
        (cost(Labels={"team": 7}), "Payload.Labels.team", "string"),
        (cost(ModelRef="\ud83d"), "Payload.ModelRef", "surrogate"),
        (cost(ModelRef="\ude00\ud83d"), "Payload.ModelRef", "surrogate"),
        (cost(Labels={"\ud83d": "x"}), "Payload.Labels.\\ud83d", "surrogate"),
        (edge(Mode="wrote"), "Payload.Mode", "Did you mean write?"),
        (cost() | {"Type": "cost.sample"}, "Type", "Did you mean cost.sampled?"),
        (cost() | {"Type": "custom.invoice"}, "Type", "factbus schemas add"),
        (cost() | {"Sorce": "x"}, "Sorce", "Did you mean Source?"),
        (cost() | {"Source": "a\r\nb"}, "Source", "control characters"),
        (cost() | {"Time": "2026-06-11T12:00:00"}, "Time", "no time zone"),
        (cost() | {"ID": KEY}, "ID", "credential"),
        *[(cost() | {"ID": bad}, "ID", "visible ASCII") for bad in ("a b", "a\n", "é", "x" * 201)],
        (evidence(score=float("nan")), "payload.score", "number"),
        (evidence(score=1e16), "payload.score", "2^53"),
        (evidence(x=nested(32)), "payload" + ".x" * 32, "32 deep"),
        (evidence(attempt=0), "payload.attempt", "at least 1"),
        (evidence(input_digest="pay Ana 40"), "payload.input_digest", "does not match"),
        (evidence() | {"schema_version": "latest"}, "schema_version", "1.0.0"),
        (evidence() | {"actor": {"type": "human"}}, "actor.id", "missing"),
        (evidence() | {"execution_id": "a\0b"}, "execution_id", "control characters"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field_and_the_cure(event, field, said):
    error = refusal(event)
    assert (isinstance(error, InvalidError), error.field) == (True, field)
    assert said in str(error)


@pytest.mark.parametrize("item", [b"{", b"7", b'{"a":"\xff"}', b"[" * 50_000, b'{"a":%b}' % (b"9" * 5000)], ids=len)
def test_what_is_no_event_at_all_is_refused(item):
    with pytest.raises(InvalidError):
        admit(item, PRODUCER)


@pytest.mark.parametrize(
    ("event", "field"),
    [
        (cost(), "InputTokens"),
        (cost(), "Type"),
        (cost(SessionRef='""'), "InputTokens"),
        (cost(Labels={"team": "a"}), "team"),
        (evidence(), "name"),
    ],
)
def test_a_key_that_is_given_twice_is_refused(event, field):
    first = '"cost.sampled"' if field == "Type" else "1" if field == "InputTokens" else '"b"'
    text = json.dumps(event).replace(f'"{field}":', f'"{field}": {first}, "{field}":').replace('\\"', "\\u0022")
    with pytest.raises(InvalidError, match="twice") as caught:
        admit(text.encode(), PRODUCER)
    assert caught.value.field == field


def test_an_id_can_ask_to_be_stored_as_a_keyed_hash():
    event = cost() | {"ID": "factbus.keyed:ana@x.test"}
    assert take(event).id == take(event).id != take(event, replace(PRODUCER, key=b"x" * 32)).id
    assert "ana" not in take(event).id


def test_a_refusal_never_repeats_a_secret():
    for event in (cost(**{KEY: 1}), edge(Mode=KEY), cost() | {"Type": KEY}, cost() | {"Tenant": KEY}):
        assert "Zq7" not in json.dumps(refusal(event).describe())


def test_limits_are_exact():
    room = 64 * 1024 - len(take(cost(Actor="")).payload)
    assert len(take(cost(Actor="x" * room)).payload) == 64 * 1024
    assert isinstance(refusal(cost(Actor="x" * (room + 1))), TooLargeError)
    assert take(evidence(x=nested(31), most=2**53 - 1))


@pytest.mark.parametrize(
    "event",
    [
        edge(Source="policy"),
        edge(Source="POLICY"),
        cost(Reverses="e1"),
        cost(CostMicroUSD=-1),
        cost(InputTokens=-1),
        work(),
    ],
)
def test_what_grants_or_undoes_needs_an_admin(event):
    assert isinstance(refusal(event), ForbiddenError)
    assert take(event, ADMIN).type == event["Type"]


@pytest.mark.parametrize(
    "change",
    [{"Type": "approval.resolved"}, {"Type": "ledger.redacted"}, {"Source": "FactBus.work"}, {"Tenant": "other"}],
)
def test_not_even_an_admin_may_pose_as_the_server_or_another_tenant(change):
    error = refusal(cost() | change, ADMIN)
    assert (isinstance(error, ForbiddenError), error.field) == (True, *change)


def test_a_work_event_needs_its_own_id_and_time_and_keeps_added_fields():
    assert [refusal(work() | {name: None}, ADMIN).field for name in ("ID", "Time")] == ["ID", "Time"]
    assert json.loads(take(work(added=[1, None]), ADMIN).payload)["added"] == [1, None]


def test_a_type_with_two_payloads_is_held_to_the_nearer_one():
    ids = dict.fromkeys(("work_item_id", "message_id", "delivery_id"), new_id())
    task = {"schema_version": 1, "command": "workflow.message.work-task", "message_kind": "request", **ids}
    task |= {"state": "published", "version": 2, "event_seq": 3, "plan_hash": "a" * 64}
    event = work() | {"Type": "work.message.available", "Payload": task}
    assert json.loads(take(event, ADMIN).payload) == task
    assert refusal(event | {"Payload": task | {"event_seq": 0}}, ADMIN).field == "Payload.event_seq"


def test_secrets_are_masked_in_every_part_and_the_record_says_where():
    event = evidence(args=[f"--key {KEY}"], db_password="hunter2", seen={KEY: 1, KEY + "x": 2, "ana@x.test": KEY})
    record = sealed(take(event | {"source": {"service": KEY}, "execution_id": KEY, "trace": KEY}))
    assert not [leak for leak in (b"Zq7", b"hunter2") if leak in record.line()]
    assert len(json.loads(record.payload)["seen"]) == 3
    assert record.header.redaction.fields == (
        "execution_id",
        "extensions.trace",
        "payload.args[]",
        "payload.db_password",
        "payload.seen.*",
        "source.service",
    )


def test_observed_text_is_masked_and_then_cut():
    draft = take({"Type": "guardrail.observed", "Payload": {"Surface": "output", "Text": f"{KEY} " * 1000}})
    text = json.loads(draft.payload)["Text"]
    assert ("Zq7" in text, len(text), draft.redaction.fields) == (False, 8192, ("payload.Text",))


def test_the_published_example_is_taken_as_it_stands_and_its_claims_stay_claims(shared):
    text = next((shared / "spec").glob("002_*")).read_text()
    example = json.loads(text[text.index("{") : text.rindex("}") + 1])
    record = json.loads(sealed(take(example)).line())
    claims = {name: example.pop(name) for name in ("sequence", "observed_at", "integrity")}
    assert datetime.fromisoformat(record["event_time"]) == datetime.fromisoformat(example.pop("event_time"))
    assert {name: record[name] for name in example} == example
    assert (record["producer"], record["sequence"]) == (claims, 7)


def test_unknown_envelope_fields_are_kept_where_they_can_be_erased():
    actor = {"type": "ai_agent", "id": "a", "owner": "Ana"}
    record = sealed(take(evidence() | {"schema_version": "1.3.0", "actor": actor, "trace": {"id": 1}}))
    assert json.loads(record.extensions) == {"actor": {"owner": "Ana"}, "trace": {"id": 1}}
    assert b"Ana" not in record.header_bytes


@pytest.mark.parametrize("change", [{"schema_version": "2.0.0", "event_type": 7}, {"payload_version": "2"}])
def test_a_later_major_version_is_unsupported_rather_than_wrong(change):
    assert isinstance(refusal(evidence() | change), UnsupportedVersionError)


@pytest.mark.parametrize("kind", ["human", "user", "support_agent_human", "employee"])
def test_a_person_is_tokenised_in_the_header(kind):
    record = sealed(take(evidence() | {"actor": {"type": kind, "id": "ana@x.test", "credential_id": "sso:ana"}}))
    assert record.header.actor.id == token_for("ana@x.test", PRODUCER.key)
    assert b"ana" not in record.header_bytes.replace(b"canonical", b"")
    assert (record.header.redaction.policy, record.header.redaction.key_version) == ("default-v1", 1)


def test_awkward_numbers_keys_and_text_are_sealed_as_another_implementation_would_write_them():
    event = evidence(n=[0.87654321, 1.0, -0.0, 1e-6], keys={"\uff21": 1, "\U00010000": "\0\u2028"})
    line = sealed(take(event | {"event_time": "2026-06-11T12:00:00.123456789Z", "region": "é\u2028"})).line()
    assert line == rfc8785.dumps(json.loads(line))


def test_a_typed_event_is_the_same_submission_as_its_json_and_is_checked_as_well():
    sample = decode_event(json.dumps(cost())).payload
    assert isinstance(sample, CostSample)
    assert admit_event(Event.of(sample), PRODUCER) == take(cost())
    for wrong in ({"occurred_at": NOW.replace(tzinfo=None)}, {"input_tokens": "7"}, {"model_ref": "\ud83d"}):
        with pytest.raises(InvalidError):
            admit_event(Event.of(replace(sample, **wrong)), PRODUCER)


def test_a_built_in_event_with_an_id_is_the_same_submission_later():
    change = AdminRecorded(action="token.created", subject_kind="token", subject_id="t2", details={"name": KEY})
    ana = Context(actor=Actor(type="human", id="ana"))
    first, second = (
        built_in("admin.recorded", change, source="factbus.access", now=now, id="e1", context=ana, key=PRODUCER.key)
        for now in (NOW, NOW + timedelta(hours=1))
    )
    assert first.fingerprint == second.fingerprint
    assert first.redaction.fields == ("actor.id", "payload.details.name")


def test_a_webhook_body_holds_the_sealed_bytes_and_context_only_for_our_own_types():
    context = {"Context": {"execution_id": "run-1"}}
    observation = sealed(take(cost() | context))
    assert list(json.loads(envelope(observation))) == ["ID", "Type", "Tenant", "Source", "Time", "Seq", "Payload"]
    assert observation.payload in envelope(observation)
    step = sealed(take(evidence(added=1) | {"execution_id": "run-1"}))
    event = decode_event(envelope(step))
    assert (type(event.payload), event.context.execution_id, event.seq) == (ToolCompleted, "run-1", 7)
    assert event == event_of(step)


def test_a_consumer_survives_types_and_fields_from_a_later_version():
    assert decode_event(json.dumps(cost(Added=1) | {"Added": 2})).payload.input_tokens == 10
    assert decode_event(b'{"Type":"later.type","Payload":{"a":1}}').payload == {"a": 1}
    with pytest.raises(InvalidError):
        decode_event(b"[]")
