"""Reads the excerpts in a tenant's log from a cursor, and reports findings.

A finding's id follows from its excerpt and its rule, so reading an excerpt twice reports nothing twice.
"""

import asyncio
from datetime import datetime
from functools import partial
from hashlib import sha256

from factbus.events.admission import built_in
from factbus.events.event import Event, event_of
from factbus.events.payloads import FindingReport, ObservedText
from factbus.events.record import Context, Draft, Record
from factbus.features.guardrails.rules import GuardrailRule, broken_by, detail_hash
from factbus.ids import derived_id
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.log import Ledger, growth_topic
from factbus.ledger.queries import Selection, scan
from factbus.ledger.tenants import Tenant
from factbus.store.leased_tasks import LeasedTask
from factbus.store.sharing import current_tenant
from factbus.store.transaction import Transaction

BATCH_SIZE = 200
LINGER_SECONDS = 0.25
SOURCE = "factbus.guardrails"

_CURSOR = "guardrails"
_EXCERPTS = Selection(types=("guardrail.observed",))
_SURFACES = {"input": "an agent's input", "output": "an agent's output", "tool_args": "a tool's arguments"}


async def inspect_log(ledger: Ledger, task: LeasedTask) -> None:
    current_tenant.set(task.key)
    tenant, store = await ledger.tenant(task.key), ledger.store
    with store.signals.watch(growth_topic(tenant.id)) as grown:
        while True:
            grown.clear()
            if not await _inspect_next(ledger, tenant, task):
                await store.clock.sleep(LINGER_SECONDS)
                await grown.wait()


async def _inspect_next(ledger: Ledger, tenant: Tenant, task: LeasedTask) -> bool:
    """Inspect one batch, and say whether there may be more. With no new excerpt, the cursor is not written."""
    size = ledger.known_size(tenant)
    cursor = await ledger.store.read(lambda tx: read_cursor(tx, tenant, _CURSOR))
    if cursor >= size:
        return False
    redactions = ledger.redactions_of(tenant)
    step = partial(scan, tenant=tenant, first=cursor + 1, last=size, limit=BATCH_SIZE, selection=_EXCERPTS)
    records, reached = await ledger.store.read(step)
    if not records and reached == size:
        return False
    drafts = await asyncio.to_thread(_findings, records)

    def report(tx: Transaction) -> None:
        task.check(tx)
        change = ledger.begin(tx, tenant)
        # A finding repeats its excerpt's subject, so it must not be made from one that was erased meanwhile.
        if read_cursor(tx, tenant, _CURSOR) == cursor and redactions == ledger.redactions_of(tenant):
            if drafts:
                change.append(drafts)
            save_cursor(tx, tenant, _CURSOR, reached)

    await ledger.store.write(report)
    return True


def inspect_again(tx: Transaction, tenant: Tenant, from_seq: int) -> None:
    save_cursor(tx, tenant, _CURSOR, min(read_cursor(tx, tenant, _CURSOR), from_seq - 1))


def _findings(records: list[Record]) -> list[Draft]:
    return [
        _finding(rule, event, record.header.event_time)
        for record in records
        if isinstance((event := event_of(record)).payload, ObservedText)
        for rule in broken_by(event.payload.text)
    ]


def _finding(rule: GuardrailRule, event: Event, time: datetime) -> Draft:
    seen: ObservedText = event.payload
    subjects = {"agent": seen.agent_ref, "session": seen.session_ref, "resource": seen.resource_ref, "event": event.id}
    subject_kind, subject = next(((kind, ref) for kind, ref in subjects.items() if ref), ("event", "unknown"))
    finding = FindingReport(
        kind="guardrail",
        severity=rule.severity,
        subject_kind=subject_kind,
        subject_ref=subject,
        title=f"{rule.title} in {_SURFACES[seen.surface]}",
        detail_hash=detail_hash(seen.text),
        occurred_at=time,
        owasp_llm=list(rule.owasp_llm),
        owasp_asi=list(rule.owasp_asi) or None,
        atlas=list(rule.atlas),
    )
    id = derived_id(time, sha256(f"{event.id}\n{rule.title}".encode()).digest())
    return built_in(
        "finding.reported", finding, source=SOURCE, now=time, id=id, context=Context(parent_event_id=event.id)
    )
