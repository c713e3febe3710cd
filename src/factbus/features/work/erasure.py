"""Removing a person from shared work. What the team still needs stays, without their name."""

from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from factbus.events.mentions import ERASED, Mentions
from factbus.features.work.tables import DECISIONS, HANDOFFS, ITEMS, MESSAGES, REQUESTS, Rows, sessions
from factbus.ledger.change import Change
from factbus.operations.erasure import may_mention

# The fields that people fill in. A person called `ready` must not be erased from a status.
_WRITTEN = {
    "brief_md", "choice", "content", "evidence_ref", "holder_run_ref", "holder_sid", "key", "note", "options",
    "question", "rationale", "reason", "ref", "statement", "title",
}  # fmt: skip

# Texts that are erased whole when the person is one of these parties.
_PERSONAL: dict[Rows[Any], dict[str, tuple[str, ...]]] = {
    ITEMS: {},
    DECISIONS: {"rationale": ("decided_by",)},
    MESSAGES: {"content": ("sender", "reader")},
    REQUESTS: {"question": ("requester",), "note": ("requester", "decider")},
    HANDOFFS: {"reason": ("offered_by", "reader")},
}


def erase_from_work(change: Change, person: str) -> None:
    mentions = Mentions(person)
    for rows, personal in _PERSONAL.items():
        texts = (column for column in rows.table.columns if column.type.compile().startswith("TEXT"))
        for thing in rows.all(change.tx, rows.select(change.tenant).where(may_mention(texts, person))):
            cleaned = _without(mentions, thing)
            for field, parties in personal.items():
                if getattr(thing, field) and any(mentions.found_in(getattr(thing, party).ref) for party in parties):
                    setattr(cleaned, field, ERASED)
            if cleaned != thing:
                rows.save(change, cleaned)
    _erase_sessions(change, person)


def _without(mentions: Mentions, value: Any, field: str = "") -> Any:
    if isinstance(value, Struct):
        return replace(value, **{name: _without(mentions, member, name) for name, member in asdict(value).items()})
    if isinstance(value, list):
        return [_without(mentions, member, field) for member in value]
    return mentions.removed_from(value) if isinstance(value, str) and field in _WRITTEN else value


def _erase_sessions(change: Change, person: str) -> None:
    mentions, tenant_id = Mentions(person), change.tenant.id
    candidates = may_mention([sessions.c.sid, sessions.c.party], person)
    for row in change.tx.rows(sa.select(sessions).filter_by(tenant_id=tenant_id).where(candidates)):
        if mentions.found_in([row.sid, row.party.ref]):
            change.tx.execute(sa.delete(sessions).filter_by(tenant_id=tenant_id, sid=row.sid))
