"""Calling peers after a commit, watching over those calls with a timer, and recording what they learn."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa
import structlog

from factbus.errors import UnavailableError
from factbus.features.peers import moves
from factbus.features.peers.calls import CallProgress, Peer, PeerCallError, PeerConnector, PeerRequest
from factbus.features.peers.lifecycle import CODES, PeerStatus
from factbus.features.peers.specs import require_extra
from factbus.features.peers.tables import BINDINGS, SPECS, StoredBinding, StoredSpec
from factbus.features.work.item_changes import open_item
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.tables import servers
from factbus.store.tasks import stop

T = TypeVar("T")

MAX_QUESTIONS_PER_PEER = 16
OVERDUE_SECONDS = 60  # past its deadline, after which a call is given up although its server lives
SHUTDOWN_SECONDS = 3

log = structlog.get_logger()


class PeerUnavailableError(UnavailableError):
    code = "peer_unavailable"
    hint = "Try again later, or find out what the peer did and resolve the binding."
    retry_after_seconds = 30


class PeerCaller:
    def __init__(self, ledger: Ledger, connector: PeerConnector) -> None:
        self.server_id = ledger.store.server_id
        self._ledger = ledger
        self._connector = connector
        self._sending: set[asyncio.Task[None]] = set()
        self._asking: dict[str, dict[str, asyncio.Task[None]]] = defaultdict(dict)  # by spec, then by binding

    def send_after_commit(self, change: Change, binding: StoredBinding, spec: StoredSpec, work: PeerRequest) -> None:
        def begin() -> None:
            self._sending.add(task := _spawn(self._send(change.tenant, binding, spec, work)))
            task.add_done_callback(self._sending.discard)

        change.tx.after_commit(begin)

    def check(self, change: Change, id: str) -> None:
        """The timer's handler. It may ask the peer or give a call up. It never sends work."""
        binding = BINDINGS.find(change.tx, change.tenant, id)
        spec = SPECS.find(change.tx, change.tenant, binding.spec_id)
        if binding.direction == "inbound":
            moves.observe(change, binding, PeerStatus("ambiguous", "peer_silent"))
        elif binding.server_id:
            self._watch_call(change, binding, spec)
        elif moves.is_unwanted(change, binding):
            moves.request_cancel(change, binding)
        else:
            moves.save(change, binding)
            change.tx.after_commit(partial(self._ask_unless_busy, change.tenant, binding, spec))

    async def reconcile(self, tenant: Tenant, id: str) -> None:
        """Ask the peer now."""
        require_extra()
        binding = await self._ledger.store.read(lambda tx: BINDINGS.find(tx, tenant, id))
        spec = await self._ledger.store.read(lambda tx: SPECS.find(tx, tenant, binding.spec_id))
        if not (binding.terminal or binding.server_id):
            await self._ask(tenant, binding, spec)

    async def close(self) -> None:
        """Give the calls under way a moment, since one that is cut off becomes ambiguous."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=SHUTDOWN_SECONDS)
        await stop(*self._sending, *(task for asking in self._asking.values() for task in asking.values()))

    async def _send(self, tenant: Tenant, binding: StoredBinding, spec: StoredSpec, work: PeerRequest) -> None:
        progress = CallProgress()

        async def deliver(peer: Peer) -> PeerStatus:
            if not await self._record(tenant, partial(_mark_sent, binding)):
                raise PeerCallError("item_moved", certain=True)
            progress.is_work_next = True
            return await peer.send(work)

        try:
            seen, heard = await self._connector.call(spec, binding, deliver, progress), True
        except PeerCallError as failure:
            # An answer that did not get through leaves the peer's task open, and its question standing.
            untouched = "waiting" if binding.external_id else "failed"
            seen, heard = PeerStatus(untouched if failure.certain else "ambiguous", failure.code), False
        await self._record(tenant, partial(_end_call, binding, seen, heard=heard))

    def _watch_call(self, change: Change, binding: StoredBinding, spec: StoredSpec) -> None:
        is_alive = binding.server_id == self.server_id or (
            change.tx.is_postgres and change.tx.row(sa.select(servers).filter_by(id=binding.server_id))
        )
        if is_alive and change.now < binding.updated_at + timedelta(seconds=spec.timeout_seconds + OVERDUE_SECONDS):
            moves.save(change, binding)
            return
        binding.server_id = None
        stopped = "stopped_after_transmit" if binding.sent_at else "stopped_before_transmit"
        moves.observe(change, binding, PeerStatus("ambiguous", "timeout" if is_alive else stopped))

    def _ask_unless_busy(self, tenant: Tenant, binding: StoredBinding, spec: StoredSpec) -> None:
        """The timer has been set again already, so a question that is skipped is only put off."""

        async def ask() -> None:
            with suppress(UnavailableError):
                await self._ask(tenant, binding, spec)

        asking = self._asking[spec.id]
        if binding.id not in asking and len(asking) < MAX_QUESTIONS_PER_PEER:
            asking[binding.id] = task = _spawn(ask())
            task.add_done_callback(lambda _: asking.pop(binding.id))

    async def _ask(self, tenant: Tenant, binding: StoredBinding, spec: StoredSpec) -> None:
        try:
            seen = await self._connector.call(spec, binding, lambda peer: peer.ask(), CallProgress())
        except PeerCallError as failure:
            await self._ledger.change(tenant, partial(_note_silence, binding, spec, failure.code))
            raise PeerUnavailableError(f"The peer could not be asked. {CODES[failure.code]}") from None
        await self._ledger.change(tenant, partial(_take_answer, binding, seen))

    async def _record(self, tenant: Tenant, work: Callable[[Change], T]) -> T:
        """Retry until the database answers, since a tool's result cannot be asked for again."""
        while True:
            with suppress(UnavailableError):
                return await self._ledger.change(tenant, work)
            await asyncio.sleep(1)


