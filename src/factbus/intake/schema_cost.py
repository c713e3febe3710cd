"""How long a tenant's schema could take, judged from its text. A step is some tens of nanoseconds.

These are upper bounds, and decide only where a check runs.
"""

import re
from collections.abc import Iterable
from typing import Any

_TOKEN = re.compile(r"\\[pP]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]|\{[\d\s,]+\}|.", re.DOTALL)
_UNICODE_CLASS = re.compile(r"\\[pP]")
_ANY_CLASS = re.compile(r"\\[pP]|\[")
_IGNORES_CASE = re.compile(r"\(\?\w*i")
_UNICODE_CLASS_STATES = 300
_MOST_STATES = 10**9

_FOR_ONE_MEMBER = ("properties", "prefixItems")  # no value meets more than one of their schemas
_NOT_SCHEMAS = ("enum", "const", "default", "examples")


def pattern_states(pattern: str) -> int:
    """The size of its automaton, in which a counted repetition is written out."""
    groups: list[list[int]] = [[1]]
    costly = _ANY_CLASS if _IGNORES_CASE.search(pattern) else _UNICODE_CLASS  # folding a class's case is slow
    for token in _TOKEN.findall(pattern):
        if token == "(":
            groups.append([1])
        elif token == ")" and len(groups) > 1:
            inner = groups.pop()
            groups[-1].append(sum(inner))
        elif token[0] == "{" and (counts := re.findall(r"\d{1,10}", token)):
            groups[-1][-1] = min(groups[-1][-1] * max(1, *map(int, counts)), _MOST_STATES)
        else:
            groups[-1].append(_UNICODE_CLASS_STATES * len(costly.findall(token)) or 1)
    return sum(map(sum, groups))


def steps_per_byte(schema: Any) -> int:
    """Of a payload, against a schema that has no references."""
    if isinstance(schema, list):
        return sum(map(steps_per_byte, schema))
    if not isinstance(schema, dict):
        return 0
    steps = 1
    for keyword, value in schema.items():
        if keyword == "pattern" and isinstance(value, str):
            steps += pattern_states(value)
        elif keyword == "format" and value == "regex":
            steps += _UNICODE_CLASS_STATES
        elif keyword in _NOT_SCHEMAS:
            steps += len(value) // 8 if keyword == "enum" and isinstance(value, list) else 0
        elif keyword in _FOR_ONE_MEMBER:
            steps += max(map(steps_per_byte, _members(value)), default=0)
        elif keyword in ("patternProperties", "dependentSchemas", "dependencies") and isinstance(value, dict):
            steps += sum(pattern_states(name) + steps_per_byte(member) for name, member in value.items())
        else:
            steps += steps_per_byte(value)
    # These two find out what is left by going through the rest again.
    return steps * (2 if schema.keys() & {"unevaluatedProperties", "unevaluatedItems"} else 1)


def _members(schemas: Any) -> Iterable[Any]:
    return schemas.values() if isinstance(schemas, dict) else schemas if isinstance(schemas, list) else ()
