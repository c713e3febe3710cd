"""Goes once workflows imports the api."""

from factbus.features.approvals.api.approvals import ASK
from factbus.features.approvals.service import get_approval

__all__ = ["ASK", "get_approval"]
