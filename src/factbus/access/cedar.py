"""A tenant's Cedar policies, which can only narrow what a role grants.

- A policy that limits a token also limits the tokens and subscriptions that it makes.
- An owner passes on only the policies that single it out, by its role or its name. Every token descends from an owner,
  so an allow-list that left owners out would otherwise shut out everyone on it. An owner may delete any policy anyway.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import cedarpy
from msgspec import Struct

from factbus.access.cedar_mistakes import PrincipalKind, refuse_mistakes
from factbus.access.roles import PERMISSIONS
from factbus.errors import InvalidError

MAX_POLICY_CHARACTERS = 16_384
MAX_BRACKETS = 150

_ACTIONS = ", ".join(f'"{permission}"' for permission in PERMISSIONS)
_SCHEMA = f"""
entity Principal {{ role: String, kind: String, name: String }};
entity Resource {{ type: String, source: String }};
action {_ACTIONS} appliesTo {{ principal: Principal, resource: Resource }};
"""
_ROLE_HAS_GRANTED = "permit (principal, action, resource);"


class Identity(Struct, frozen=True):
    """A principal, as a policy sees it."""

    role: str
    kind: PrincipalKind
    name: str


class Denial(Struct, frozen=True):
    code: Literal["rbac_denied", "policy_denied", "policy_error"]
    reason: str
    is_inherited: bool = False  # the policy limits a maker, and not the principal itself


def validate_cedar(text: str, *, is_switching_off: bool = False) -> None:
    """Refuse a policy that cannot work. One that is stored with a mistake in it can still be switched off."""

    def refuse(problem: str) -> InvalidError:
        hint = "A principal has role, kind and name, a resource has type and source, and an action is a permission."
        return InvalidError(f"This Cedar policy cannot be used: {problem}.", field="spec.cedar", hint=hint)

    # Cedar parses brackets by recursion in native code, where running out of stack would end the whole process.
    if len(text) > MAX_POLICY_CHARACTERS or sum(map(text.count, "([{")) > MAX_BRACKETS:
        raise refuse(f"it has over {MAX_POLICY_CHARACTERS:,} characters or {MAX_BRACKETS} brackets, so split it")
    result = cedarpy.validate_policies(text, _SCHEMA)
    if not result.validation_passed:
        raise refuse("; ".join(error.error for error in result.errors[:3]))
    if not len(cedarpy.PolicySet.from_str(text)):
        raise refuse("it holds no rule")
    if not is_switching_off:
        refuse_mistakes(text)


class Rules:
    """The enabled policies of one tenant, by id. Any failure to parse or evaluate one is a denial."""

    def __init__(self, policies: Mapping[str, str], names: Mapping[str, str]) -> None:
        self.policies = policies
        self.names = names
        self.denial = lru_cache(maxsize=4096)(self._evaluate)
        self._parsed = {id: _parse(text) for id, text in policies.items()}

    def __reduce__(self) -> tuple[type["Rules"], tuple[Mapping[str, str], Mapping[str, str]]]:
        """Another process parses the policies for itself."""
        return Rules, (self.policies, self.names)

    def _evaluate(self, lineage: tuple[Identity, ...], permission: str, type: str, source: str) -> Denial | None:
        for generation, who in enumerate(lineage):
            for id, parsed in self._parsed.items():
                allowed = _allows(parsed, who, permission, type, source)
                if allowed is None:
                    return Denial("policy_error", f"Policy {id} could not be evaluated, so {permission} is denied.")
                if allowed:
                    continue
                if generation == 0:
                    return Denial("policy_denied", f"Policy {id} forbids {permission} here.")
                anyone = Identity("", who.kind, "")
                if who.role != "owner" or _allows(parsed, anyone, permission, type, source) is not False:
                    reason = f"Policy {id} forbids {permission} here to the {who.role} who made this {_noun(lineage)}."
                    return Denial("policy_denied", reason, is_inherited=True)
        return None


def _noun(lineage: tuple[Identity, ...]) -> str:
    return "subscription" if lineage[0].kind == "subscription" else "token"


def _allows(policy: cedarpy.PolicySet | None, who: Identity, permission: str, type: str, source: str) -> bool | None:
    """None if the policy cannot be evaluated."""
    if policy is None:
        return None
    principal, resource = {"type": "Principal", "id": who.name}, {"type": "Resource", "id": type}
    request = {"principal": principal, "action": {"type": "Action", "id": permission}, "resource": resource}
    entities = [
        {"uid": principal, "attrs": {"role": who.role, "kind": who.kind, "name": who.name}, "parents": []},
        {"uid": resource, "attrs": {"type": type, "source": source}, "parents": []},
    ]
    answer = cedarpy.is_authorized(request, policy, entities)
    # Cedar skips a `forbid` that errors and answers Allow, so the diagnostics come first.
    return None if answer.diagnostics.errors else bool(answer.allowed)


def _parse(text: str) -> cedarpy.PolicySet | None:
    try:
        return cedarpy.PolicySet.from_str(f"{_ROLE_HAS_GRANTED}\n{text}")
    except ValueError:
        return None
