"""How far each witness has followed the log."""

from datetime import datetime

from msgspec import Struct

from factbus.api.operation import Operation


class WitnessStatus(Struct):
    """It cosigned `size` records at `cosigned_at`, on its own clock. `problem` has lasted since `failing_since`."""

    name: str
    key: str
    size: int | None
    cosigned_at: datetime | None
    problem: str | None
    failing_since: datetime | None


class Witnesses(Struct):
    """The log has `size` records. `witnesses` are those that `serve --witness` names for it."""

    size: int
    witnesses: list[WitnessStatus]


WITNESSES = Operation("GET", "/v1/ledger/witnesses", None, Witnesses, permission="audit:read")
