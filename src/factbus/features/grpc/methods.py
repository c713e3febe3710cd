"""The gRPC methods. They take bytes, so that a message that does not parse is the caller's error and not ours."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import grpc
import structlog

from factbus.access.principal import Principal
from factbus.api.events import StreamQuery
from factbus.errors import (
    ConflictError,
    FactbusError,
    ForbiddenError,
    InvalidError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from factbus.events.catalog import LIVE_TYPES, read_permission
from factbus.features.events.reading import follow_events
from factbus.features.grpc import connector_pb2 as wire
from factbus.features.grpc.translation import admit_envelope, admit_message, message_of, parse, require_live
from factbus.features.telemetry.otlp.protocol import SIGNALS, Signal
from factbus.features.telemetry.otlp.receiver import OtlpReceiver
from factbus.features.telemetry.otlp.tables import ExportRefusal
from factbus.server.services import Services
from factbus.store.tasks import stop

GrpcContext = grpc.aio.ServicerContext[Any, bytes]
GrpcMethod = Callable[[Services, Principal, Any, GrpcContext], Awaitable[bytes | None]]

# OTLP exporters retry UNAVAILABLE, but give up on a bare RESOURCE_EXHAUSTED.
STATUSES: dict[type[FactbusError], grpc.StatusCode] = {
    InvalidError: grpc.StatusCode.INVALID_ARGUMENT,
    TooLargeError: grpc.StatusCode.INVALID_ARGUMENT,
    UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    ForbiddenError: grpc.StatusCode.PERMISSION_DENIED,
    ConflictError: grpc.StatusCode.ALREADY_EXISTS,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
}

MAX_ITEMS_AHEAD = 500
MAX_BYTES_AHEAD = 2**20

log = structlog.get_logger()


def handlers(services: Services) -> list[grpc.GenericRpcHandler]:
    methods_by_service: dict[str, dict[str, grpc.RpcMethodHandler[Any, Any]]] = {
        "olivares.sdk.v1.IngestService": {
            "Push": grpc.stream_unary_rpc_method_handler(_authenticated(services, _push))
        },
        "olivares.sdk.v1.HostService": {
            "Publish": grpc.unary_unary_rpc_method_handler(_authenticated(services, _publish)),
            "Subscribe": grpc.unary_stream_rpc_method_handler(_authenticated(services, _subscribe)),
        },
    }
    for signal in SIGNALS:
        # The same on the wire as a unary method, whose handler would never hear of a message that gRPC refused.
        export = _authenticated(services, _export(signal), on_bad_token=services[OtlpReceiver].refused.count_bad_token)
        methods_by_service[signal.grpc_service] = {"Export": grpc.stream_unary_rpc_method_handler(export)}
    return [grpc.method_handlers_generic_handler(name, methods) for name, methods in methods_by_service.items()]


def _authenticated(
    services: Services, method: GrpcMethod, on_bad_token: Callable[[str], Awaitable[None]] | None = None
) -> Callable[[Any, GrpcContext], Awaitable[bytes | None]]:
    async def handle(request: Any, context: GrpcContext) -> bytes | None:
        metadata = context.invocation_metadata() or ()
        authorization = next((str(value) for name, value in metadata if name == "authorization"), "")
        try:
            principal = await services.authenticator.authenticate(authorization)
            with services.open_requests.serving(principal.tenant.name):
                return await method(services, principal, request, context)
        except FactbusError as error:
            if on_bad_token and isinstance(error, UnauthenticatedError):
                await on_bad_token(authorization)
            family = next((family for family in type(error).__mro__ if family in STATUSES), FactbusError)
            status, details = STATUSES.get(family, grpc.StatusCode.INTERNAL), str(error)
        except grpc.aio.BaseError:  # the caller has gone
            return None
        except Exception:  # gRPC would send the exception's text, which may quote a payload
            log.exception("request_failed")
            status, details = grpc.StatusCode.INTERNAL, "The server failed. Its log says where."
        return await context.abort(status, details)

    return handle


async def _publish(services: Services, principal: Principal, request: bytes, _: GrpcContext) -> bytes:
    [outcome] = await services.intake.publish_until_refused(principal, [request], admit_message)
    if isinstance(outcome, FactbusError):
        raise outcome
    return b""


async def _subscribe(services: Services, principal: Principal, request: bytes, context: GrpcContext) -> None:
    types = sorted(set(parse(wire.SubscribeRequest, request).types or LIVE_TYPES))
    for type in types:
        require_live(type, "types")
    if principal.permissions.isdisjoint(map(read_permission, types)):
        principal.require(read_permission(types[0]))
    next_seq = await services.ledger.size(principal.tenant) + 1
    await context.send_initial_metadata(())
    async with aclosing(follow_events(services, principal, StreamQuery(type=tuple(types)), from_seq=next_seq)) as pages:
        async for page in pages:
            for record in page.records:
                await context.write(message_of(record).SerializeToString())
    raise UnavailableError("The server is stopping.", hint="Subscribe again.")


def _export(signal: Signal) -> GrpcMethod:
    async def export(services: Services, principal: Principal, stream: AsyncIterator[bytes], _: GrpcContext) -> bytes:
        receiver, request = services[OtlpReceiver], None
        try:
            request = await anext(aiter(stream), None)
        finally:
            if request is None:
                await asyncio.shield(receiver.refused.add(principal.tenant.id, ExportRefusal.REFUSED_UNDELIVERED))
        if request is None:
            raise InvalidError("The export did not arrive.", hint="Send at most 64 MiB, as gzip, deflate or plain.")
        try:
            with receiver.body_limiter.borrowing() as borrow:
                borrow(len(request))
                return await receiver.export(principal, signal, request)
        except FactbusError as error:
            await receiver.refused.count(principal.tenant.id, error)
            raise

    return export


async def _push(services: Services, principal: Principal, stream: AsyncIterator[bytes], _: GrpcContext) -> bytes:
    """Whatever arrives while one commit is under way goes into the next."""
    principal.require_role("ingest:write")
    summary = wire.IngestSummary()
    async with aclosing(_batches(stream)) as batches:
        async for batch in batches:
            principal = await services.authenticator.token(principal.id)  # a stream can outlive its token
            for outcome in await services.intake.publish_until_refused(principal, batch, admit_envelope):
                if isinstance(outcome, FactbusError):
                    raise _at_index(summary.accepted, outcome)
                summary.accepted += 1
                summary.duplicates += outcome.duplicate
    return summary.SerializeToString()


def _at_index(index: int, error: FactbusError) -> FactbusError:
    family = ForbiddenError if isinstance(error, ForbiddenError) else InvalidError
    return family(f"Item at index {index}: {error.message}", field=error.field, hint=error.hint, code=error.code)


async def _batches(stream: AsyncIterator[bytes]) -> AsyncGenerator[list[bytes]]:
    waiting: list[bytes] = []
    size, arrived, taken = 0, asyncio.Event(), asyncio.Event()

    async def read_ahead() -> None:
        nonlocal size
        async for data in stream:
            waiting.append(data)
            size += len(data)
            arrived.set()
            if len(waiting) >= MAX_ITEMS_AHEAD or size >= MAX_BYTES_AHEAD:
                taken.clear()
                await taken.wait()

    reader = asyncio.create_task(read_ahead())
    reader.add_done_callback(lambda _: arrived.set())
    try:
        while waiting or not reader.done():
            await arrived.wait()
            arrived.clear()
            batch, size = waiting.copy(), 0
            waiting.clear()
            taken.set()
            if batch:
                yield batch
        await reader
    finally:
        await stop(reader)
