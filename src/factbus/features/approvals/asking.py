"""Goes once workflows imports the service."""

from factbus.features.approvals.service import cancel_approval, consume_approval, request_approval

__all__ = ["cancel_approval", "consume_approval", "request_approval"]
