"""Access tokens by the OAuth 2.0 client credentials grant (RFC 6749, section 4.4).

- A token is kept in memory only, and is replaced shortly before it expires, or when the endpoint rejects it.
- The token endpoint is called like any other: through the guard and the proxy, following no redirect.
- A backlog never floods it. Requests share one call, and a refusal stands for a few seconds.
"""

import asyncio
import math
from base64 import b64encode
from typing import Annotated
from urllib.parse import quote_plus, urlencode

import msgspec
from msgspec import Meta, Struct

from factbus.access.addresses import parse_url
from factbus.clock import Clock
from factbus.features.webhooks.api import SubscriptionOptions
from factbus.features.webhooks.options import EndpointCredentials
from factbus.features.webhooks.refusals import refusal_excerpt
from factbus.features.webhooks.retry import RETRY_AFTER_CEILING_SECONDS, AttemptOutcome
from factbus.features.webhooks.sender import ConnectionPool, WebhookDialler

RENEW_EARLY_SECONDS = 60
BETWEEN_CALLS_SECONDS = 5
UNSTATED_LIFETIME_SECONDS = 300


class TokenRefusedError(Exception):
    """Its text is fit to be stored."""


class _TokenResponse(Struct):
    access_token: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]  # it goes into a header
    expires_in: float | None = None


class AccessTokens:
    def __init__(
        self, dialler: WebhookDialler, options: SubscriptionOptions, credentials: EndpointCredentials, clock: Clock
    ) -> None:
        client_id, secret = options.oauth_client_id or "", credentials.auth_value or ""
        login = b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        form = {"grant_type": "client_credentials"} | ({"scope": options.oauth_scope} if options.oauth_scope else {})
        self._headers = ["Content-Type: application/x-www-form-urlencoded"]
        if options.oauth_client_auth == "basic":
            self._headers.append(f"Authorization: Basic {login}")
        else:
            form |= {"client_id": client_id, "client_secret": secret}
        target = parse_url(credentials.oauth_token_url or "")
        self._form = urlencode(form).encode()
        self._secrets = secret, login, target.path.partition("?")[2]
        self._pool = ConnectionPool(dialler, target)
        self._timeout_seconds = options.timeout_seconds
        self._clock = clock
        self._lock = asyncio.Lock()
        self._token = self._refusal = ""
        self._called_at = self._stands_until = -math.inf

    async def get(self, *, rejected: str | None = None) -> str:
        """A token, or `TokenRefusedError`. One that is `rejected` is returned again only if it is brand new."""
        async with self._lock:
            now = self._clock.monotonic()
            is_revoked = rejected == self._token and now >= self._called_at + BETWEEN_CALLS_SECONDS
            if is_revoked or now >= self._stands_until:
                outcome = await self._pool.post(self._form, self._headers, self._timeout_seconds)
                self._token, self._refusal, seconds = self._read(outcome)
                self._called_at = self._clock.monotonic()
                self._stands_until = self._called_at + seconds
            if self._refusal:
                raise TokenRefusedError(self._refusal)
            return self._token

    def _read(self, outcome: AttemptOutcome) -> tuple[str, str, float]:
        """The token or else the refusal, and for how many seconds it stands."""
        if outcome.delivered:
            try:
                granted = msgspec.json.decode(outcome.body, type=_TokenResponse, strict=False)
            except ValueError:  # never quoted, because it may hold a token
                return "", "The token endpoint's answer is not JSON with an access_token.", BETWEEN_CALLS_SECONDS
            lifetime = granted.expires_in or UNSTATED_LIFETIME_SECONDS
            return granted.access_token, "", max(lifetime - RENEW_EARLY_SECONDS, lifetime / 2)
        if outcome.http_status:
            said = refusal_excerpt(outcome.body, b"", self._secrets)
            refusal = f"The token endpoint answered {outcome.http_status}" + (f": {said}" if said else ".")
        else:
            refusal = f"The token endpoint was not reached. {outcome.reason}"
        return "", refusal, min(max(outcome.retry_after_seconds, BETWEEN_CALLS_SECONDS), RETRY_AFTER_CEILING_SECONDS)
