"""Running one errand at a peer under one deadline, and judging what its failure proves."""

import asyncio
import logging
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import structlog

from factbus.access.addresses import AddressGuard
from factbus.access.trust import trusting
from factbus.features.peers.calls import CallFailedError, Errand, Progress
from factbus.features.peers.lifecycle import Observation
from factbus.features.peers.specs import Specs
from factbus.features.peers.tables import StoredBinding, StoredSpec

if TYPE_CHECKING:
    from factbus.features.peers.line import Network

GOODBYE_SECONDS = 1

log = structlog.get_logger()


class Dialler:
    def __init__(self, specs: Specs, guard: AddressGuard, *, ca_file: Path | None, proxy: str | None) -> None:
        self._specs = specs
        self._guard = guard
        self._ca_file = ca_file
        self._proxy = proxy
        self._deadlines: dict[str, asyncio.Timeout] = {}
        self._loaded: dict[str, tuple[Network, Any]] = {}
        self._loading = asyncio.Lock()

    async def call(self, spec: StoredSpec, binding: StoredBinding, errand: Errand, progress: Progress) -> Observation:
        """What the errand learnt, or else a `CallFailedError`."""
        try:
            network, protocol = await self._load(spec.protocol)
        except ImportError:  # another server, which has the extra, may have reserved the binding
            raise CallFailedError("missing_extra", certain=True) from None
        address, seen = self._specs.address_of(spec), None
        try:
            async with asyncio.timeout(spec.timeout_seconds) as deadline:
                if spec.protocol == "mcp":  # whose only way to cancel is to hang up
                    self._deadlines[binding.id] = deadline
                async with (
                    network.client(address, progress) as http,
                    protocol.connect(http, address.url, spec, binding) as peer,
                ):
                    progress.faults.clear()  # those of a handshake that succeeded explain nothing
                    seen = await errand(peer)
                    _shorten(deadline, GOODBYE_SECONDS)
        except Exception as error:
            if seen is None:  # otherwise only the goodbye failed
                failure = _judged(error, progress)
                log.info("peer_call_failed", binding=binding.id, code=failure.code, error=type(error).__name__)
                raise failure from None
        finally:
            self._deadlines.pop(binding.id, None)
        return seen

    def hang_up(self, binding_id: str) -> None:
        if deadline := self._deadlines.get(binding_id):
            _shorten(deadline, 0)

    async def _load(self, protocol: str) -> "tuple[Network, Any]":
        """At first use, since the packages are optional, and in a thread, since importing one takes a second."""

        def load() -> "tuple[Network, Any]":
            from factbus.features.peers.line import Network

            logging.getLogger(protocol).setLevel(logging.CRITICAL)  # its warnings quote what the peer sent
            adapter = import_module(f"factbus.features.peers.{protocol}_peer")
            return Network(self._guard, trusting(self._ca_file), self._proxy), adapter

        async with self._loading:
            if protocol not in self._loaded:
                self._loaded[protocol] = await asyncio.to_thread(load)
        return self._loaded[protocol]


def _shorten(deadline: asyncio.Timeout, seconds: float) -> None:
    if not deadline.expired():
        deadline.reschedule(asyncio.get_running_loop().time() + seconds)


def _judged(error: Exception, progress: Progress) -> CallFailedError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if progress.refusal:
        return CallFailedError(progress.refusal, certain=True)
    if isinstance(error, CallFailedError):
        return error
    code = "timeout" if isinstance(error, TimeoutError) else next(iter(progress.faults), "bad_answer")
    return CallFailedError(code, certain=not progress.departed)