def _mark_sent(reserved: StoredBinding, change: Change) -> bool:
    """The last check before the work is sent. If this returns False, it is never sent."""
    binding = BINDINGS.find(change.tx, change.tenant, reserved.id)
    if binding.version != reserved.version or not moves.has_item(binding, open_item(change, binding.work_item_id)):
        return False
    binding.sent_at = change.now
    moves.save(change, binding)
    return True


def _end_call(reserved: StoredBinding, seen: PeerStatus, change: Change, *, heard: bool) -> None:
    binding = BINDINGS.find(change.tx, change.tenant, reserved.id)
    if binding.terminal or binding.turn != reserved.turn:
        return
    binding.server_id = None
    if heard:
        binding.heard_at = change.now
    elif binding.cancel_requested_at and seen.state == "failed":
        seen = PeerStatus("canceled", "canceled_before_transmit")
    elif binding.cancel_requested_at and binding.protocol == "mcp":
        seen = PeerStatus("ambiguous", "cancel_unconfirmed")
    moves.observe(change, binding, seen)


def _take_answer(asked: StoredBinding, seen: PeerStatus, change: Change) -> None:
    binding = BINDINGS.find(change.tx, change.tenant, asked.id)
    if binding.version == asked.version:  # or else the answer is older than what we know
        binding.heard_at = change.now
        moves.observe(change, binding, seen)


def _note_silence(asked: StoredBinding, spec: StoredSpec, code: str, change: Change) -> None:
    """One failed question proves little. Only silence for the peer's whole timeout makes it ambiguous."""
    binding = BINDINGS.find(change.tx, change.tenant, asked.id)
    silence = change.now - max(binding.updated_at, binding.heard_at or binding.updated_at)
    if binding.version == asked.version and silence >= timedelta(seconds=spec.timeout_seconds):
        moves.observe(change, binding, PeerStatus("ambiguous", code))


def _spawn(call: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            log.error("binding_failed", exc_info=task.exception())

    task = asyncio.create_task(call)
    task.add_done_callback(report)
    return task
