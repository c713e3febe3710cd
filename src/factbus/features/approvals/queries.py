"""Goes once workflows and the overview import the api."""

from typing import Any

from factbus.features.approvals import service
from factbus.features.approvals.api.approvals import ASK, ApprovalQuery
from factbus.features.approvals.service import get_approval

__all__ = ["ASK", "get_approval", "list_approvals"]


def list_approvals(tx: Any, principal: Any, *_: object) -> Any:
    return service.list_approvals(tx, principal, ApprovalQuery(status="pending"))
