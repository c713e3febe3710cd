"""What `--oidc-role` and `--oidc-issuer` may say, and the roles that a person's groups give them."""

import re
from collections.abc import Collection, Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from factbus.access.roles import ROLES
from factbus.errors import InvalidError

_FIRST_TENANT = "default"


class GroupRoles:
    def __init__(self, options: Iterable[str]) -> None:
        self._rules = [_parse(option) for option in options]

    @property
    def tenants(self) -> list[str]:
        return sorted({tenant for _, tenant, _ in self._rules})

    def roles_in(self, tenant: str, groups: Collection[str]) -> list[str]:
        """The highest role first, then any that hold something more, as approver does beside editor."""
        given = {role for group, where, role in self._rules if where == tenant and group in groups}
        return [role for role in reversed(ROLES) if role in given and not any(ROLES[role] < ROLES[it] for it in given)]


def is_safe_provider_url(url: str) -> bool:
    """Secrets are sent there, so it is HTTPS unless it is on this machine."""
    try:
        parts = urlsplit(url.strip())
        if not parts.hostname or parts.username or parts.port == 0:
            return False
        return parts.scheme == "https" or (
            parts.scheme == "http" and (parts.hostname == "localhost" or ip_address(parts.hostname).is_loopback)
        )
    except ValueError:
        return False


def _parse(option: str) -> tuple[str, str, str]:
    group, _, granted = map(str.strip, option.rpartition("="))  # the last `=`, as an LDAP group's name has several
    tenant, _, role = map(str.strip, granted.rpartition("/"))
    if not group or role.lower() not in ROLES:
        raise InvalidError(
            f"--oidc-role {option} is not GROUP=ROLE or GROUP=TENANT/ROLE.",
            field="oidc-role",
            hint=f"Give it once for each group. The roles are {', '.join(ROLES)}.",
        )
    if re.search(rf"(?i)^[^=]+=([\w.-]+/)?({'|'.join(ROLES)})[, ]", group) and not re.match("(?i)cn=", group):
        raise InvalidError(f"--oidc-role {option} names several groups.", field="oidc-role", hint="Repeat the option.")
    return group, tenant or _FIRST_TENANT, role.lower()
