"""What holds for an event whichever edge it came through. Each edge sends one cost and returns the refusal, if any."""

from base64 import b64encode

import grpc
import msgspec
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp_wire

from factbus.errors import ConflictError
from factbus.events.canonical import canonical
from factbus.features.grpc import connector_pb2 as wire
from tests.features.grpc.test_grpc import COST, Connector
from tests.features.policies.test_policies import PATH as POLICIES
from tests.features.policies.test_policies import forbid
from tests.support.facts import an_event
from tests.support.otlp import chat, traces

pytestmark = pytest.mark.settings(grpc_listen="127.0.0.1:0")

SOURCE = "otel"  # the only one that OTLP can have
SPAN_ID = "00f067aa0ba902b7"


async def over_grpc(server, caller, call):
    async with grpc.aio.insecure_channel(server.services.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            await call(Connector(channel, caller.token))
        except grpc.aio.AioRpcError as error:
            return error.details()


def envelope(tokens):
    return wire.IngestEnvelope(source=SOURCE, observation={"cost": COST | {"input_tokens": tokens}})


async def http(server, caller, tokens):
    answer = await caller.post("/v1/events", json=an_event(id=f"c{tokens}", source=SOURCE, InputTokens=tokens))
    return None if answer.is_success else answer.text


async def push(server, caller, tokens):
    return await over_grpc(server, caller, lambda connector: connector.push([envelope(tokens)]))


async def publish(server, caller, tokens):
    cost = COST | {"input_tokens": tokens}
    return await over_grpc(server, caller, lambda connector: connector.publish(source=SOURCE, cost=cost))


async def otlp(server, caller, tokens):
    path, body = traces(chat(tokens, 1, spanId=SPAN_ID))
    answer = await caller.post(path, json=body)
    return None if answer.json() == {} else answer.text


async def otlp_grpc(server, caller, tokens):
    ids = {"traceId": b64encode(b"t" * 16).decode(), "spanId": b64encode(b"s" * 8).decode()}
    request = ParseDict(traces(chat(tokens, 1, **ids))[1], otlp_wire.ExportTraceServiceRequest())
    async with grpc.aio.insecure_channel(server.services.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        try:
            answer = await export(request.SerializeToString(), metadata=[("authorization", f"Bearer {caller.token}")])
        except grpc.aio.AioRpcError as error:
            return error.details()
    return otlp_wire.ExportTraceServiceResponse.FromString(answer).partial_success.error_message or None


async def quarantine(server, caller, tokens):
    event = {"schema_version": "9.0.0", "event_id": f"c{tokens}", "event_type": "cost.sampled"}
    event |= {"source": {"service": SOURCE}, "payload": an_event(InputTokens=tokens)["Payload"]}
    if not (held := await caller.post("/v1/events", json=event)).is_success:
        return held.text
    answer = await server.owner.ok("POST", "/v1/quarantine/release", {"as_version": "1.0.0"})
    return str(answer) if answer["rejected"] else None


PUBLISHING = [http, push, publish, quarantine]
every_edge = pytest.mark.parametrize("edge", [*PUBLISHING, otlp, otlp_grpc])


def counted(server, status):
    return server.services.metrics.get_sample_value("factbus_events_total", {"status": status})


async def inputs(server):
    return [event["Payload"]["InputTokens"] for event in await server.owner.events("cost.sampled")]


class RefuseThirteenAndRepeats:
    def __init__(self):
        self.seen = set()

    def concerns(self, draft):
        return draft.type == "cost.sampled"

    def refusals(self, tx, tenant, arrivals):
        costs = [draft for draft, _ in arrivals if self.concerns(draft)]
        refused = [it.id for it in costs if b'"InputTokens":13' in it.payload or it.id in self.seen]
        self.seen |= {draft.id for draft in costs}
        return dict.fromkeys(refused, ConflictError("Unlucky."))


@every_edge
@pytest.mark.one_database
async def test_an_event_is_completed_stored_once_and_counted(server, edge):
    async def prepare(principal):
        def complete(draft):
            if draft.type == "cost.sampled":
                draft.payload = canonical(msgspec.json.decode(draft.payload) | {"WorkspaceRef": principal.name})
            return draft

        return complete

    server.services.intake.completers.append(prepare)
    caller = await server.caller("producer")
    assert [await edge(server, caller, 7), await edge(server, caller, 7)] == [None, None]
    [stored] = await server.owner.events("cost.sampled")
    assert stored["Payload"]["WorkspaceRef"] == "producer"
    assert counted(server, "accepted") == len(await server.owner.events(source=SOURCE))
    assert counted(server, "rejected") == 0


@every_edge
@pytest.mark.one_database
async def test_the_role_and_the_policies_decide(server, edge):
    assert "ingest:write" in await edge(server, await server.caller("viewer"), 7)
    caller = await server.caller("producer")
    await server.owner.ok(
        "POST", POLICIES, forbid(f'resource.source == "{SOURCE}"', 'action == Action::"ingest:write"')
    )
    assert "forbids ingest:write" in await edge(server, caller, 7)
    assert (await inputs(server), counted(server, "accepted"), counted(server, "rejected")) == ([], 0, 1)


@pytest.mark.parametrize("edge", PUBLISHING)
@pytest.mark.one_database
async def test_a_policy_can_take_away_an_admins_right_to_undo_spend(server, edge):
    admin = await server.caller("admin")
    assert await edge(server, admin, -5) is None
    rule = forbid(f'principal.role == "admin" && resource.source == "{SOURCE}"', 'action == Action::"ingest:admin"')
    await server.owner.ok("POST", POLICIES, rule)
    assert "ingest:admin" in await edge(server, admin, -6)
    assert await inputs(server) == [-5]


@every_edge
async def test_a_check_refuses_inside_the_transaction(server, edge):
    server.services.intake.checks.append(RefuseThirteenAndRepeats())
    assert "Unlucky" in await edge(server, await server.caller("producer"), 13)
    assert (await inputs(server), counted(server, "rejected")) == ([], 1)


async def test_a_check_spares_neighbours_and_resends_but_ends_a_push(server):
    server.services.intake.checks.append(RefuseThirteenAndRepeats())
    batch = [an_event(InputTokens=tokens) for tokens in (1, 13, 2)]
    for status in ("accepted", "duplicate"):
        answer = await server.owner.ok("POST", "/v1/events", batch)
        assert [result["status"] for result in answer["results"]] == [status, "rejected", status]
    refusal = await over_grpc(server, server.owner, lambda connector: connector.push(map(envelope, (3, 13, 4))))
    assert ("index 1" in refusal, await inputs(server)) == (True, [1, 2, 3])


@pytest.mark.one_database
async def test_what_a_revoked_token_left_in_quarantine_can_be_released(server):
    caller = await server.caller("producer")
    await caller.publish({"schema_version": "9.0.0", "event_type": "request.accepted", "payload": {}})
    await server.owner.ok("DELETE", f"/v1/tokens/{caller.token_id}")
    assert (await server.owner.ok("POST", "/v1/quarantine/release", {"as_version": "1.0.0"}))["released"] == 1
