"""What a provider's claims say about a person.

- The user-info endpoint is believed before the ID token, which some providers fill from the first sign-in.
- An address and its verification come from the same one of the two.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from factbus.errors import ForbiddenError, UnavailableError

MAX_NAME_CHARACTERS = 200

Claims = Mapping[str, Any]


class NotAdmittedError(ForbiddenError):
    """The provider knows the person, who gets nothing here. The text is stored, so it never names them."""

    code = "not_admitted"


class ProviderError(UnavailableError):
    """The provider could not be asked, or its answer cannot be used. This says nothing about the person."""

    code = "provider_failed"
    hint = "Try again, or tell whoever runs this server. Tokens keep working meanwhile."


class GrantRefusedError(ForbiddenError):
    """The provider refused a code or a refresh token. `code` is its own."""

    hint = "Start signing in again."


@dataclass(frozen=True)
class Profile:
    """`address` is None unless it is verified, and `groups` is None if the provider did not list them."""

    subject: str
    address: str | None
    groups: list[str] | None
    has_too_many_groups: bool = False


def read_profile(id_token: Claims, user_info: Claims, groups_claim: str) -> Profile:
    sources = user_info, id_token
    vouching = next((claims for claims in sources if claims.get("email") and _verification(claims) is not None), {})
    address = str(vouching["email"]).strip() if str(_verification(vouching)).lower() == "true" else None
    groups = next((found for claims in sources if (found := _groups(claims, groups_claim)) is not None), None)
    return Profile(
        subject=str(id_token.get("sub") or user_info["sub"]),
        address=address if address and "@" in address and _is_name(address) else None,
        groups=groups,
        has_too_many_groups=groups is None and groups_claim in id_token.get("_claim_names", ()),
    )


def refusal_for(profile: Profile, tenant: str | None, groups_claim: str) -> NotAdmittedError:
    """Why somebody who has no verified address or no role gets nothing."""
    if not profile.address:
        return NotAdmittedError(
            "The provider did not give a verified address for you.",
            code="address_not_verified",
            hint="Verify your address there, or ask its admin to send the `email` and `email_verified` claims.",
        )
    if profile.has_too_many_groups:
        message = "You are in so many groups that the provider did not list them."
        hint = "Ask its admin to send only the groups that are assigned to factbus."
    elif profile.groups is None:
        message = "The provider listed no groups for you, so you have no role here."
        hint = f"Ask its admin to add you to a group, and to send groups in the `{groups_claim}` claim."
    else:
        message = f"None of your groups has a role {f'in the tenant {tenant}' if tenant else 'here'}."
        hint = "Ask to join a group that has one, or ask whoever runs this server to map yours with --oidc-role."
    return NotAdmittedError(message, code="no_mapped_group", hint=hint)


def error_code(text: object) -> str:
    """A provider's error code if it looks like one, so that nobody can put a sentence on our page."""
    return text if isinstance(text, str) and re.fullmatch(r"[a-z_]{1,40}", text) else "unknown_error"


def _verification(claims: Claims) -> object:
    return claims.get("email_verified", claims.get("xms_edov"))  # the second is Microsoft Entra's


def _groups(claims: Claims, name: str) -> list[str] | None:
    found = claims.get(name)
    listed = [found] if isinstance(found, str) else found
    if not isinstance(listed, list):
        return None
    return sorted({group for group in listed if isinstance(group, str) and _is_name(group)})


def _is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME_CHARACTERS and text.isprintable()
