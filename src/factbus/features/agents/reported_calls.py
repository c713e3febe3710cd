"""Evidence that is being appended, read as reports of tool calls.

Hooks and telemetry report a call only once it has ended. So that a rule is judged as it stood when the call began,
the times of proposals, attempts and rejections are kept for a week, under keyed hashes.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from hashlib import blake2b

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from factbus.connectors.coding_agents import CODING_AGENTS
from factbus.events.payloads import Authorization, Tool
from factbus.events.record import Draft
from factbus.features.agents.tables import call_marks
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.columns import to_micros
from factbus.store.leased_tasks import LeasedTask
from factbus.store.transaction import Transaction

PROPOSED, ATTEMPTED, REJECTED, FAILED = "tool.proposed", "tool.attempted", "tool.rejected", "tool.failed"
SHOWS_A_CALL_RAN = frozenset({ATTEMPTED, FAILED, "tool.completed", "tool.outcome_unknown", "effect.confirmed"})
CALL_TYPES = SHOWS_A_CALL_RAN | {PROPOSED, REJECTED}

TELEMETRY = "otel"
LONGEST_CALL = timedelta(days=7)
SAME_MOMENT = timedelta(seconds=1)  # how far apart two reporters may time one event

_FORGET_SECONDS = 3600
_FORGOTTEN_AT_ONCE = 5000
_LONGEST_MS = LONGEST_CALL // timedelta(milliseconds=1)


class _CallFields(Struct):
    operation_id: str
    tool: Tool | None = None
    attempt: int | None = None
    approval_id: str | None = None
    input_digest: str | None = None
    authorization: Authorization | None = None
    duration_ms: object = None  # not every type declares it, so it can hold anything


_decode = msgspec.json.Decoder(_CallFields).decode


class CallStep:
    """One event about a tool call. `time` is no later than its arrival, whatever the event says."""

    def __init__(self, draft: Draft, fields: _CallFields, tool: str, tenant: Tenant, now: datetime) -> None:
        self.draft = draft
        self.tenant = tenant
        self.type, self.source, self.time = draft.type, draft.source.service, min(draft.time, now)
        self.run, self.operation_id, self.attempt = draft.context.execution_id, fields.operation_id, fields.attempt or 1
        self.tool, self.input_digest = tool, fields.input_digest
        self.approval_id, self.authorization = fields.approval_id, fields.authorization
        took = fields.duration_ms if isinstance(fields.duration_ms, int) and self.type != ATTEMPTED else 0
        self.duration = timedelta(milliseconds=min(max(took, 0), _LONGEST_MS))

    @property
    def actor(self) -> str | None:
        """The agent that the event names."""
        actor = self.draft.context.actor
        return actor.id.removeprefix("agent:") if actor and actor.type == "ai_agent" else None

    @property
    def is_second_hand(self) -> bool:
        """Whether a hook or telemetry reported it. Either may see a call that the SDK or a gate records too."""
        return self.source == TELEMETRY or self.source in CODING_AGENTS

    def hash(self, *names: object) -> int:
        digest = blake2b(msgspec.json.encode(names), key=self.tenant.key, person=b"call-mark", digest_size=8).digest()
        return int.from_bytes(digest, signed=True)

    def mark(self, type: str) -> int:
        """What a step of that type, of this same call, is looked up by."""
        return self.hash(type, self.run, self.operation_id, self.attempt if type == ATTEMPTED else None)


def read_steps(drafts: Iterable[Draft], tenant: Tenant, now: datetime) -> list[CallStep]:
    """In the order in which they happened. An effect that names no tool has an empty name."""
    decoded = ((draft, _decode(draft.payload)) for draft in drafts)
    steps = (CallStep(draft, it, it.tool.name if it.tool else "", tenant, now) for draft, it in decoded)
    return sorted(steps, key=lambda step: (step.time, step.type != ATTEMPTED))


def save_marks(tx: Transaction, steps: Iterable[CallStep]) -> None:
    rows = []
    for step in steps:
        subjects = [step.mark(step.type)] if step.type in {PROPOSED, ATTEMPTED, REJECTED} else []
        subjects += [step.hash(REJECTED, step.tool)] if step.type == REJECTED else []
        rows += [(step.tenant.id, step.time.toordinal(), subject, to_micros(step.time)) for subject in subjects]
    tx.insert_rows(call_marks, rows, on_conflict="DO NOTHING")


async def keep_forgetting_marks(ledger: Ledger, task: LeasedTask) -> None:
    tenant = await ledger.tenant(task.key)

    def forget_some(tx: Transaction) -> int:
        own = call_marks.c.tenant_id == tenant.id, call_marks.c.day < (tx.now - LONGEST_CALL).toordinal()
        some = sa.select(*call_marks.primary_key).where(*own).limit(_FORGOTTEN_AT_ONCE)
        return tx.execute(sa.delete(call_marks).where(sa.tuple_(*call_marks.primary_key).in_(some))).rowcount

    while True:
        await ledger.store.clock.sleep(_FORGET_SECONDS)
        while await ledger.store.write(forget_some):
            pass


def began_at(tx: Transaction, step: CallStep) -> tuple[datetime, datetime]:
    """The earliest and the latest time at which the call can have begun."""
    if step.type == ATTEMPTED:
        return step.time, step.time
    since = step.time - step.duration
    if attempted := _last_mark(tx, step, step.mark(ATTEMPTED), step.time - LONGEST_CALL):
        return attempted, attempted
    return min(since, _last_mark(tx, step, step.mark(PROPOSED), step.time - LONGEST_CALL) or since), step.time


def was_refused(tx: Transaction, step: CallStep, began: datetime) -> bool:
    """Whether a failure is only how an agent saw a gate's denial, so that the tool never ran."""
    if step.type != FAILED or not step.is_second_hand:
        return False
    subjects = step.mark(REJECTED), step.hash(REJECTED, step.tool)
    return any(_last_mark(tx, step, subject, began - SAME_MOMENT) for subject in subjects)


def _last_mark(tx: Transaction, step: CallStep, subject: int, since: datetime) -> datetime | None:
    until, today = step.time + SAME_MOMENT, step.time.toordinal()
    query = sa.select(sa.func.max(call_marks.c.time)).filter_by(tenant_id=step.tenant.id, subject=subject)
    days = range(today - LONGEST_CALL.days, today + 2)
    found: datetime | None = tx.scalar(query.where(call_marks.c.day.in_(days), call_marks.c.time.between(since, until)))
    return found
