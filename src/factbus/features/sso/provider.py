"""Talking to the OpenID Connect provider. Only a server with `--oidc-issuer` imports this, and so Authlib.

No error repeats a provider's own words beyond its error code, because they may quote the request and its secrets.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx2
import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import ClaimError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from factbus.access.addresses import parse_url
from factbus.access.egress import Egress
from factbus.access.group_roles import is_safe_provider_url
from factbus.clock import Clock
from factbus.features.sso.profiles import Claims, GrantRefusedError, Profile, ProviderError, error_code, read_profile
from factbus.server.settings import Settings

TIMEOUT_SECONDS = 10
METADATA_SECONDS = 300
CLOCK_SKEW_SECONDS = 120

_DISCOVERY = "/.well-known/openid-configuration"
_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]
_ABOUT_THE_GRANT = {"invalid_grant", "invalid_request", "interaction_required", "login_required", "consent_required"}


class _Metadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


@dataclass(frozen=True)
class ProviderTokens:
    access_token: str = field(repr=False)
    id_token: str | None = field(repr=False)
    refresh_token: str | None = field(repr=False)


class Provider:
    def __init__(self, settings: Settings, egress: Egress, clock: Clock) -> None:
        self.issuer = (settings.oidc_issuer or "").strip().removesuffix(_DISCOVERY).rstrip("/")
        self._client_id = (settings.oidc_client_id or "").strip()
        self._secret = (settings.oidc_client_secret or "").strip() or None
        self._groups_claim = settings.oidc_groups_claim
        self._egress = egress
        is_proxied = self.issuer.startswith("https:") and egress.is_proxied(parse_url(self.issuer))
        self._proxy = egress.proxy if is_proxied else None
        self._clock = clock
        self._known: tuple[float, _Metadata] | None = None

    async def authorization_url(self, callback: str, *, state: str, nonce: str, verifier: str) -> str:
        metadata = await self._metadata()
        # A provider may refuse a scope that it does not know, and each puts groups under another.
        optional = dict.fromkeys(["profile", "groups", self._groups_claim, "offline_access"])
        scope = " ".join(["openid", "email", *(name for name in optional if name in metadata.scopes_supported)])
        # The standard wants this for a refresh token. Microsoft Entra does not, and may then demand an admin's consent.
        asks_consent = "offline_access" in metadata.scopes_supported and "microsoftonline" not in self.issuer
        more: dict[str, Any] = {"prompt": "consent"} if asks_consent else {}
        async with self._client(metadata) as client:
            url, _ = client.create_authorization_url(
                metadata.authorization_endpoint,
                state=state,
                code_verifier=verifier,
                redirect_uri=callback,
                scope=scope,
                nonce=nonce,
                **more,
            )
        return url

    async def redeem(self, callback: str, *, code: str, verifier: str, issuer: str | None) -> ProviderTokens:
        """`issuer` is the callback's `iss` parameter, which some providers add."""
        metadata = await self._metadata()
        if issuer not in {None, metadata.issuer}:
            raise _unusable("The answer came from another issuer.")
        async with self._client(metadata) as client:
            grant: dict[str, Any] = {"code": code, "code_verifier": verifier, "redirect_uri": callback}
            answer = await client.fetch_token(metadata.token_endpoint, grant_type="authorization_code", **grant)
            return ProviderTokens(answer["access_token"], answer["id_token"] or "", answer.get("refresh_token"))

    async def refresh(self, refresh_token: str) -> ProviderTokens:
        metadata = await self._metadata()
        async with self._client(metadata) as client:
            answer = await client.refresh_token(metadata.token_endpoint, refresh_token=refresh_token)
            return ProviderTokens(answer["access_token"], answer.get("id_token"), answer.get("refresh_token"))

    async def profile(self, tokens: ProviderTokens, *, nonce: str | None = None, subject: str | None = None) -> Profile:
        """Check the ID token, and ask for the user's info. A sign-in gives its nonce, and a refresh its subject."""
        metadata = await self._metadata()
        async with self._client(metadata) as client:
            claims: Claims = {"sub": subject}
            if tokens.id_token is not None:
                # Fetched each time, so that a new key works at once and a withdrawn one stops.
                keys = KeySet.import_key_set(await _get_json(client, metadata.jwks_uri))
                claims = self._verified(tokens.id_token, tokens.access_token, keys, metadata.issuer, nonce)
            info = claims
            if metadata.userinfo_endpoint:
                info = await _get_json(client, metadata.userinfo_endpoint, tokens.access_token)
            if not claims["sub"] or not claims["sub"] == info["sub"] == (subject or claims["sub"]):
                raise _unusable("The provider's answers are about different people.")
            return read_profile(claims, info, self._groups_claim)

    def _verified(self, id_token: str, access_token: str, keys: KeySet, issuer: str, nonce: str | None) -> Claims:
        try:
            signed = jwt.decode(id_token, keys, registry=JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False))
            expected = {"client_id": self._client_id, "nonce": nonce, "access_token": access_token}
            claims = CodeIDToken(signed.claims, signed.header, {"iss": {"values": [issuer]}}, expected)
            claims.validate(leeway=CLOCK_SKEW_SECONDS)
        except ClaimError as error:
            raise _unusable(f"The ID token's `{error.claim}` claim is wrong or missing.") from None
        except JoseError as error:
            raise _unusable(f"The ID token is not valid under the provider's keys ({error.error}).") from None
        return claims

    async def _metadata(self) -> _Metadata:
        if self._known and self._clock.monotonic() < self._known[0]:
            return self._known[1]
        async with self._client(None) as client:
            metadata = msgspec.convert(await _get_json(client, self.issuer + _DISCOVERY), _Metadata)
        if metadata.issuer.rstrip("/") != self.issuer:
            raise _unusable(f"The provider calls itself {metadata.issuer[:200]}, and --oidc-issuer must say the same.")
        urls = metadata.authorization_endpoint, metadata.token_endpoint, metadata.jwks_uri, metadata.userinfo_endpoint
        if not all(map(is_safe_provider_url, filter(None, urls))):
            raise _unusable("One of the provider's endpoints is not an https:// address.")
        self._known = self._clock.monotonic() + METADATA_SECONDS, metadata
        return metadata

    @asynccontextmanager
    async def _client(self, metadata: _Metadata | None) -> AsyncIterator[AsyncOAuth2Client]:
        """One for each exchange, as a client remembers the last person's tokens."""
        takes_basic = not metadata or "client_secret_basic" in metadata.token_endpoint_auth_methods_supported
        method = "client_secret_basic" if takes_basic else "client_secret_post"
        client = AsyncOAuth2Client(
            self._client_id,
            self._secret,
            token_endpoint_auth_method=method if self._secret else "none",
            code_challenge_method="S256",
            verify=self._egress.tls,
            proxy=self._proxy,
            trust_env=False,
            timeout=TIMEOUT_SECONDS,
        )
        try:
            async with client:
                yield client
        except AuthlibBaseError as error:
            code = error_code(error.error)
            if code in _ABOUT_THE_GRANT:
                raise GrantRefusedError(f"The provider refused this sign-in ({code}).", code=code) from None
            hint = "Check --oidc-client-id and --oidc-client-secret." if "client" in code else None
            raise ProviderError(f"The provider refused this server's request ({code}).", hint=hint) from None
        except httpx2.HTTPStatusError as error:
            raise ProviderError(f"The provider answered HTTP {error.response.status_code}.") from None
        except httpx2.HTTPError as error:
            if "CERTIFICATE" in str(error):
                raise ProviderError("The provider's certificate is not trusted.", hint="See --ca-file.") from None
            raise ProviderError(f"The provider at {self.issuer} cannot be reached.") from None
        except (JoseError, ValueError, LookupError, TypeError, AttributeError):
            raise _unusable("The provider's answer is not one of OpenID Connect.") from None


async def _get_json(client: AsyncOAuth2Client, url: str, access_token: str | None = None) -> Any:
    headers = {"Authorization": f"Bearer {access_token}"} if access_token else {}
    return (await client.request("GET", url, headers=headers, withhold_token=True)).raise_for_status().json()


def _unusable(message: str) -> ProviderError:
    return ProviderError(message, code="provider_answer_invalid")
