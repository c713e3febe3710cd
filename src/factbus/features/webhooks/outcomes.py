"""How one attempt ended, and what that says about the endpoint."""

from msgspec import Struct

_RETRIED = frozenset({408, 425, 429})
# A receiver that is being redeployed, or whose credentials have lapsed, answers these to everything.
_OUTAGE_SIGNS = frozenset({401, 403, 404})


class AttemptOutcome(Struct, gc=False):
    """`status` is `http_503`, `timeout`, `network` or the like. `http_status` is 0 if no answer came."""

    status: str
    http_status: int = 0
    reason: str | None = None
    retry_after_seconds: int = 0
    duration_ms: int = 0

    @property
    def delivered(self) -> bool:
        return 200 <= self.http_status < 300

    @property
    def worth_retrying(self) -> bool:
        return self.http_status == 0 or self.http_status in _RETRIED or 500 <= self.http_status < 600

    @property
    def looks_like_outage(self) -> bool:
        if not self.http_status:
            return self.status in ("timeout", "network")
        return self.worth_retrying or self.http_status in _OUTAGE_SIGNS
