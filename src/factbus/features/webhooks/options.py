"""Checking a subscription's options, and separating its credentials from them."""

import re

from msgspec import Struct
from msgspec.structs import asdict, replace

from factbus.access.addresses import parse_url
from factbus.errors import InvalidError
from factbus.events.signatures import new_secret
from factbus.features.webhooks.api import NewSubscription, SubscriptionOptions
from factbus.features.webhooks.filters import check_event_types

MIN_SECRET_LENGTH = 16

_HEADER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")
_OUR_HEADERS = re.compile(
    r"(?i)host|connection|expect|te|trailer|transfer-encoding|upgrade|(content|proxy|webhook|x-olivares)-.*"
)
_OAUTH_HINTS = {
    "oauth_token_url": "For Azure, it is https://login.microsoftonline.com/TENANT_ID/oauth2/v2.0/token.",
    "oauth_client_id": "Give the id of the application whose secret is auth_value.",
    "oauth_scope": "In Azure's public cloud, Sentinel needs https://monitor.azure.com/.default.",
}


class EndpointCredentials(Struct, frozen=True):
    """What is stored encrypted. An endpoint's URL is often a secret in itself."""

    endpoint: str
    secret: str
    auth_value: str | None = None
    oauth_token_url: str | None = None


def checked_parts(
    wanted: NewSubscription, before: EndpointCredentials | None = None
) -> tuple[SubscriptionOptions, EndpointCredentials]:
    """Check a subscription, and split it into what may be shown and what is stored encrypted."""
    check_event_types(wanted.event_types)
    if wanted.format == "slack" and wanted.batch_size:
        raise InvalidError("Slack takes one message at a time.", field="batch_size", hint="Leave batch_size out.")
    _ = wanted.ladder  # raises if a delay is not a duration
    endpoint = parse_url(wanted.endpoint).url
    token_url = wanted.oauth_token_url and parse_url(wanted.oauth_token_url, field="oauth_token_url").url
    if before and before.auth_value and not wanted.auth_value:
        # A stored credential goes only where it went before, or whoever may edit could have it sent to themselves.
        if endpoint != before.endpoint:
            wanted = replace(wanted, auth_type="none", auth_header_name=None)
        elif wanted.auth_type != "none":
            if (token_url if wanted.auth_type == "oauth2" else None) != before.oauth_token_url:
                raise InvalidError(
                    "The stored credential would go to another address.", field="auth_value", hint="Give it again."
                )
            wanted = replace(wanted, auth_value=before.auth_value)
    if before and before.oauth_token_url and wanted.auth_type != "oauth2":
        wanted = replace(wanted, oauth_token_url=None, oauth_client_id=None, oauth_scope=None)
        token_url = None
    if wanted.format == "splunk_hec" and wanted.auth_value and wanted.auth_type == "none":
        wanted = replace(wanted, auth_type="bearer")
    _check_auth(wanted)
    _check_oauth(wanted)
    secret = before.secret if before and wanted.secret is None else choose_secret(wanted.secret)
    options = SubscriptionOptions(
        **{name: value for name, value in asdict(wanted).items() if name in SubscriptionOptions.__struct_fields__}
    )
    return options, EndpointCredentials(endpoint, secret, wanted.auth_value, token_url or None)


def choose_secret(given: str | None) -> str:
    if given is None:
        return new_secret()
    if not (MIN_SECRET_LENGTH <= len(given) <= 512 and _fits_a_header(given)):
        raise InvalidError(
            f"A secret is {MIN_SECRET_LENGTH} to 512 printable ASCII characters.",
            field="secret",
            hint="Leave it out to have one made.",
        )
    return given


def _check_auth(wanted: NewSubscription) -> None:
    kind, value, name = wanted.auth_type, wanted.auth_value, wanted.auth_header_name
    if kind == "none" and value:
        raise InvalidError(
            "auth_value needs a choice of auth_type.", field="auth_type", hint="Use bearer, basic, header or oauth2."
        )
    if kind != "none" and not value:
        raise InvalidError(f"auth_value is required when auth_type is {kind}.", field="auth_value")
    if value and not _fits_a_header(value):
        raise InvalidError("auth_value must be printable ASCII.", field="auth_value", hint="Look for a line break.")
    if kind == "basic" and value and ":" not in value:
        raise InvalidError("For basic, auth_value is user:password.", field="auth_value")
    if kind == "header" and not (name and _HEADER_NAME.fullmatch(name) and not _OUR_HEADERS.fullmatch(name)):
        raise InvalidError(
            "auth_header_name must name a header that deliveries do not already use.",
            field="auth_header_name",
            hint="Give one such as X-Api-Key.",
        )


def _check_oauth(wanted: NewSubscription) -> None:
    required = {"oauth_token_url": wanted.oauth_token_url, "oauth_client_id": wanted.oauth_client_id}
    if wanted.auth_type != "oauth2":
        if wanted.oauth_scope or any(required.values()):
            raise InvalidError("The OAuth options need auth_type oauth2.", field="auth_type")
        return
    if wanted.format == "sentinel":
        required["oauth_scope"] = wanted.oauth_scope
    for name, value in required.items():
        if not value:
            hint = _OAUTH_HINTS[name]
            raise InvalidError(f"{name} is required when auth_type is oauth2.", field=name, hint=hint)


def _fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable() and not text.isspace()
