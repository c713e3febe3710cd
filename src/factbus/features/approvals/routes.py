"""Asking for approvals, deciding them and using them."""

from typing import Annotated

from litestar import get, post
from litestar.params import FromPath, JSONBody, QueryParameter

from factbus.api.queries import Page, PageRequest
from factbus.features.approvals import asking, deciding, queries
from factbus.features.approvals.rules import Rule
from factbus.features.approvals.shapes import Approval, NewApproval, NewVote, Status, Use
from factbus.operations.running import Commands
from factbus.server.http.commands import Conditional, command_router, run_on
from factbus.server.http.parameters import Cursor, Limit, Wait
from factbus.server.http.request import Request


@post("/approvals")
async def request_approval(request: Request, data: JSONBody[NewApproval], conditions: Conditional) -> Approval:
    """Ask people to approve an action. Policies set the terms, and the request can only tighten them."""
    return await request.services[Commands].run(request.principal, asking.request_approval, data, conditions=conditions)


@get("/approvals")
async def list_approvals(
    request: Request,
    status: Annotated[Status | None, QueryParameter(description="Only those with this status.")] = None,
    execution_id: Annotated[str | None, QueryParameter(description="Only those of this execution.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Approval]:
    """Approvals, newest first. An agent sees its own."""
    page = PageRequest(limit, cursor)
    return await request.services[Commands].read(request.principal, queries.list_approvals, status, execution_id, page)


@get("/approvals/{id:str}")
async def get_approval(request: Request, id: FromPath[str], wait: Wait = 0) -> Approval:
    """One approval. With `wait`, the answer is held back while it is pending."""
    return await request.services[Commands].poll(
        request.principal,
        queries.get_approval,
        id,
        until=lambda approval: approval.status != "pending",
        topic=queries.outcome_topic(id),
        seconds=wait,
    )


@post("/approvals/{id:str}/decisions", status_code=200)
async def decide_approval(
    request: Request, id: FromPath[str], data: JSONBody[NewVote], conditions: Conditional
) -> Approval:
    """Approve or reject, as the person that the token names."""
    return await run_on(request, conditions, queries.get_approval, deciding.decide_approval, id, data)


@post("/approvals/{id:str}/cancel", status_code=200)
async def cancel_approval(request: Request, id: FromPath[str], conditions: Conditional) -> Approval:
    """Withdraw a pending request."""
    return await run_on(request, conditions, queries.get_approval, asking.cancel_approval, id)


@post("/approvals/{id:str}/consume", status_code=200)
async def consume_approval(
    request: Request, id: FromPath[str], data: JSONBody[Use], conditions: Conditional
) -> Approval:
    """Use an approval, once, for exactly what it was given."""
    return await run_on(request, conditions, queries.get_approval, asking.consume_approval, id, data)


@get("/approval-rules")
async def list_approval_rules(request: Request) -> Page[Rule]:
    """What each enabled approval policy matches, so that an agent knows when to ask."""
    return await request.services[Commands].read(request.principal, queries.list_rules)


ROUTES = [
    command_router(
        "/v1/m/governance",
        "approvals",
        [
            request_approval,
            list_approvals,
            get_approval,
            decide_approval,
            cancel_approval,
            consume_approval,
            list_approval_rules,
        ],
    )
]
