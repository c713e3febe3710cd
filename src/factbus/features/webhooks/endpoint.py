"""A subscription's endpoint: records go in, and one signed request goes out."""

import time
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from factbus.access.addresses import parse_url
from factbus.clock import Clock
from factbus.events.record import Record
from factbus.events.signatures import WebhookSigner
from factbus.features.webhooks.api import SubscriptionOptions
from factbus.features.webhooks.formats import format_named
from factbus.features.webhooks.oauth import AccessTokens, TokenRefusedError
from factbus.features.webhooks.refusals import refusal_excerpt
from factbus.features.webhooks.retry import AttemptOutcome
from factbus.features.webhooks.sender import ConnectionPool, WebhookDialler
from factbus.features.webhooks.subscription_store import StoredSubscription

MAX_BATCH_BYTES = 1_000_000  # under a limit of "1 MB", whichever megabyte is meant

_SPLUNK_CHANNEL = "X-Splunk-Request-Channel"


class WrittenEvent(NamedTuple):
    """An event in the subscription's format."""

    body: bytes
    id: str
    type: str
    delivery_id: str


class WebhookEndpoint:
    """`max_body_bytes` is the most that a batch should hold. A 413 lowers it to half of the batch that was refused."""

    def __init__(
        self, dialler: WebhookDialler, subscription: StoredSubscription, clock: Clock, *, public_url: str
    ) -> None:
        options, credentials = subscription.options, subscription.credentials
        target = parse_url(credentials.endpoint)
        self.max_body_bytes = MAX_BATCH_BYTES
        self._options = options
        self._pool = ConnectionPool(dialler, target)
        self._signer = WebhookSigner(credentials.secret)
        self._format = format = format_named(options.format, public_url=public_url)
        self._tokens = AccessTokens(dialler, options, credentials, clock) if options.auth_type == "oauth2" else None
        self._secrets = [target.path.lstrip("/"), credentials.secret]
        self._headers = [f"Content-Type: {format.batch_content_type if options.batch_limit else format.content_type}"]
        if credentials.auth_value and not self._tokens:
            self._headers.append(header := _authorization(options, credentials.auth_value))
            self._secrets += credentials.auth_value, header.rpartition(" ")[2]
        if options.format == "splunk_hec" and (options.auth_header_name or "").lower() != _SPLUNK_CHANNEL.lower():
            self._headers.append(f"{_SPLUNK_CHANNEL}: {subscription.id}")  # it must be a GUID, as our ids are

    def write(self, record: Record, delivery_id: str) -> WrittenEvent:
        return WrittenEvent(self._format.write(record), record.header.event_id, record.header.event_type, delivery_id)

    async def send(self, events: Sequence[WrittenEvent]) -> AttemptOutcome:
        """Unless the subscription has batches, there is exactly one event."""
        body, headers = self._request(events)
        if not self._tokens:
            outcome = await self._post(body, headers)
        else:
            try:
                outcome = await self._post_with_token(body, headers, self._tokens)
            except TokenRefusedError as error:
                outcome = AttemptOutcome("token_refused", reason=str(error))
        if outcome.http_status == 413 and len(events) > 1:
            self.max_body_bytes = min(self.max_body_bytes, len(body) // 2)
        return outcome

    def _request(self, events: Sequence[WrittenEvent]) -> tuple[bytes, list[str]]:
        if self._options.batch_limit:
            body = self._format.join([event.body for event in events])
            message_id = "batch_" + sha256(" ".join(event.delivery_id for event in events).encode()).hexdigest()[:32]
            headers = [*self._headers, f"X-Olivares-Delivery: {message_id}"]
        else:
            [(body, message_id, type, delivery_id)] = events
            headers = [
                *self._headers,
                f"X-Olivares-Event: {message_id}",
                f"X-Olivares-Event-Type: {type}",
                f"X-Olivares-Delivery: {delivery_id}",
            ]
        # The wall clock rather than ours, because the receiver compares it with its own.
        headers += map(": ".join, self._signer.headers(body, message_id, int(time.time())).items())
        return body, headers

    async def _post_with_token(self, body: bytes, headers: list[str], tokens: AccessTokens) -> AttemptOutcome:
        token = await tokens.get()
        outcome = await self._post(body, headers, token)
        if outcome.http_status == 401 and (newer := await tokens.get(rejected=token)) != token:
            return await self._post(body, headers, newer)
        return outcome

    async def _post(self, body: bytes, headers: list[str], token: str = "") -> AttemptOutcome:
        if token:
            headers = [*headers, f"Authorization: Bearer {token}"]
        outcome = await self._pool.post(body, headers, self._options.timeout_seconds)
        if not outcome.delivered and (said := refusal_excerpt(outcome.body, body, [*self._secrets, token])):
            outcome.reason = f"The endpoint said: {said}"
        return outcome


def _authorization(options: SubscriptionOptions, value: str) -> str:
    if options.auth_type == "header":
        return f"{options.auth_header_name}: {value}"
    if options.auth_type == "basic":
        return f"Authorization: Basic {b64encode(value.encode()).decode()}"
    scheme = "Splunk " if options.format == "splunk_hec" else "Bearer "
    return f"Authorization: {scheme}{value.removeprefix(scheme)}"
