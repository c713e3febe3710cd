"""The ledger: its key, checkpoints, records, proofs and exports."""

from collections.abc import AsyncGenerator
from typing import Annotated

from litestar import Response, Router, get, post
from litestar.background_tasks import BackgroundTask
from litestar.params import QueryParameter
from litestar.response import Stream

from factbus.api.queries import MAX_SEQ, read_time
from factbus.features.auditing.service import Auditing, LedgerCheck, LedgerKey, LedgerStatus, NewEpoch, Proof
from factbus.proofs.manifest import Selection
from factbus.server.http.parameters import Limit, Since, Until
from factbus.server.http.request import Request

_JSON_LINES = "application/x-ndjson"
_ZIP = "application/zip"

Name = Annotated[str | None, QueryParameter(min_length=1, max_length=1000)]


@get()
async def get_ledger(request: Request) -> LedgerStatus:
    """The log's name and size, whether it is halted, and where it is known to be damaged."""
    return await request.services[Auditing].status(request.principal)


@post("/check", status_code=200)
async def check_ledger(request: Request, from_seq: Annotated[int, QueryParameter(ge=0, le=MAX_SEQ)] = 1) -> LedgerCheck:
    """Rehash the stored log now, about 120,000 records to a request. This also clears damage that has been repaired."""
    return await request.services[Auditing].check(request.principal, from_seq or 1)


@get("/key")
async def get_ledger_key(request: Request) -> LedgerKey:
    """The key that verifies checkpoints, and the signed handovers that lead to it from each earlier key."""
    return await request.services[Auditing].key(request.principal)


@get("/checkpoint", media_type="text/plain")
async def get_checkpoint(request: Request) -> str:
    """A signed note that covers everything accepted before this request."""
    return str(await request.services[Auditing].checkpoint(request.principal))


@get("/records", media_type=_JSON_LINES)
async def list_records(
    request: Request, from_seq: Annotated[int, QueryParameter(ge=0, le=MAX_SEQ)] = 1, limit: Limit = 100
) -> Response[bytes]:
    """One canonical record a line, or only its header if the caller may not read it. Damaged ones are left out."""
    lines = await request.services[Auditing].records(request.principal, from_seq or 1, limit)
    return Response(b"".join(line + b"\n" for line in lines), media_type=_JSON_LINES)


@get("/proofs/inclusion")
async def get_inclusion_proof(
    request: Request,
    seq: Annotated[int, QueryParameter(ge=1, le=MAX_SEQ)],
    size: Annotated[int | None, QueryParameter(ge=1, le=MAX_SEQ, description="By default, the present size.")] = None,
) -> Proof:
    """The proof that a record is leaf `seq - 1` of the tree of `size` records."""
    return await request.services[Auditing].inclusion(request.principal, seq, size)


@get("/proofs/consistency")
async def get_consistency_proof(
    request: Request,
    from_size: Annotated[int, QueryParameter(name="from", ge=0, le=MAX_SEQ)],
    to: Annotated[int | None, QueryParameter(ge=0, le=MAX_SEQ, description="By default, the present size.")] = None,
) -> Proof:
    """The proof that the tree of `to` records begins with the tree of `from`."""
    return await request.services[Auditing].consistency(request.principal, from_size, to)


@get("/export", media_type=_ZIP)
async def export_ledger(
    request: Request,
    from_seq: Annotated[int | None, QueryParameter(ge=0, le=MAX_SEQ, description="The first record.")] = None,
    to_seq: Annotated[int | None, QueryParameter(ge=1, le=MAX_SEQ, description="The last record.")] = None,
    since: Since = None,
    until: Until = None,
    execution: Name = None,
    actor: Name = None,
    after_size: Annotated[
        int | None, QueryParameter(ge=0, le=MAX_SEQ, description="Add a consistency proof from a tree of this size.")
    ] = None,
) -> Stream:
    """A zip of records that verifies offline. Each export is itself recorded in the log."""
    selection = Selection(
        from_seq=from_seq or None,
        to_seq=to_seq,
        since=read_time(since, "since"),
        until=read_time(until, "until"),
        execution=execution,
        actor=actor,
    )
    return zip_answer(await request.services[Auditing].export(request.principal, selection, after_size))


def zip_answer(zipped: AsyncGenerator[bytes]) -> Stream:
    async def close() -> None:  # A stream that its client left would otherwise keep its turn until it is collected.
        await zipped.aclose()

    headers = {"Content-Disposition": 'attachment; filename="export.zip"', "Cache-Control": "no-store"}
    return Stream(zipped, media_type=_ZIP, headers=headers, background=BackgroundTask(close))


@post("/rotate-key", status_code=200)
async def rotate_ledger_key(request: Request) -> LedgerKey:
    """Sign with a new key from now on. The old one signs a handover to it, and is then given up."""
    return await request.services[Auditing].rotate_key(request.principal)


@post("/accept-restore", status_code=200)
async def accept_restore(
    request: Request, unnoticed: Annotated[bool, QueryParameter(description="Even if the log is not halted.")] = False
) -> NewEpoch:
    """Let a restored log go on, in a new epoch, and record the checkpoint that this abandons."""
    return await request.services[Auditing].accept_restore(request.principal, unnoticed=unnoticed)


ROUTES = [
    Router(
        "/v1/ledger",
        tags=["ledger"],
        route_handlers=[
            get_ledger,
            check_ledger,
            get_ledger_key,
            get_checkpoint,
            list_records,
            get_inclusion_proof,
            get_consistency_proof,
            export_ledger,
            rotate_ledger_key,
            accept_restore,
        ],
    )
]
