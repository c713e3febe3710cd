"""`factbus gate`."""

import asyncio
import logging
import os
import re
from string import Template
from typing import Annotated

import httpx
from cyclopts import Parameter

from factbus.cli import UsageError
from factbus.cli.options import Json, new_app
from factbus.client.connection import Target
from factbus.features.mcp_gate.http_upstream import HttpUpstream
from factbus.features.mcp_gate.http_wire import HEADER_NAME
from factbus.features.mcp_gate.session import serve_gate
from factbus.features.mcp_gate.stdio_upstream import StdioUpstream, without_factbus
from factbus.features.mcp_gate.upstream import Upstream

app = new_app("gate")

# With two underscores in it, or one at its end, a name could not be told from its tool's in `mcp__NAME__TOOL`.
_NAME = re.compile(r"(?!.*__)[\w.-]{1,64}(?<!_)", re.ASCII)


@app.default
def gate(
    *command: str,
    name: str,
    url: str | None = None,
    header: Annotated[list[str] | None, Parameter(n_tokens=1)] = None,
    json: Json = False,
) -> int:
    """Stand in front of an MCP server, and allow, hold or deny each tool call as the policies say.

    It is itself an MCP server on standard input and output, and passes everything else through. It calls FACTBUS_URL
    as FACTBUS_TOKEN, and never as the local owner.

    Args:
        command: After `--`, the command that starts the server.
        name: The server's name in policies, where a call's action is `mcp__NAME__TOOL`.
        url: In place of a command, the address of a server that speaks streamable HTTP.
        header: For `--url`, such as `'Authorization: Bearer ${KEY}'`. Variables are filled in. Repeatable.
    """
    if not _NAME.fullmatch(name):
        raise UsageError(
            "--name takes up to 64 letters, digits, dots, hyphens and single underscores.",
            field="name",
            hint="Write, say, --name github.",
        )
    if bool(command) == bool(url) or (header and not url):
        raise UsageError(
            "Give either a command, or --url and its headers.",
            hint="Write `factbus gate --name NAME -- COMMAND...` or `factbus gate --name NAME --url URL`.",
        )
    target = Target.find()
    upstream: Upstream
    if url:
        upstream = HttpUpstream(_address(url), dict(map(_header, header or ())))
    else:
        upstream = StdioUpstream(command, without_factbus(os.environ, target.token))
    logging.basicConfig(format="factbus gate: %(message)s")
    return asyncio.run(serve_gate(name, upstream, target))


def _address(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in {"http", "https"} or not url.host or not 0 < (url.port or 80) < 65_536:
        raise UsageError("--url is not an HTTP address.", field="url", hint="Write, say, https://example.com/mcp.")
    return url


def _header(option: str) -> tuple[str, str]:
    name, colon, text = map(str.strip, option.partition(":"))
    template = Template(text)
    if unset := [variable for variable in template.get_identifiers() if variable not in os.environ]:
        raise UsageError(
            f"--header names the variable {unset[0]}, which is not set.",
            field="header",
            hint="Set it for the gate, or write $$ for a dollar sign.",
        )
    value = template.safe_substitute(os.environ).strip()
    if not (colon and HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
        raise UsageError("--header takes NAME: VALUE, in printable ASCII.", field="header")
    return name, value
