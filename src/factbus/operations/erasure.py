"""Removing a person from stored answers."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
import sqlalchemy as sa

from factbus.events.mentions import Mentions
from factbus.ledger.change import Change
from factbus.operations.tables import answers


def may_mention(columns: Iterable[sa.Column[Any]], person: str) -> sa.ColumnElement[bool]:
    """A cheap filter to run before `Mentions`. It matches plain letters, which JSON and both databases treat alike."""
    letters = max(re.findall("[A-Za-z0-9]+", person), key=len, default="")
    return sa.or_(*(sa.type_coerce(column, sa.Text).icontains(letters) for column in columns))


def erase_from_answers(change: Change, person: str) -> None:
    """The keys stay, so that a late retry is refused rather than run again."""
    mentions, tenant_id = Mentions(person), change.tenant.id
    candidates = sa.select(answers).filter_by(tenant_id=tenant_id).where(may_mention([answers.c.answer], person))
    for row in change.tx.rows(candidates):
        if mentions.found_in(msgspec.json.decode(row.answer)):
            change.tx.execute(sa.update(answers).filter_by(tenant_id=tenant_id, key=row.key).values(answer=None))
