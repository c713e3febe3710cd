"""Making one request to a remote A2A agent or MCP server, and judging what its failure proves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, Protocol

import structlog

from factbus.access.egress import Egress
from factbus.features.peers.lifecycle import PeerStatus
from factbus.features.peers.specs import address_of
from factbus.features.peers.tables import StoredBinding, StoredSpec
from factbus.store.vault import Vault

CLOSE_SECONDS = 1

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, repr=False)
class PeerRequest:
    """What the peer is given. It exists only in the memory of the server that sends it."""

    text: str
    arguments: dict[str, Any]


class PeerCallError(Exception):
    """A call that told us nothing about the work. It is `certain` if the peer cannot have acted on it."""

    def __init__(self, code: str, *, certain: bool = False) -> None:
        super().__init__(code)
        self.code = code
        self.certain = certain


class Peer(Protocol):
    """A peer whose card has been read, or whose handshake is done."""

    async def send(self, work: PeerRequest) -> PeerStatus: ...

    async def ask(self) -> PeerStatus: ...


PeerAction = Callable[[Peer], Awaitable[PeerStatus]]


@dataclass(slots=True)
class CallProgress:
    """How far a call got, which decides what its failure means."""

    is_work_next: bool = False  # the next POST carries the work
    may_have_sent: bool = False  # that POST may have reached the peer
    faults: list[str] = field(default_factory=list)
    refusal: str | None = None  # the code for an HTTP status that refused the work


class PeerConnector:
    """Makes calls, each under one deadline."""

    def __init__(self, vault: Vault, egress: Egress) -> None:
        self._vault = vault
        self._egress = egress
        self._deadlines: dict[str, asyncio.Timeout] = {}
        self._loaded: dict[str, tuple[Any, Any]] = {}
        self._loading = asyncio.Lock()

    async def call(
        self, spec: StoredSpec, binding: StoredBinding, action: PeerAction, progress: CallProgress
    ) -> PeerStatus:
        """Connect to the peer and run `action` on it. Raises PeerCallError."""
        try:
            http_client, connect = await self._load(spec.protocol)
        except ImportError:  # another server, which has the extra, may have reserved the binding
            raise PeerCallError("missing_extra", certain=True) from None
        address, seen = address_of(self._vault, spec), None
        try:
            async with asyncio.timeout(spec.timeout_seconds) as deadline:
                if spec.protocol == "mcp":  # whose only way to cancel is to hang up
                    self._deadlines[binding.id] = deadline
                async with (
                    http_client(address, progress) as http,
                    connect(http, address.url, spec, binding) as peer,
                ):
                    progress.faults.clear()  # those of a handshake that succeeded explain nothing
                    seen = await action(peer)
                    _shorten(deadline, CLOSE_SECONDS)
        except Exception as error:
            if seen is None:  # otherwise only closing the connection failed
                failure = _failure_of(error, progress)
                log.info("peer_call_failed", binding=binding.id, code=failure.code, error=type(error).__name__)
                raise failure from None
        finally:
            self._deadlines.pop(binding.id, None)
        return seen

    def hang_up(self, binding_id: str) -> None:
        if deadline := self._deadlines.get(binding_id):
            _shorten(deadline, 0)

    async def _load(self, protocol: str) -> tuple[Any, Any]:
        """Import at first use, since the packages are optional, and in a thread, since that takes a second."""

        def load() -> tuple[Any, Any]:
            from factbus.features.peers.transport import guarded_client

            logging.getLogger(protocol).setLevel(logging.CRITICAL)  # its warnings quote what the peer sent
            client = partial(guarded_client, self._egress, self._egress.tls)
            return client, import_module(f"factbus.features.peers.{protocol}_peer").connect

        async with self._loading:
            if protocol not in self._loaded:
                self._loaded[protocol] = await asyncio.to_thread(load)
        return self._loaded[protocol]


def _shorten(deadline: asyncio.Timeout, seconds: float) -> None:
    if not deadline.expired():
        deadline.reschedule(asyncio.get_running_loop().time() + seconds)


def _failure_of(error: Exception, progress: CallProgress) -> PeerCallError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if progress.refusal:
        return PeerCallError(progress.refusal, certain=True)
    if isinstance(error, PeerCallError):
        return error
    code = "timeout" if isinstance(error, TimeoutError) else next(iter(progress.faults), "bad_answer")
    return PeerCallError(code, certain=not progress.may_have_sent)
