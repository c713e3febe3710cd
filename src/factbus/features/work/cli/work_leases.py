"""The commands of `factbus work` that take and end leases."""

from datetime import timedelta
from typing import Annotated

from cyclopts import Parameter

from factbus.cli.operator import sdk
from factbus.cli.options import UNCONDITIONAL, ConditionOptions, Duration, Json, seconds
from factbus.cli.output import cell, show
from factbus.client.modes import Sync
from factbus.errors import NotFoundError
from factbus.features.work.api.leases import DEFAULT_TTL_SECONDS, EndedSession
from factbus.features.work.api.model import Leased
from factbus.features.work.cli.shared import HeldFenceOption, ItemArgument
from factbus.features.work.client.leases import Leases

SessionOption = Annotated[str, Parameter(help="The name of the holder's session.")]
TtlOption = Annotated[Duration, Parameter(help="How long the lease lasts unless renewed: 1s to 1h, at first 5m.")]


def claim(
    id: str | None = None,
    *,
    ttl: TtlOption = None,
    session: SessionOption = "cli",
    workspace: str | None = None,
    wait: Duration = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Lease the most urgent ready item. Exits 1 if there is none.

    Args:
        id: Lease this item instead.
        workspace: Only from this workspace.
        wait: Wait up to this long for one.
    """
    leases, ttl_seconds = sdk(Leases[Sync], conditions), _ttl_seconds(ttl)
    if id is not None:
        _show_lease(leases.acquire(id, session, ttl_seconds=ttl_seconds), json)
    elif leased := leases.claim(session, ttl_seconds=ttl_seconds, workspace_id=workspace, wait=seconds(wait) or 0):
        _show_lease(leased, json)
    else:
        raise NotFoundError("No work item is ready for this token.", code="nothing_to_claim", hint="Try --wait 1m.")


def renew(
    id: ItemArgument,
    *,
    fence: HeldFenceOption,
    ttl: TtlOption = None,
    session: SessionOption = "cli",
    json: Json = False,
) -> None:
    """Extend a lease that you hold."""
    _show_lease(sdk(Leases[Sync]).renew(id, session, fence, ttl_seconds=seconds(ttl)), json)


def release(
    id: ItemArgument,
    *,
    fence: HeldFenceOption,
    session: SessionOption = "cli",
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Give an item back, for another to claim."""
    _show_lease(sdk(Leases[Sync], conditions).release(id, session, fence), json)


def takeover(
    id: ItemArgument,
    *,
    force: bool = False,
    reason: str | None = None,
    decision: str | None = None,
    ttl: TtlOption = None,
    session: SessionOption = "cli",
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Lease an item as an admin, whoever owns it.

    Args:
        force: Even from a live holder. This needs a reason and a decision.
        reason: Why it cannot wait.
        decision: The id that `factbus work decide` gave.
    """
    leased = sdk(Leases[Sync], conditions).takeover(
        id, session, ttl_seconds=_ttl_seconds(ttl), force=force, reason=reason, decision_id=decision
    )
    _show_lease(leased, json)


def revoke(id: ItemArgument, *, reason: str, conditions: ConditionOptions = UNCONDITIONAL, json: Json = False) -> None:
    """End a lease as an admin, and block its item.

    Args:
        reason: Why.
    """
    _show_lease(sdk(Leases[Sync], conditions).revoke(id, reason), json)


def end_session(session: SessionOption, *, json: Json = False) -> None:
    """Say that a holder has died, so that its items are ready again at once."""
    ids = sdk(Leases[Sync]).end_session(session)
    show(EndedSession(ids), *[f"Work item {id} is ready." for id in ids] or ["That session held nothing."], json=json)


def _ttl_seconds(ttl: timedelta | None) -> int:
    return DEFAULT_TTL_SECONDS if ttl is None else round(ttl.total_seconds())


def _show_lease(leased: Leased, json: bool) -> None:
    if leased.state == "active":
        held = f"You hold work item {leased.work_item_id} with fence {leased.fence}, until {cell(leased.expires_at)}:"
        show(leased, held, leased.item.title, json=json)
    else:
        show(leased, f"The lease is {leased.state}, and work item {leased.work_item_id} is {leased.status}.", json=json)


COMMANDS = claim, renew, release, takeover, revoke, end_session
