"""Secrets, people and content stay out of the fields that may not hold them, and masked ids stay distinct."""

import json
from hashlib import sha256

import pytest
from msgspec.structs import replace

from factbus.events.admission import admit_json, built_in
from factbus.events.event import decode_payload
from factbus.events.fast_path import admit_plain
from factbus.events.masking import scrub_id
from factbus.events.payloads import ApprovalRecorded, FindingReport, ToolCompleted
from factbus.events.protection import token_for
from factbus.events.record import Actor, Context
from tests.events.test_admission import ADMIN, AT, KEY, NOW, PRODUCER, cost, edge, evidence, refusal, take

CARD = "4111 1111 " + "1111 1111"


def finding(**fields):
    about = {"Kind": "dlp", "Severity": "high", "SubjectKind": "agent", "SubjectRef": "a", "Title": "t"}
    return {"Type": "finding.reported", "Payload": about | {"OccurredAt": AT} | fields}


def metric(**fields):
    about = {"Name": "lines", "Value": 1, "SubjectKind": "team", "SubjectRef": "a", "OccurredAt": AT}
    return {"Type": "metric.sampled", "Payload": about | fields}


def payload(event, sender=PRODUCER):
    return json.loads(take(event, sender).payload)


PEOPLE_STAY_OUT = [
    lambda who: finding(Title=f"Sent to {who}"),
    lambda who: finding(SubjectKind="session", SubjectRef=who),
    lambda who: metric(Dimensions={"user": who}),
    lambda who: metric(Dimensions={who: "1"}),
    lambda who: metric(SubjectKind="Session", SubjectRef=who),
    lambda who: cost(SessionRef=f"chat:{who}"),
    lambda who: edge(OriginKind="session", OriginRef=who),
    lambda who: evidence() | {"execution_id": who},
    lambda who: evidence(error_type=f"No mailbox {who}") | {"event_type": "tool.failed"},
]


@pytest.mark.parametrize("event", PEOPLE_STAY_OUT)
def test_an_address_is_masked_and_two_addresses_stay_two(event):
    ana, again, ben = (take(event(who)) for who in ("ana@example.com", "Ana@Example.com", "ben@example.com"))
    assert "example.com" not in repr((ana.payload, ana.context, ana.redaction))
    assert (ana.payload, ana.context) == (again.payload, again.context) != (ben.payload, ben.context)
    elsewhere = take(event("ana@example.com"), replace(PRODUCER, key=b"o" * 32))
    assert (ana.payload, ana.context) != (elsewhere.payload, elsewhere.context)
    sent = event("ana@example.com")
    assert admit_plain(json.dumps(sent).encode(), PRODUCER) in (None, admit_json(sent, PRODUCER))


def test_a_field_that_is_there_to_name_a_person_keeps_their_address():
    who = "ana@example.com"
    for event in (cost(Actor=who), metric(SubjectKind="developer", SubjectRef=who), edge(OriginRef=who)):
        assert payload(event) == event["Payload"]


def test_a_title_and_a_dimension_hold_no_card_number():
    assert payload(finding(Title=f"Card {CARD} seen"))["Title"].startswith("Card [redacted:card]")
    assert payload(metric(Dimensions={"card": CARD}))["Dimensions"]["card"].startswith("[redacted:card]")


@pytest.mark.parametrize("key", [KEY, "9f3a" * 8, "Zq7vK-2xW_p9Rt4m-Lc8Hn_3bYd5G"])
def test_a_whole_key_is_no_reference_to_it_and_two_keys_stay_two(key):
    first, second = (payload(cost(APIKeyRef=each))["APIKeyRef"] for each in (key, key + "a"))
    assert first.startswith("[redacted:")
    assert first != second
    assert payload(cost(APIKeyRef=first))["APIKeyRef"] == first


@pytest.mark.parametrize(
    "name",
    ["search-team-production-2026", "SearchTeamProductionKey2", "sk-...a1B2", "apikey_01" + "Rj2N8" * 4, "ci"],
)
def test_a_name_for_a_key_stays(name):
    assert payload(cost(APIKeyRef=name))["APIKeyRef"] == name


