"""`factbus mcp`."""

import asyncio
from importlib.util import find_spec

from factbus.cli.options import Json, new_app
from factbus.client.clients import AsyncClient
from factbus.errors import MissingExtraError

app = new_app("mcp")


@app.default
def mcp(*, json: Json = False) -> None:
    """Offer work, messages and approvals to an agent, as an MCP server on standard input and output.

    It calls FACTBUS_URL as FACTBUS_TOKEN, and never as the local owner. Leases are renewed while it runs, and given
    back when it ends.
    """
    if not find_spec("mcp"):
        raise MissingExtraError("agents", "`factbus mcp`")
    asyncio.run(_serve())


async def _serve() -> None:
    from factbus.features.mcp.tools import serving

    async with AsyncClient() as client, serving(client) as server:
        await server.run_stdio_async()
