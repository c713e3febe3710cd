"""Signatures, checked by our verifier and by two that we did not write."""

import time

import pytest
import standardwebhooks
import stripe

from factbus.errors import InvalidError
from factbus.events.payloads import FindingReport
from factbus.events.signatures import (
    WebhookRejectedError,
    WebhookSigner,
    new_secret,
    verify_webhook,
    verify_webhook_batch,
)

SECRET = new_secret()
BODY = (
    '{"ID":"a.b","Type":"finding.reported","Seq":7,"Payload":{"Kind":"guardrail","Severity":"low",'
    '"SubjectKind":"agent","SubjectRef":"a","Title":"Café","OccurredAt":"2026-06-11T12:00:00Z"}}'
).encode()


def signed(body=BODY, secret=SECRET, age=0):
    return WebhookSigner(secret).headers(body, "a.b", int(time.time()) - age)


def test_other_peoples_verifiers_accept_both_signatures():
    headers = signed()
    assert stripe.WebhookSignature.verify_header(BODY.decode(), headers["X-Olivares-Signature"], SECRET, 300)
    assert standardwebhooks.Webhook(SECRET).verify(BODY, headers)["Seq"] == 7
    assert headers["webhook-id"] == "a%2Eb"


def test_a_secret_of_another_form_gets_the_first_scheme_only():
    headers = signed(secret="correct horse battery")
    assert set(headers) == {"X-Olivares-Timestamp", "X-Olivares-Signature"}
    assert verify_webhook(BODY, headers, "correct horse battery").seq == 7


def test_a_good_webhook_gives_a_typed_event_whatever_the_case_of_its_headers():
    event = verify_webhook(BODY.decode(), {name.upper(): value for name, value in signed().items()}, SECRET)
    assert isinstance(event.payload, FindingReport)
    assert event.payload.title == "Café"


def test_a_batch_is_read_by_its_own_function():
    body = b"[%b,%b]" % (BODY, BODY)
    assert [event.seq for event in verify_webhook_batch(body, signed(body), SECRET)] == [7, 7]
    assert len(verify_webhook_batch(BODY, signed(), SECRET)) == 1
    with pytest.raises(InvalidError, match="verify_webhook_batch"):
        verify_webhook(body, signed(body), SECRET)


@pytest.mark.parametrize(
    ("body", "secret", "age"),
    [(BODY + b" ", SECRET, 0), (BODY, new_secret(), 0), (BODY, SECRET, 310), (BODY, SECRET, -310)],
    ids=["changed body", "other secret", "too old", "from the future"],
)
def test_anything_changed_or_stale_is_rejected(body, secret, age):
    with pytest.raises(WebhookRejectedError):
        verify_webhook(body, signed(age=age), secret)


def test_an_empty_secret_accepts_nothing():
    with pytest.raises(WebhookRejectedError):
        verify_webhook(BODY, signed(secret=""), "")


@pytest.mark.parametrize("header", ["", "t=1,v1=é", "t=abc,v1=00", "t=²,v1=00", "v1=00", ",,=", f"t={'9' * 5000},v1=0"])
def test_a_malformed_header_gets_the_normal_rejection(header):
    with pytest.raises(WebhookRejectedError):
        verify_webhook(BODY, {"X-Olivares-Signature": header}, SECRET)
