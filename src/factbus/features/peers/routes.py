"""Remote peers, and the bindings of work items to them."""

from typing import Annotated

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from factbus.api.queries import Page, PageRequest
from factbus.features.peers import inbound, specs, steering
from factbus.features.peers.courier import Courier
from factbus.features.peers.model import IN_PROGRESS, Binding, BindingSpec
from factbus.features.peers.outbound import Answer, NewBinding, Outbound
from factbus.features.work.rows import topic_of
from factbus.operations.running import Commands
from factbus.server.http.commands import Conditional, command_router, run_on
from factbus.server.http.parameters import Cursor, Limit, Wait
from factbus.server.http.request import Request


@post()
async def register_binding_spec(
    request: Request, data: JSONBody[specs.NewSpec], conditions: Conditional
) -> BindingSpec:
    """Register an A2A agent or an MCP tool. A name that is in use gets its next generation."""
    registry = request.services[specs.Specs]
    await registry.check(request.principal, data)
    return await request.services[Commands].run(request.principal, registry.register, data, conditions=conditions)


@get()
async def list_binding_specs(
    request: Request, retired: FromQuery[bool] = False, limit: Limit = 100, cursor: Cursor = None
) -> Page[BindingSpec]:
    """The peers that take new bindings, newest first. `retired` adds the rest."""
    return await request.services[Commands].read(
        request.principal, specs.list_specs, retired, PageRequest(limit, cursor)
    )


@get("/{id:str}")
async def get_binding_spec(request: Request, id: FromPath[str]) -> BindingSpec:
    """One generation by its id, or the latest by its name."""
    return await request.services[Commands].read(request.principal, specs.get_spec, id)


@delete("/{id:str}", status_code=200)
async def retire_binding_spec(request: Request, id: FromPath[str], conditions: Conditional) -> BindingSpec:
    """Refuse new bindings to this peer. Those that are open go on."""
    return await request.services[Commands].run(request.principal, specs.retire, id, conditions=conditions)


@post()
async def start_binding(request: Request, data: JSONBody[NewBinding], conditions: Conditional) -> Binding:
    """Give a ready item to a peer. The answer is the reservation, and the call follows it."""
    return await request.services[Commands].run(
        request.principal, request.services[Outbound].start, data, conditions=conditions
    )


@post("/inbound")
async def open_inbound_binding(
    request: Request, data: JSONBody[inbound.NewInbound], conditions: Conditional
) -> Binding:
    """As a peer, take on a ready item or bring a new one."""
    return await request.services[Commands].run(request.principal, inbound.open_inbound, data, conditions=conditions)


@get()
async def list_bindings(
    request: Request,
    in_state: Annotated[str | None, QueryParameter(name="state")] = None,
    work_item_id: FromQuery[str | None] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Binding]:
    """Bindings, newest first."""
    page = PageRequest(limit, cursor)
    return await request.services[Commands].read(
        request.principal, steering.list_bindings, in_state, work_item_id, page
    )


@get("/{id:str}")
async def get_binding(request: Request, id: FromPath[str], wait: Wait = 0) -> Binding:
    """One binding. `wait` long-polls until it has ended or needs a person."""
    return await request.services[Commands].poll(
        request.principal,
        steering.get_binding,
        id,
        until=lambda binding: binding.state not in IN_PROGRESS,
        topic=topic_of(id),
        seconds=wait,
    )


@post("/{id:str}/messages")
async def write_to_binding(
    request: Request, id: FromPath[str], data: JSONBody[inbound.PeerMessage], conditions: Conditional
) -> Binding:
    """As the peer of an inbound binding, send a message and say how the work stands."""
    return await run_on(request, conditions, steering.get_binding, inbound.write, id, data)


@post("/{id:str}/answer", status_code=200)
async def answer_binding(
    request: Request, id: FromPath[str], data: JSONBody[Answer], conditions: Conditional
) -> Binding:
    """Give an A2A agent the input that it waits for."""
    return await run_on(request, conditions, steering.get_binding, request.services[Outbound].answer, id, data)


@post("/{id:str}/cancel", status_code=200)
async def cancel_binding(
    request: Request, id: FromPath[str], conditions: Conditional, data: JSONBody[steering.Cancel | None] = None
) -> Binding:
    """Ask the peer to stop. The item is blocked, and canceled once the peer confirms."""
    return await run_on(request, conditions, steering.get_binding, steering.cancel, id, data or steering.Cancel())


@post("/{id:str}/reconcile", status_code=200)
async def reconcile_binding(request: Request, id: FromPath[str], conditions: Conditional) -> Binding:
    """Ask an A2A agent now how the work stands. The work is not sent again."""
    await run_on(request, conditions, steering.get_binding, steering.check_reconcile, id)
    await request.services[Courier].reconcile(request.principal.tenant, id)
    return await request.services[Commands].read(request.principal, steering.get_binding, id)


@post("/{id:str}/resolve", status_code=200)
async def resolve_binding(
    request: Request, id: FromPath[str], data: JSONBody[steering.Resolve], conditions: Conditional
) -> Binding:
    """As a person, say how the work ended."""
    return await run_on(request, conditions, steering.get_binding, steering.resolve, id, data)


ROUTES = [
    command_router(
        "/v1/m/sessions/binding-specs",
        "Bindings",
        [register_binding_spec, list_binding_specs, get_binding_spec, retire_binding_spec],
    ),
    command_router(
        "/v1/m/sessions/bindings",
        "Bindings",
        [
            start_binding,
            open_inbound_binding,
            list_bindings,
            get_binding,
            write_to_binding,
            answer_binding,
            cancel_binding,
            reconcile_binding,
            resolve_binding,
        ],
    ),
]
