"""When a failed delivery is tried again. Time and randomness arrive as arguments."""

from collections.abc import Sequence

JITTER = 0.2
RETRY_AFTER_CEILING_SECONDS = 3600
LONGEST_PROBE_SECONDS = 300
_PROBE_SECONDS_WITHOUT_LADDER = 30


def retry_delay(ladder: Sequence[float], failures: int, retry_after: float, jitter: float) -> float | None:
    """Seconds until the next attempt; None sends the delivery to the dead letters. `jitter` is from -1 to 1."""
    if failures > len(ladder):
        return None
    return _stretched(ladder[failures - 1], retry_after, jitter)


def probe_delay(ladder: Sequence[float], probes: int, retry_after: float, jitter: float) -> float:
    """Seconds until a held endpoint is tried again: up the ladder, but never so far that recovery goes unnoticed."""
    step = ladder[min(probes, len(ladder) - 1)] if ladder else _PROBE_SECONDS_WITHOUT_LADDER
    return _stretched(min(step, LONGEST_PROBE_SECONDS), retry_after, jitter)


def _stretched(step: float, retry_after: float, jitter: float) -> float:
    # Jitter is for our own step alone: applied afterwards, it could come in under what the receiver asked for.
    return max(step * (1 + JITTER * jitter), min(retry_after, RETRY_AFTER_CEILING_SECONDS))
