"""Webhook signatures: making both kinds, and checking one as a receiver."""

import hmac
import re
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping

import msgspec

from factbus.errors import InvalidError, UnauthenticatedError
from factbus.events.event import Event, decode_event

TOLERANCE_SECONDS = 300

_STANDARD_SECRET = re.compile(r"whsec_((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)")
_TIMESTAMP = re.compile(r"[0-9]{1,12}")


class WebhookRejectedError(UnauthenticatedError):
    code = "webhook_rejected"


def new_secret() -> str:
    return "whsec_" + b64encode(secrets.token_bytes(32)).decode()


class WebhookSigner:
    """Signs with one secret. Only a secret of the form `whsec_` + base64 can make Standard Webhooks headers."""

    def __init__(self, secret: str) -> None:
        standard = _STANDARD_SECRET.fullmatch(secret)
        self._keyed = hmac.new(secret.encode(), digestmod="sha256")
        self._standard_keyed = standard and hmac.new(b64decode(standard[1]), digestmod="sha256")

    def signature(self, body: bytes, timestamp: int) -> str:
        mac = self._keyed.copy()
        mac.update(b"%d.%b" % (timestamp, body))
        return mac.hexdigest()

    def headers(self, body: bytes, message_id: str, timestamp: int) -> dict[str, str]:
        headers = {
            "X-Olivares-Timestamp": str(timestamp),
            "X-Olivares-Signature": f"t={timestamp},v1={self.signature(body, timestamp)}",
        }
        if self._standard_keyed:
            # Dots separate the signed parts, so one in the id would let a signature be read two ways.
            webhook_id = message_id.replace("%", "%25").replace(".", "%2E")
            mac = self._standard_keyed.copy()
            mac.update(b"%b.%d.%b" % (webhook_id.encode(), timestamp, body))
            headers["webhook-id"] = webhook_id
            headers["webhook-timestamp"] = str(timestamp)
            headers["webhook-signature"] = "v1," + b64encode(mac.digest()).decode()
        return headers


def verify_signature(
    body: bytes | str,
    headers: Mapping[str, str],
    secret: str,
    *,
    tolerance_seconds: float = TOLERANCE_SECONDS,
    now: float | None = None,
) -> None:
    """Raise `WebhookRejectedError` unless this body, in any format, was signed lately with this secret."""
    if not secret:  # an unset variable would otherwise accept whatever is signed with the empty key
        raise WebhookRejectedError("No secret was given.", hint="Pass the secret shown when the subscription was made.")
    header = next((value for name, value in headers.items() if name.lower() == "x-olivares-signature"), "")
    parts = [part.strip().partition("=") for part in header.split(",")]
    timestamp = next((value for name, _, value in parts if name == "t"), "")
    offered = [value for name, _, value in parts if name == "v1" and value.isascii()]
    if not offered or not _TIMESTAMP.fullmatch(timestamp):
        raise WebhookRejectedError("The X-Olivares-Signature header is missing or malformed.")
    expected = WebhookSigner(secret).signature(body.encode() if isinstance(body, str) else body, int(timestamp))
    if not any(hmac.compare_digest(expected, signature) for signature in offered):
        raise WebhookRejectedError(
            "The signature does not match.",
            hint="Pass the body exactly as it arrived, before any parsing, and the subscription's current secret.",
        )
    if abs((time.time() if now is None else now) - int(timestamp)) > tolerance_seconds:
        raise WebhookRejectedError(
            f"The signature's time is more than {tolerance_seconds:g} seconds from now.",
            hint="Check both clocks, or else this is an old request sent again.",
        )


def verify_webhook(
    body: bytes | str,
    headers: Mapping[str, str],
    secret: str,
    *,
    tolerance_seconds: float = TOLERANCE_SECONDS,
    now: float | None = None,
) -> Event:
    """The typed event in a webhook's body, once its signature has been checked. `now` is in Unix seconds."""
    verify_signature(body, headers, secret, tolerance_seconds=tolerance_seconds, now=now)
    if _is_batch(body):
        raise InvalidError("This webhook holds a batch of events.", hint="Read it with verify_webhook_batch.")
    return decode_event(body)


def verify_webhook_batch(
    body: bytes | str,
    headers: Mapping[str, str],
    secret: str,
    *,
    tolerance_seconds: float = TOLERANCE_SECONDS,
    now: float | None = None,
) -> list[Event]:
    """The same for a subscription with `batch_size`. A single event is taken as a batch of one."""
    verify_signature(body, headers, secret, tolerance_seconds=tolerance_seconds, now=now)
    if _is_batch(body):
        return [decode_event(item) for item in msgspec.json.decode(body, type=list[msgspec.Raw])]
    return [decode_event(body)]


def _is_batch(body: bytes | str) -> bool:
    return body.startswith("[") if isinstance(body, str) else body.startswith(b"[")
