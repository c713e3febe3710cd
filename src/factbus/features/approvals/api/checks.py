"""Refusing a policy that could never match, or never be met. One that is stored already is read more leniently."""

import math
import re
from collections.abc import Mapping
from typing import Any

from factbus.errors import InvalidError
from factbus.features.approvals.api.arguments import NumberRange
from factbus.features.approvals.api.globs import check_glob
from factbus.features.approvals.api.rules import GROUP, PolicySpec, read_spec, strictest
from factbus.tooluse.tools import TOOLS

_WILDCARD = re.compile(r"[*?\[]")
_REGULAR_EXPRESSION = re.compile(r"^\^|^\.\*|\$$|\||\\[.dw]|\{.*,.*\}")


def check_spec(spec: Mapping[str, Any]) -> None:
    _check_types_of_tests(spec.get("match"))
    policy = read_spec(spec)
    for name in ("action", "subject_kind", "agent"):
        _check_name(getattr(policy.match, name), f"spec.match.{name}")
    _check_action(policy.match.action, "spec.match.action")
    if policy.match.input:
        _check_text(policy.match.input, "spec.match.input")
    for path, test in (policy.match.arguments or {}).items():
        _check_argument(path, test, f"spec.match.arguments.{path}")
    if policy.approvers is not None and policy.effect == "approve":
        _check_approvers(policy)
    if policy.effect == "deny" and (policy.approvers or policy.independent):
        field = "spec.approvers" if policy.approvers else "spec.independent"
        raise _refusal(field, "has no use, since nobody can approve what is denied", "Remove it, or `effect: deny`.")


def _check_types_of_tests(match: object) -> None:
    tests = match.get("arguments") if isinstance(match, dict) else None
    for path, test in tests.items() if isinstance(tests, dict) else ():
        if not (isinstance(test, str) or (isinstance(test, dict) and test.keys() <= {"above", "below"})):
            hint = 'Write a glob in quotes for text, "*" for any value, or {above: N} or {below: N} for a number.'
            raise _refusal(f"spec.match.arguments.{path[:100]}", "is neither a glob nor a range", hint)
        if isinstance(test, dict) and any(isinstance(bound, str) for bound in test.values()):
            hint = "Write it in plain digits, such as 10000 or 0.5, without quotes."
            raise _refusal(f"spec.match.arguments.{path[:100]}", "has text in place of a number", hint)


def _check_name(glob: str, field: str) -> None:
    check_glob(glob, field)
    if _REGULAR_EXPRESSION.search(re.sub(r"\[.+?\]", "", glob)):
        hint = "A glob has only *, ? and [abc]. Write a policy for each alternative, and a plain | as [|]."
        raise _refusal(field, "is a regular expression or a list, which as a glob would never match", hint)


def _check_action(glob: str, field: str) -> None:
    if glob.endswith(")") and (tool := glob.partition("(")[0]) in TOOLS:
        raise _refusal(field, "names no tool", f"Write `action: {tool}`, and put the command or path in `input`.")
    if len(names := re.split(r"[, ]+", glob)) > 1 and all(name in TOOLS for name in names):
        raise _refusal(field, "is a list, which as a glob would never match", "Write a policy for each tool.")
    if glob.startswith("mcp__") and glob.count("__") < 2 and not _WILDCARD.search(glob):
        raise _refusal(field, "names a server, and none of its tools", f"Write {glob}__* for all of them.")


def _check_text(glob: str, field: str) -> None:
    check_glob(glob, field)
    if glob.startswith("^"):
        hint = "A glob matches the whole text, and has only *, ? and [abc]."
        raise _refusal(field, "is a regular expression, which as a glob would never match", hint)


def _check_argument(path: str, test: str | NumberRange, field: str) -> None:
    if "" in path.split(".") or _WILDCARD.search(path) or path.startswith("$."):
        raise _refusal(field, "is not a dotted path", "Write keys and positions with dots, such as items.0.price.")
    check_glob(path, field)
    if isinstance(test, str):
        _check_text(test, field)
        if re.fullmatch(r"[<>]=? ?-?[\d.,_]+", test):
            raise _refusal(field, "is a glob, which does not compare numbers", "Write {above: N} or {below: N}.")
        return
    bounds = [bound for bound in (test.above, test.below) if bound is not None]
    if not bounds or any(isinstance(bound, float) and not math.isfinite(bound) for bound in bounds):
        raise _refusal(field, "has no number to compare with", "Write {above: N} or {below: N}.")
    if len(bounds) == 2 and bounds[0] >= bounds[1]:
        problem = f"can never match: no number is above {test.above} and below {test.below}"
        raise _refusal(field, problem, "For numbers outside a range, write a policy for each side.")


def _check_approvers(policy: PolicySpec) -> None:
    approvers = policy.approvers or ()
    for index, glob in enumerate(approvers):
        _check_name(glob, field := f"spec.approvers[{index}]")
        if glob.startswith(GROUP) and not glob.removeprefix(GROUP)[:1].strip():
            raise _refusal(field, "names no group", "Write group:NAME, without a space.")
    people, needed = len({glob.casefold() for glob in approvers}), strictest(policy).required_approvals
    if people < needed and not any(glob.startswith(GROUP) or _WILDCARD.search(glob) for glob in approvers):
        hint = "Name more people or a group, or leave it out so that any approver may decide."
        raise _refusal("spec.approvers", f"names {people} of the {needed} who must approve", hint)


def _refusal(field: str, problem: str, hint: str) -> InvalidError:
    return InvalidError(f"{field} {problem}.", field=field, hint=hint)
