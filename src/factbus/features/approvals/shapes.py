"""Goes once workflows imports the api."""

from factbus.features.approvals.api.approvals import ApprovalTier as RiskTier
from factbus.features.approvals.api.approvals import ApprovalUse as Use
from factbus.features.approvals.api.approvals import (
    Approvers,
    NewApproval,
    Remark,
)

__all__ = ["Approvers", "NewApproval", "Remark", "RiskTier", "Use"]
