"""A subscription's endpoint: records go in, and one signed request goes out."""

import time
from base64 import b64encode
from collections.abc import Awaitable, Sequence
from hashlib import sha256

from factbus.access.addresses import parse_url
from factbus.events.record import Record
from factbus.events.signatures import WebhookSigner
from factbus.features.webhooks.api import SubscriptionOptions
from factbus.features.webhooks.formats import format_named
from factbus.features.webhooks.retry import AttemptOutcome
from factbus.features.webhooks.sender import ConnectionPool, WebhookDialler
from factbus.features.webhooks.subscription_store import StoredSubscription


class WebhookEndpoint:
    def __init__(self, dialler: WebhookDialler, subscription: StoredSubscription, *, public_url: str) -> None:
        options, credentials = subscription.options, subscription.credentials
        self._options = options
        self._pool = ConnectionPool(dialler, parse_url(credentials.endpoint))
        self._signer = WebhookSigner(credentials.secret)
        self._format = format = format_named(options.format, public_url=public_url)
        self._headers = [f"Content-Type: {format.batch_content_type if options.batch_size else format.content_type}"]
        if credentials.auth_value:
            self._headers.append(_authorization(options, credentials.auth_value))

    def send(self, records: Sequence[Record], delivery_ids: Sequence[str]) -> Awaitable[AttemptOutcome]:
        """Without `batch_size` there is exactly one record."""
        if self._options.batch_size:
            body = self._format.join([self._format.write(record) for record in records])
            message_id = "batch_" + sha256(" ".join(delivery_ids).encode()).hexdigest()[:32]
            headers = [*self._headers, f"X-Olivares-Delivery: {message_id}"]
        else:
            [record] = records
            body, message_id = self._format.write(record), record.header.event_id
            headers = [
                *self._headers,
                f"X-Olivares-Event: {message_id}",
                f"X-Olivares-Event-Type: {record.header.event_type}",
                f"X-Olivares-Delivery: {delivery_ids[0]}",
            ]
        # The wall clock rather than ours, because the receiver compares it with its own.
        headers += map(": ".join, self._signer.headers(body, message_id, int(time.time())).items())
        return self._pool.post(body, headers, self._options.timeout_seconds)


def _authorization(options: SubscriptionOptions, value: str) -> str:
    if options.auth_type == "header":
        return f"{options.auth_header_name}: {value}"
    if options.auth_type == "basic":
        return f"Authorization: Basic {b64encode(value.encode()).decode()}"
    scheme = "Splunk " if options.format == "splunk_hec" else "Bearer "
    return f"Authorization: {scheme}{value.removeprefix(scheme)}"
