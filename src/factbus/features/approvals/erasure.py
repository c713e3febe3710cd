"""Taking a person's name out of approvals. Outcomes and counts stay."""

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.events.mentions import Mentions
from factbus.features.approvals.tables import approvals
from factbus.ledger.change import Change
from factbus.operations.erasure import may_mention

_TEXTS = ("action", "subject_kind", "subject_ref", "reason", "preview", "input_digest", "execution_id", "operation_id")


def erase_from_approvals(change: Change, subject: str) -> None:
    person = Mentions(subject)

    def without(holder: object, *fields: str) -> dict[str, str]:
        return {field: person.removed_from(text) for field in fields if (text := getattr(holder, field))}

    suspect = may_mention(approvals.c[*_TEXTS, "requested_by", "decisions"], subject)
    for row in change.tx.rows(sa.select(approvals).filter_by(tenant_id=change.tenant.id).where(suspect)):
        cleared = {
            **without(row, *_TEXTS),
            "requested_by": replace(row.requested_by, **without(row.requested_by, "name", "user", "agent")),
            "decisions": [replace(vote, **without(vote, "user", "note")) for vote in row.decisions],
        }
        if any(value != getattr(row, field) for field, value in cleared.items()):
            change.tx.execute(sa.update(approvals).filter_by(tenant_id=row.tenant_id, id=row.id).values(cleared))