def test_an_importer_masks_a_key_in_an_id_as_the_server_does():
    assert payload(edge(ResourceRef=f"/{KEY}"))["ResourceRef"] == scrub_id(f"/{KEY}") != scrub_id(f"/{KEY}a")


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "Refund Ana"},
        {"Messages": [{"role": "user", "content": "Refund Ana"}]},
        {"request": {"system_prompt": "Refund Ana"}},
        {"history": [{"role": "user", "content": "Refund Ana"}]},
        {"gen_ai.prompt.0.content": "Please refund Ana"},
        {"tool": {"name": "erp.pay", "arguments": {"to": "Ana"}}},
        {"output": "I have refunded Ana"},
    ],
)
def test_evidence_holds_no_content(fields):
    for draft in (take(evidence(**fields)), take(evidence() | {"extra": fields})):
        assert b"Ana" not in draft.payload + (draft.extensions or b"")
        assert draft.redaction.fields


def test_evidence_keeps_what_only_describes_content():
    event = evidence(prompt_id="p7", prompt_tokens=12, messages=3, output="json", ticket={"queue": "refunds"})
    assert payload(event) == event["payload"]


def test_a_password_in_a_list_of_arguments_is_masked():
    argv = ["sshpass", "-p", "hunter22", "ssh", "-p", "2222", "build1"]
    assert payload(evidence(argv=argv))["argv"] == [*argv[:2], "[redacted:password]", *argv[3:]]


def test_masking_that_lengthens_a_field_or_a_payload_loses_nothing():
    ids = [f"{'x' * 490} password=hunter{n}" for n in (1, 2)]
    first, second = (decode_payload("tool.completed", take(evidence(operation_id=id)).payload) for id in ids)
    assert isinstance(first, ToolCompleted)
    assert first.operation_id != second.operation_id
    assert len(take(evidence(note="password=hunter2 " * 3800)).payload) > 64 * 1024


def test_what_is_masked_makes_no_difference_to_the_fingerprint():
    """These were sealed in the clear, with these fingerprints, by release 1."""
    sent = [finding(Title="Sent to ana@example.com"), evidence(prompt="Refund Ana"), cost(APIKeyRef="9f3a" * 8)]
    assert [take(event).fingerprint.hex() for event in sent] == [
        "ee544e804726f895648cde713aecd465",
        "38b40e8fc4ab49311d4ce3fa4282ce17",
        "76dfd4848007cd183af6ee576279600e",
    ]


def test_an_empty_id_is_assigned_by_the_server():
    assert take(cost() | {"ID": ""}) == take(cost())
    assert take(evidence() | {"event_id": ""}) == take(evidence())


def test_cache_tokens_are_a_part_of_the_input():
    assert take(cost(CacheReadTokens=6, CacheCreation5mTokens=4))
    assert refusal(cost(CacheReadTokens=6, CacheCreation1hTokens=5)).field == "Payload.InputTokens"
    assert admit_json(cost(InputTokens=-10, CacheReadTokens=-4), ADMIN)


def test_our_own_findings_carry_a_detail_hash():
    report = FindingReport(kind="k", severity="low", subject_kind="s", subject_ref="r", title="Late", occurred_at=NOW)
    draft = built_in("finding.reported", report, source="factbus.test", now=NOW)
    assert json.loads(draft.payload)["DetailHash"] == sha256(b"Late").hexdigest()


def test_a_decider_has_another_pseudonym_in_each_approval():
    context = Context(actor=Actor(type="human", id="dana"))
    votes = [ApprovalRecorded(decision="approve", approval_id=id) for id in ("a1", "a2")]
    drafts = [
        built_in("approval.recorded", v, source="factbus.x", now=NOW, context=context, key=PRODUCER.key) for v in votes
    ]
    assert len({token_for("dana", PRODUCER.key), *(draft.context.actor.id for draft in drafts)}) == 3
    assert [draft.identities[draft.context.actor.id] for draft in drafts] == ["dana", "dana"]
