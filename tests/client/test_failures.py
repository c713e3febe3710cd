"""Tool calls that fail without raising."""

import pytest
from mcp.types import CallToolResult

from factbus import ExternalReference, InvalidError

pytestmark = pytest.mark.one_database


async def outcomes(server, facts):
    await facts.flush(timeout=30)
    payloads = [event["Payload"] for event in await server.owner.events()]
    return [(payload["outcome"], payload.get("error_type")) for payload in payloads if "outcome" in payload]


async def test_a_result_marked_as_an_error_is_a_failure_and_confirms_nothing(server, facts):
    @facts.tool(confirm=lambda _: ExternalReference(system="crm", id="1"))
    async def look_up(result):
        return result

    for result in CallToolResult(content=[], isError=True), {"isError": True}, {"is_error": False}:
        await look_up(result)
    assert await outcomes(server, facts) == [("failed", "tool_error")] * 2 + [("succeeded", None)]
    assert len(await server.owner.events("effect.confirmed")) == 1


async def test_fail_records_a_code_and_never_a_message(server, facts):
    async with facts.execution(actor="agent:payer") as run:
        async with run.tool("bank.pay") as call:
            call.fail("card_declined")
        async with run.tool("bank.pay") as call:
            with pytest.raises(InvalidError, match="code"):
                call.fail("Dana's card was declined")
    assert await outcomes(server, facts) == [("failed", "card_declined"), ("failed", "tool_error")]
