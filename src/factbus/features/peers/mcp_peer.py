"""One tool of an MCP server, over Streamable HTTP."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from factbus.features.peers.calls import Peer, PeerCallError, PeerRequest
from factbus.features.peers.lifecycle import PeerStatus
from factbus.features.peers.tables import StoredBinding, StoredSpec


@asynccontextmanager
async def connect(http: httpx2.AsyncClient, url: str, spec: StoredSpec, binding: StoredBinding) -> AsyncIterator[Peer]:
    assert spec.tool  # no MCP spec with a URL is saved without one
    transport = streamable_http_client(url, http_client=http, max_sse_event_size=None)  # our transport bounds it
    # Not validated: a pattern in the peer's own schema could stall the event loop.
    async with Client(transport, cache=None, validate_tool_results=False) as client:
        page = await client.list_tools()
        while not any(tool.name == spec.tool for tool in page.tools):
            if not page.next_cursor:
                raise PeerCallError("tool_not_found", certain=True)
            page = await client.list_tools(cursor=page.next_cursor)
        yield _Tool(client, spec.tool, binding.id)


class _Tool:
    def __init__(self, client: Client, name: str, binding_id: str) -> None:
        self._client = client
        self._name = name
        self._binding_id = binding_id

    async def send(self, work: PeerRequest) -> PeerStatus:
        meta = cast(types.RequestParamsMeta, {"factbus/binding_id": self._binding_id})
        try:
            # Through the session, because the client's own method calls again after some answers.
            result = await self._client.session.call_tool(
                self._name, work.arguments, meta=meta, allow_input_required=True
            )
        except MCPError as error:
            if error.code in {types.INVALID_PARAMS, types.METHOD_NOT_FOUND}:
                raise PeerCallError("refused", certain=True) from None
            raise
        if not isinstance(result, types.CallToolResult):
            return PeerStatus("failed", "input_required")
        state, code = ("failed", "failed") if result.is_error else ("succeeded", "completed")
        return PeerStatus(state, code, reply=_text(result))

    async def ask(self) -> PeerStatus:
        """A call leaves nothing behind to ask about."""
        return PeerStatus("ambiguous", "task_not_found")


def _text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_written, result.content))


def _written(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(uri=uri):
            return str(uri)
    return f"[{block.type}, not kept]"
