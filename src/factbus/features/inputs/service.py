"""Keeping a call's input, and reading it back.

An input is kept only if:

1. its SHA-256 is the `input_digest` of a record that still has its payload, so no other input can be put in its place;
2. the caller published that record, or is the same agent, so nobody makes that choice for another.
"""

import asyncio
import re
from hashlib import sha256

import msgspec
import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.access.tables import tokens
from factbus.api.inputs import KEEP, MAX_INPUT_BYTES, NewInput
from factbus.errors import InvalidError, NotFoundError, TooLargeError
from factbus.events.record import Record
from factbus.features.inputs import api
from factbus.features.inputs.masking import masked_input
from factbus.features.inputs.rows import encrypt_input, open_inputs
from factbus.features.inputs.tables import kept_inputs
from factbus.ledger.change import Change
from factbus.ledger.queries import find_record, records_at
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{64})")


@serves(KEEP)
async def keep_input(services: Services, principal: Principal, given: NewInput) -> None:
    """Keep the input whose digest one of your events has sealed. It is masked, encrypted, and not put in the log."""
    if len(given.content) > MAX_INPUT_BYTES:
        hint = "Keep a large document elsewhere, and give the tool a reference to it."
        raise TooLargeError("An input that is kept is at most 512 KiB.", field="content", hint=hint)
    tenant, digest = principal.tenant, f"sha256:{sha256(given.content).hexdigest()}"
    value, masked = await asyncio.to_thread(masked_input, given.content)
    content = encrypt_input(services.store.vault, tenant, digest, value)

    def keep(change: Change) -> None:
        record = find_record(change.tx, tenant, given.event_id)
        if not (record and _is_own(change.tx, principal, record)):
            raise NotFoundError("You have published no event with this id.", field="event_id", hint="Publish it first.")
        principal.require("ingest:write", record.type, record.source)
        if _digest_in(record) != digest:
            hint = "Send the very bytes that were digested: for a JSON value, its canonical form (RFC 8785)."
            message = "This content does not have the event's `input_digest`."
            raise InvalidError(message, field="content", code="digest_mismatch", hint=hint)
        row = {"seq": record.seq, "digest": digest, "content": content, "masked": masked, "kept_at": change.now}
        change.tx.execute(change.tx.upsert(kept_inputs).values(tenant_id=tenant.id, **row).on_conflict_do_nothing())

    await services.ledger.change(tenant, keep, by=principal.id)


@serves(api.READ)
async def read_input(services: Services, principal: Principal, digest: str) -> api.KeptInput:
    """The input that was kept under a digest. Reading it is put on the record."""
    if not (found := _DIGEST.fullmatch(digest.strip().lower())):
        raise InvalidError("This is not an input's digest.", field="digest", hint="One is sha256: and 64 hex digits.")

    def read(change: Change) -> api.KeptInput:
        kept = _find(change.tx, services.store.vault, principal, f"sha256:{found[1]}")
        # By position: this record is kept for ever, and a short input can be guessed from its digest.
        change.record_admin("input.read", str(kept.seq))
        return kept

    return await services.ledger.change(principal.tenant, read, by=principal.id)


def _find(tx: Transaction, vault: Vault, principal: Principal, digest: str) -> api.KeptInput:
    """The first copy whose record the caller may read."""
    tenant, column = principal.tenant, kept_inputs.c
    query = sa.select(*column["seq", "masked", "kept_at"], column.content.is_(None).label("is_erased"))
    was_erased = False
    for row in tx.rows(query.filter_by(tenant_id=tenant.id, digest=digest).order_by(column.seq)):
        record = records_at(tx, tenant, [row.seq]).get(row.seq)
        if record and _digest_in(record) == digest and _may_read(principal, record):
            was_erased |= row.is_erased
            if opened := dict(open_inputs(tx, vault, tenant, column.seq == row.seq)):
                return api.KeptInput(
                    digest=digest,
                    input=opened[row.seq],
                    masked=row.masked,
                    seq=row.seq,
                    execution_id=record.header.execution_id,
                    kept_at=row.kept_at,
                )
    if was_erased:
        raise NotFoundError("This input was erased, because it named a person.", code="input_erased")
    raise NotFoundError(
        "No input is kept under this digest.",
        hint="One is kept only if its call or a rule says `keep_input`, and until it expires or is erased.",
    )


def _may_read(principal: Principal, record: Record) -> bool:
    about = record.type, record.source
    return principal.may_read(*about) and principal.may("audit:input:read", *about)


def _is_own(tx: Transaction, principal: Principal, record: Record) -> bool:
    """A token may be replaced while an input waits in a spool."""
    sender = tx.row(sa.select(tokens).filter_by(tenant_id=principal.tenant.id, id=record.header.submitted_by))
    return bool(sender and (sender.agent or sender.name) == (principal.agent or principal.name))


def _digest_in(record: Record) -> object:
    payload = msgspec.json.decode(record.payload or b"{}")
    return payload.get("input_digest") if isinstance(payload, dict) else None
