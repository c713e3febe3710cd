"""Making a report: export the case, verify that export, tell it, and add what only the server knows."""

import asyncio
import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar
from zipfile import ZIP_DEFLATED, ZipFile

from litestar import Response

from factbus.access.principal import Principal
from factbus.api.operation import Operation
from factbus.api.queries import LongPoll
from factbus.api.views import require_ordered
from factbus.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from factbus.features.approvals.api import approvals
from factbus.features.auditing import api
from factbus.features.auditing.exports import Exports
from factbus.features.auditing.reports.case import CaseFile, new_copy, read_case
from factbus.features.auditing.reports.rendering import UnprovenFacts, render_report
from factbus.features.auditing.reports.selecting import select_case
from factbus.features.executions.reader import StepReader
from factbus.features.executions.sentences import input_text
from factbus.features.executions.view import ExecutionIndex
from factbus.features.inputs import api as inputs
from factbus.features.policies import api as policies
from factbus.ledger.damage import LedgerDamagedError
from factbus.operations.handlers import serves_http
from factbus.proofs.verifier import verify_export
from factbus.server.http.request import Request
from factbus.server.services import Services
from factbus.store.transaction import Transaction

T = TypeVar("T")

_CATCH_UP_SECONDS = 60


@serves_http(api.REPORT)
async def make_report(request: Request, principal: Principal, query: api.ReportQuery) -> Response[bytes]:
    """A zip of `report.html` and `evidence.zip`, the export that proves it. Give `effect`, `execution` or `actor`."""
    return await download_report(request.services, principal, query)


async def download_report(services: Services, principal: Principal, query: api.ReportQuery) -> Response[bytes]:
    principal.require("audit:read")
    if sum(map(bool, (query.effect, query.execution, query.actor))) != 1:
        raise InvalidError("A report is about one effect, execution or actor.", hint="Give exactly one of the three.")
    require_ordered(query.since, query.until)
    if not await services.views.catch_up(principal.tenant, ExecutionIndex.name, seconds=_CATCH_UP_SECONDS):
        raise UnavailableError("The index of runs is behind the log, so a report could lack steps.")
    selection, seqs = await services.store.read(lambda tx: select_case(tx, principal, query))
    evidence = await services[Exports].of_records(principal, selection, seqs)
    case = await asyncio.to_thread(_verified_case, evidence)
    unproven = await _unproven_facts(services, principal, case)
    zipped = await asyncio.to_thread(lambda: _zipped(render_report(case, unproven), evidence))
    headers = {"Content-Disposition": 'attachment; filename="report.zip"', "Cache-Control": "no-store"}
    return Response(zipped, media_type=api.REPORT.media_type, headers=headers)


def _verified_case(evidence: bytes) -> CaseFile:
    verified = verify_export(evidence, copy=(copy := new_copy()))
    if not verified.contents:
        raise LedgerDamagedError(f"The report's export does not verify. {verified.message}")
    return read_case(copy)


async def _unproven_facts(services: Services, principal: Principal, case: CaseFile) -> UnprovenFacts:
    """Each comes through the operation that anyone would use, which checks the permission and records what it must."""

    async def each(operation: Operation[T], ids: Iterable[str | None], *query: Any) -> dict[str, T]:
        found = {}
        for id in dict.fromkeys(filter(None, ids)):
            with suppress(ForbiddenError, NotFoundError, InvalidError):
                found[id] = await services.call(operation, principal, id, *query)
        return found

    def names(tx: Transaction) -> dict[str, str]:
        reader = StepReader(tx, principal)
        by_actor = {each.header.actor.id: each for each in case.records if each.header.actor and each.payload}
        named = {id: reader.named_step(record).step.actor for id, record in by_actor.items()}
        return {id: actor.id for id, actor in named.items() if actor and actor.id != id}

    official = [step for approval in case.approvals for step in approval.steps if step.from_governance]
    rulings = [step.authorization for run in case.runs for step in run.reading.steps if step.authorization]
    policy_ids = [*(step.get("policy_ref") for step in official), *(ruling.policy_id for ruling in rulings)]
    digests = [digest for run in case.runs for each in run.reading.operations for digest in run.inputs_of(each)]
    asked = await each(approvals.GET, (step.approval_id for step in official), LongPoll())
    kept = await each(inputs.READ, digests)
    return UnprovenFacts(
        names=await services.store.read(names),
        inputs={digest: input_text(each.input) for digest, each in kept.items()},
        masked={digest for digest, each in kept.items() if each.masked},
        policies={
            id: policy.name for id, policy in (await each(policies.GET, filter(_is_storable, policy_ids))).items()
        },
        remarks={id: _remarks(approval) for id, approval in asked.items()},
    )


def _is_storable(id: str | None) -> bool:
    """A producer names its own policies, and PostgreSQL's text holds no NUL."""
    return "\0" not in (id or "")


def _remarks(approval: approvals.Approval) -> list[tuple[str, str]]:
    notes = [("A note with a decision:", f"{vote.user}: {vote.note}") for vote in approval.decisions if vote.note]
    return [("The reason given for asking:", approval.reason), *notes] if approval.reason else notes


def _zipped(page: bytes, evidence: bytes) -> bytes:
    out = io.BytesIO()
    with ZipFile(out, "w") as zipped:
        zipped.writestr(api.REPORT_PAGE, page, ZIP_DEFLATED)
        zipped.writestr(api.REPORT_EVIDENCE, evidence)
    return out.getvalue()
