"""One call to a peer, in terms that need neither protocol's package."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from factbus.features.peers.lifecycle import Observation


@dataclass(frozen=True, slots=True, repr=False)
class Parcel:
    """What the peer is given. It exists only in the memory of the server that sends it."""

    text: str
    arguments: dict[str, Any]


class CallFailedError(Exception):
    """A call that brought no word of the work. It is `certain` if the peer cannot have acted on it."""

    def __init__(self, code: str, *, certain: bool = False) -> None:
        super().__init__(code)
        self.code = code
        self.certain = certain


class Peer(Protocol):
    """A peer whose card has been read, or whose handshake is done."""

    async def send(self, parcel: Parcel) -> Observation: ...

    async def ask(self) -> Observation: ...


Errand = Callable[[Peer], Awaitable[Observation]]


@dataclass(slots=True)
class Progress:
    """How far a call got, which decides what its failure means."""

    armed: bool = False  # the next POST carries the work
    departed: bool = False  # that POST may have reached the peer
    faults: list[str] = field(default_factory=list)
    refusal: str | None = None  # the code for an HTTP status that turned the work away
