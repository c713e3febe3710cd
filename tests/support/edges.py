"""One write through each of a server's edges, to see how they all answer while the database has a fault."""

import time
import uuid

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from tests.support.facts import an_event, eventually
from tests.support.otlp import chat, traces

ACCEPTED = {"http": 200, "otlp": 200, "otlp_grpc": "OK", "console": 200, "readyz": 200}
RETRY = dict.fromkeys(ACCEPTED, "503, retry after 1") | {"otlp_grpc": "UNAVAILABLE"}


async def write_through_every_edge(server, visitor):
    """The server must listen for gRPC."""
    otlp_path, spans = traces(chat(10, 5, id=uuid.uuid4().hex))
    answers = {
        "http": await server.owner.post("/v1/events", json=an_event()),
        "otlp": await server.owner.post(otlp_path, json=spans),
        "console": await visitor.post("/console/sign-in", data={"token": server.owner_token}),
        "readyz": await server.owner.get("/readyz"),
    }
    return {edge: _status(answer) for edge, answer in answers.items()} | {"otlp_grpc": await _export(server)}


async def until_it_accepts(server):
    async def accepts():
        return (await server.owner.post("/v1/events", json=an_event())).is_success

    await eventually(accepts)


def _status(answer):
    wait = answer.headers.get("retry-after")
    return f"{answer.status_code}, retry after {wait}" if wait else answer.status_code


async def _export(server):
    request = ExportTraceServiceRequest()
    span = request.resource_spans.add().scope_spans.add().spans.add()
    span.trace_id, span.span_id = uuid.uuid4().bytes, uuid.uuid4().bytes[:8]
    span.start_time_unix_nano = span.end_time_unix_nano = time.time_ns()
    span.attributes.add(key="gen_ai.operation.name").value.string_value = "chat"
    span.attributes.add(key="gen_ai.request.model").value.string_value = "claude-sonnet-4-5"
    span.attributes.add(key="gen_ai.usage.input_tokens").value.int_value = 10
    async with grpc.aio.insecure_channel(server.services.grpc_address) as channel:
        try:
            await TraceServiceStub(channel).Export(
                request, metadata=[("authorization", f"Bearer {server.owner_token}")]
            )
        except grpc.aio.AioRpcError as error:
            return error.code().name
    return "OK"
