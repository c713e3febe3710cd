"""Sending again: a replay of part of the log, or the redelivery of what had ended. Or giving a dead letter up."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

import sqlalchemy as sa
from msgspec import Meta, Struct
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.api.bodies import Body
from factbus.errors import ConflictError, InvalidError
from factbus.features.webhooks.authority import ADMIN
from factbus.features.webhooks.deliveries import NEXT_STATES, WAITING, Key, Status, parse_delivery_id
from factbus.features.webhooks.delivery_store import (
    ROWS_PER_WRITE,
    discard_dead_letter,
    has_key,
    next_dead_letters,
    requeue,
)
from factbus.features.webhooks.history import DeliveryDetail, History, NoSuchDeliveryError
from factbus.features.webhooks.status import Replay
from factbus.features.webhooks.subscription_store import Stored, insert_replay, read_progress
from factbus.features.webhooks.subscriptions import Subscriptions
from factbus.features.webhooks.tables import UNDELIVERED, deliveries
from factbus.ledger.change import Change
from factbus.ledger.tree import read_head

T = TypeVar("T")
Seq = Annotated[int, Meta(ge=0, le=2**53 - 1)]


class NewReplay(Body, frozen=True):
    """Both ends are included. By default it runs to the end of the log as it is now."""

    from_seq: Seq
    to_seq: Seq | None = None


class Redelivery(Struct):
    queued: int


class Resending:
    def __init__(self, subscriptions: Subscriptions, history: History) -> None:
        self._find = history.find
        self._steer = subscriptions.steer

    async def replay(self, principal: Principal, id: str, wanted: NewReplay) -> Replay:
        def replay(change: Change, stored: Stored) -> Replay:
            size = read_head(change.tx, change.tenant).size
            first, last = max(wanted.from_seq, 1), size if wanted.to_seq is None else min(wanted.to_seq, size)
            if first > size + 1:  # a reader that has seen everything holds `size + 1`, and is owed nothing
                raise InvalidError(f"from_seq is past the end of the log, which is {size}.", field="from_seq")
            if wanted.to_seq is not None and wanted.to_seq < first:
                raise InvalidError("to_seq is before from_seq.", field="to_seq")
            change.record_admin("subscription.replayed", id, from_seq=first, to_seq=last)
            return Replay.of(insert_replay(change.tx, id, replace(stored.filters[-1], from_seq=first), last))

        return await self._steer(principal, id, ADMIN, replay)

    async def redeliver(self, principal: Principal, id: str) -> DeliveryDetail:
        """Queue a delivery again, under the same id and with the whole ladder before it."""

        def redeliver(change: Change, delivery: DeliveryDetail, key: Key) -> DeliveryDetail:
            if (status := delivery.status) in WAITING or Status.QUEUED not in NEXT_STATES[status]:
                raise ConflictError(
                    f"This delivery is {status}, so it cannot be redelivered.", code="not_redeliverable"
                )
            requeue(change.tx, delivery.subscription, status, has_key(key))
            change.record_admin("delivery.redelivered", id)
            return self._find(change.tx, change.tenant, id)

        return await self._change_delivery(principal, id, redeliver)

    async def discard(self, principal: Principal, id: str) -> None:
        """Forget a dead letter. Its event stays in the log, where a replay can reach it."""

        def discard(change: Change, delivery: DeliveryDetail, key: Key) -> None:
            if delivery.status is not Status.DEAD:
                raise ConflictError(f"This delivery is {delivery.status}, not a dead letter.", code="not_dead")
            discard_dead_letter(change.tx, delivery.subscription, key)
            change.record_admin("delivery.discarded", id)

        await self._change_delivery(principal, id, discard)

    async def redeliver_dead_letters(self, principal: Principal, id: str) -> Redelivery:
        """A part at a time, in the log's order, so that one which dies again meanwhile is not taken twice."""

        def requeue_part(after_seq: int, change: Change, _: Stored) -> tuple[int, int]:
            seqs = next_dead_letters(change.tx, id, after_seq)
            if not seqs:
                return 0, after_seq
            part = sa.and_(UNDELIVERED, deliveries.c.event_seq.between(seqs[0], seqs[-1]))
            count = requeue(change.tx, id, Status.DEAD, part)
            change.record_admin("subscription.redelivered", id, count=count)
            return count, seqs[-1]

        total, reached = 0, 0
        while True:
            count, reached = await self._steer(principal, id, ADMIN, partial(requeue_part, reached))
            total += count
            if count < ROWS_PER_WRITE:
                return Redelivery(total)

    async def _change_delivery(
        self, principal: Principal, id: str, act: Callable[[Change, DeliveryDetail, Key], T]
    ) -> T:
        principal.require(ADMIN)
        if not (parsed := parse_delivery_id(id)):
            raise NoSuchDeliveryError
        subscription_id, key = parsed

        def locked(change: Change, _: Stored) -> T:
            read_progress(change.tx, subscription_id, lock=True)
            return act(change, self._find(change.tx, change.tenant, id), key)

        return await self._steer(principal, subscription_id, ADMIN, locked)
