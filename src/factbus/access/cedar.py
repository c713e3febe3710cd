"""A tenant's Cedar policies, which can only narrow what a role grants."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import cedarpy
from msgspec import Struct

from factbus.access.roles import PERMISSIONS
from factbus.errors import InvalidError

MAX_POLICY_CHARACTERS = 16_384
MAX_BRACKETS = 150

PrincipalKind = Literal["user", "agent", "service", "subscription"]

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


def validate_cedar(text: str) -> None:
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


class Rules:
    """The enabled policies of one tenant, by id. Any failure to parse or evaluate one is a denial."""

    def __init__(self, policies: Mapping[str, str]) -> None:
        self.policies = policies
        self.denial = lru_cache(maxsize=4096)(self._evaluate)
        self._parsed = {id: _parse(text) for id, text in policies.items()}

    def _evaluate(self, who: Identity, permission: str, type: str, source: str) -> Denial | None:
        principal, resource = {"type": "Principal", "id": who.name}, {"type": "Resource", "id": type}
        request = {"principal": principal, "action": {"type": "Action", "id": permission}, "resource": resource}
        entities = [
            {"uid": principal, "attrs": {"role": who.role, "kind": who.kind, "name": who.name}, "parents": []},
            {"uid": resource, "attrs": {"type": type, "source": source}, "parents": []},
        ]
        for id, parsed in self._parsed.items():
            answer = None if parsed is None else cedarpy.is_authorized(request, parsed, entities)
            # Cedar skips a `forbid` that errors and answers Allow, so the diagnostics come first.
            if answer is None or answer.diagnostics.errors:
                return Denial("policy_error", f"Policy {id} could not be evaluated, so {permission} is denied.")
            if not answer.allowed:
                return Denial("policy_denied", f"Policy {id} forbids {permission} here.")
        return None


def _parse(text: str) -> cedarpy.PolicySet | None:
    try:
        return cedarpy.PolicySet.from_str(f"{_ROLE_HAS_GRANTED}\n{text}")
    except ValueError:
        return None
