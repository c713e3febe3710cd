"""Each format, read by someone else's code where there is any, and the signed feed for a SIEM."""

import json
from base64 import b64decode
from functools import cache
from hashlib import sha256

import jsonschema
import pytest
import rfc8785
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from factbus.events.signatures import verify_signature
from tests.support.facts import PAYLOADS, TIME, an_event, eventually

pytestmark = pytest.mark.one_database

TOOL_FAILED = {
    "Type": "tool.failed",
    "Context": {"actor": {"type": "ai_agent", "id": "agent:reviewer"}, "execution_id": "run-1"},
    "Payload": {"tool": {"name": "erp.post"}, "operation_id": "op-1", "attempt": 1},
}


@cache
def ocsf_validator(version, class_uid):
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=version))
    return jsonschema.Draft202012Validator(schemas.get_class_schema(schemas.lookup_class_name_from_uid(class_uid)))


async def test_the_cloudevents_sdk_reads_single_events_and_batches(owner, subscribe, receiver):
    hook = await subscribe(format="cloudevents", event_types=["cost.sampled", "tool.failed"], ordered=True)
    results = await owner.publish(an_event(source="my app"), TOOL_FAILED)
    cost, tool = [from_http_event(HTTPMessage(dict(sent.headers), sent.body)) for sent in await receiver.received(2)]
    assert (cost.get_id(), cost.get_source()) == (results[0]["id"], "/factbus/default/my%20app")
    assert (cost.get_data(), int(cost.get_extension("sequence"))) == (PAYLOADS["cost.sampled"], results[0]["seq"])
    assert tool.get_extension("executionid") == "run-1"

    await hook.change(batch_size=10)
    await hook.do("replay", from_seq=1)
    *singles, batch = await receiver.received(3)
    assert batch.headers["content-type"].startswith("application/cloudevents-batch+json")
    assert batch.json() == [single.json() for single in singles]
    verify_signature(batch.body, batch.headers, hook.secret)


async def test_every_kind_of_event_is_valid_ocsf(owner, subscribe, receiver):
    hook = await subscribe(format="ocsf", event_types=["*"], role="auditor", ordered=True)
    grant = an_event("edge.observed", Source="policy")
    await owner.publish(*map(an_event, PAYLOADS), grant, TOOL_FAILED, an_event("finding.reported", ATLAS=["AML.T0051"]))
    await hook.change(event_types=["audit.recorded"])
    await owner.publish(an_event())
    await receiver.received(10)
    await hook.do("test")

    for event in receiver.events:
        ocsf_validator(event["metadata"]["version"], event["class_uid"]).validate(event)
        assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]
    assert [event["class_uid"] for event in receiver.events] == [6003, 6003, 2004, 0, 0, 0, 6003, 2004, 6003, 0, 0]
    edge, finding = receiver.events[1:3]
    assert (edge["activity_id"], edge["resources"][0]["uid"]) == (2, "billing.invoices")
    assert (finding["severity_id"], finding["unmapped"]["Payload"]) == (2, PAYLOADS["finding.reported"])


async def test_splunk_gets_its_header_its_metadata_and_objects_end_to_end(owner, subscribe, receiver):
    await subscribe(format="splunk_hec", auth_value="hec-token", batch_size=10)
    await owner.publish(an_event(), an_event())
    [request] = await receiver.received(1)
    first, second = map(json.loads, request.body.splitlines())
    assert request.headers["authorization"] == "Splunk hec-token"
    assert (first["time"], first["sourcetype"], first["source"]) == (1787481751, "factbus:cost.sampled", "api")
    assert (first["event"]["Time"], second["event"]["Seq"]) == (TIME, first["event"]["Seq"] + 1)


@pytest.mark.settings(public_url="https://facts.test/")
async def test_a_slack_message_is_escaped_within_its_limits_and_links_to_the_console(owner, subscribe, receiver):
    await subscribe(format="slack", event_types=["finding.reported"])
    title = "<!channel> <https://other.test|click> *now* " + "&" * 5000
    [result] = await owner.publish(an_event("finding.reported", Title=title, OWASPLLM=["LLM01"]))
    message = (await receiver.received(1))[0].json()
    headline, details, context = message["blocks"]
    *texts, link = [headline["text"], *details["fields"], *context["elements"]]

    assert message["text"].startswith("finding.reported: &lt;!channel&gt;")
    assert all(text["type"] == "plain_text" and "<" not in text["text"] and len(text["text"]) <= 2000 for text in texts)
    assert "Severity: low" in [text["text"] for text in texts]
    assert link["text"] == f"<https://facts.test/console/events/{result['seq']}|Open in the console>"


async def test_a_receiver_with_only_the_public_key_checks_every_record_and_the_chain(owner, subscribe, receiver, clock):
    hook = await subscribe(event_types=["audit.recorded", "cost.sampled", "ledger.checkpointed"], ordered=True)
    await owner.publish(an_event(), an_event("edge.observed"))
    await hook.reaches(delivered=3)
    await hook.do("replay", from_seq=1)

    def checkpointed():
        clock.advance(minutes=1)
        return [event for event in receiver.events if event["Type"] == "ledger.checkpointed"]

    [checkpoint] = await eventually(checkpointed)
    await hook.reaches(lag=0)
    _, key_id, key = (await owner.ok("GET", "/v1/ledger/key"))["verifier_key"].split("+", 2)
    public_key = Ed25519PublicKey.from_public_bytes(b64decode(key)[1:])

    audits = {event["ID"]: event for event in receiver.events if event["Type"] == "audit.recorded"}
    previous = "sha256:" + "0" * 64
    for seq, audit in enumerate(sorted(audits.values(), key=lambda event: event["Seq"]), start=1):
        encoded = b64decode(audit["Payload"]["Payload"])
        signed = json.loads(encoded)
        digest = sha256(b"\x00" + rfc8785.dumps(signed["record"])).digest()
        public_key.verify(b64decode(signed["signature"]), b"factbus.record.v1\n" + digest)
        assert (encoded, signed["key_id"]) == (rfc8785.dumps(signed), key_id)
        assert (signed["record"]["sequence"], signed["record"]["integrity"]["previous_event_hash"]) == (seq, previous)
        assert audit["Payload"]["EventID"] == signed["record"]["event_id"] != audit["ID"]
        previous = "sha256:" + digest.hex()
    assert len(audits) == checkpoint["Seq"]
    assert checkpoint["Payload"]["note"].startswith("factbus/")
