"""Which approval policies match an action, and the terms that they set. The hook runs this too, so it has no I/O."""

import re
import unicodedata
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, get_args

from msgspec import Meta, Struct
from msgspec.structs import asdict

from factbus.api.bodies import Body, Seconds
from factbus.api.operation import Versioned
from factbus.api.queries import Page
from factbus.api.spelling import read_body
from factbus.errors import InvalidError
from factbus.features.approvals.api.approvals import ApprovalTier, Approvers
from factbus.tooluse.calls import ToolUse, names_tool, reaches_files_of

TIERS: tuple[ApprovalTier, ...] = get_args(ApprovalTier)
DEFAULT_TIER: ApprovalTier = "high"

Glob = Annotated[str, Meta(min_length=1, max_length=500)]

# Characters that get into a glob when it is pasted, so that it looks right and never matches.
_LOOK_ALIKES = {"\u2212": "-", "\u2217": "*", "\u204e": "*", "\u2044": "/", "\u2215": "/", "\u2026": "*", "\u2800": " "}
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\ufffd\U000e0100-\U000e01ef]")
_WORD = re.compile(r"[^\W\d_]+")


class Match(Body, frozen=True, kw_only=True):
    action: Glob = "*"
    subject_kind: Glob = "*"
    input: Glob | None = None

    def covers(self, action: str, subject_kind: str) -> bool:
        """Whether it applies to this action, given the right input."""
        return any(fnmatchcase(subject_kind, glob) for glob in _readings(self.subject_kind)) and any(
            names_tool(glob, action) or (self.input is not None and reaches_files_of(glob, action))
            for glob in _readings(self.action)
        )

    def matches(self, use: ToolUse, subject_kind: str) -> bool:
        return self.covers(use.tool, subject_kind) and (
            self.input is None
            or any(use.matches(action, glob) for action in _readings(self.action) for glob in _readings(self.input))
        )


class Terms(Body, frozen=True, kw_only=True):
    risk_tier: ApprovalTier = DEFAULT_TIER
    required_approvals: Approvers = 1
    expires_in_seconds: Seconds | None = None
    escalate_in_seconds: Seconds | None = None


class PolicySpec(Terms, frozen=True, kw_only=True):
    match: Match


class ApprovalRule(Struct, frozen=True):
    """As much of a policy as an agent needs in order to know when to ask."""

    id: str
    match: Match


LIST_RULES = Versioned("GET", "/v1/m/governance/approval-rules", None, Page[ApprovalRule], permission=None)


def read_spec(spec: Mapping[str, Any]) -> PolicySpec:
    policy: PolicySpec = read_body(PolicySpec, spec, "spec")
    return policy


def check_spec(spec: Mapping[str, Any]) -> None:
    """Refuse a policy that is being saved. One that is stored already is read more leniently."""
    for field, glob in asdict(read_spec(spec).match).items():
        if glob:
            _check_glob(glob, f"spec.match.{field}")


def strictness(terms: Terms) -> tuple[int, int]:
    return TIERS.index(terms.risk_tier), terms.required_approvals


def strictest(*all_terms: Terms) -> Terms:
    """Each term at its strictest, so that adding a policy never relaxes another."""
    tier = max(all_terms, key=strictness).risk_tier
    return Terms(
        risk_tier=tier,
        required_approvals=max(2 if tier == "critical" else 1, *(terms.required_approvals for terms in all_terms)),
        expires_in_seconds=min(filter(None, (terms.expires_in_seconds for terms in all_terms)), default=None),
        escalate_in_seconds=min(filter(None, (terms.escalate_in_seconds for terms in all_terms)), default=None),
    )


def _check_glob(glob: str, field: str) -> None:
    if suspects := _suspects(glob):
        character = glob[position := min(suspects)]
        name = unicodedata.name(character, "a control character")
        raise InvalidError(
            f"{field} has U+{ord(character):04X} ({name}) at character {position + 1}, so it would not match"
            " what it appears to.",
            field=field,
            hint="Delete that character, or type the plain one. If a name really has it, write ? in its place.",
        )


@lru_cache(maxsize=1024)
def _readings(glob: str) -> frozenset[str]:
    """The glob, and what its author meant if it was stored with look-alike or invisible characters."""
    suspects = _suspects(glob)
    plain = "".join(suspects.get(position, character) for position, character in enumerate(glob)).strip()
    # Editors turn two hyphens into one dash.
    doubled = "".join("--" if suspects.get(at) == "-" else suspects.get(at, it) for at, it in enumerate(glob)).strip()
    return frozenset({glob, plain, doubled})


def _suspects(glob: str) -> dict[int, str]:
    """What was probably meant, at the position of each look-alike or invisible character."""
    found = {at: meant for at, character in enumerate(glob) if (meant := _meant(character)) is not None}
    found |= {at: "" for at in (0, len(glob) - 1) if glob[at] == " "}
    for word in _WORD.finditer(glob):
        if re.search("[A-Za-z]", word[0]):
            for at in range(*word.span()):
                if unicodedata.name(glob[at], "").startswith(("CYRILLIC", "GREEK")):
                    found[at] = "?"
    return found


def _meant(character: str) -> str | None:
    category, compatible = unicodedata.category(character), unicodedata.normalize("NFKC", character)
    if " " <= character <= "~":
        return None
    if character in _LOOK_ALIKES:
        return _LOOK_ALIKES[character]
    if character.isspace():
        return " "
    if category in {"Cc", "Cf", "Pi", "Pf"} or _INVISIBLE.match(character):
        return ""  # quotation marks too, since commands are matched without them
    if category == "Pd":
        return "-"
    return compatible if compatible.isascii() else None
