"""What the relay needs of the MCP server behind the gate, on either transport."""

from typing import NamedTuple, Protocol

from factbus.features.mcp_gate.messages import RpcMessage


class LostAnswer(NamedTuple):
    """Why a request will get no answer from the server. `text` is for the client, and `code` for the log."""

    code: str
    text: str
    may_have_run: bool


class UpstreamListener(Protocol):
    def from_server(self, raw: bytes) -> list[RpcMessage]:
        """Take one line, and return the messages in it."""

    def on_lost_answer(self, request: RpcMessage, loss: LostAnswer) -> None: ...


class Upstream(Protocol):
    async def start(self, listener: UpstreamListener) -> None: ...

    async def send(self, raw: bytes, messages: list[RpcMessage]) -> None:
        """Send one line, which holds these messages, at most once. This does not wait for an answer."""

    async def wait(self) -> int:
        """Return the server's exit status when it has gone for good."""

    async def finish(self, seconds: float) -> None:
        """Nothing more will be sent. Give the server this long to answer what it has."""

    async def close(self) -> None: ...
