"""What an importer is, and what all importers use to make events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec

from factbus.connectors.accesses import ResourceAccess
from factbus.connectors.importers.framing import Framer, JsonObjects
from factbus.errors import InvalidError
from factbus.events.event import Event
from factbus.events.masking import excerpt, scrub_id
from factbus.events.payloads import EdgeObservation, FindingReport
from factbus.ids import derived_id


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user said about the files. `settings` holds each `--set NAME=VALUE`."""

    paths: Sequence[Path] = ()
    prefix: str | None = None
    timezone: str | None = None
    by_application: bool = False
    origin: str | None = None
    server: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    grant_revisions: Mapping[str, str] = field(default_factory=dict)  # of each set, as the server has it
    grant_sets: dict[str, Path] = field(default_factory=dict)  # the file that each set came from in this run


class Skipped(NamedTuple):
    """A sound record that gives no event. Reasons are counted and shown, so a reason never quotes the record."""

    reason: str


class Importer(ABC):
    """Reads one file of one source."""

    file_patterns: ClassVar[tuple[str, ...]] = ("*.json*", "*.ndjson*", "*.log*")  # what to take from a folder
    can_follow: ClassVar[bool] = True

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self.options = options

    def framer(self) -> Framer:
        """How the file's text divides into records."""
        return JsonObjects()

    @abstractmethod
    def convert(self, record: Any) -> Iterable[Event | Skipped | InvalidError]:
        """The record's events, each with an id that a second import gives it too.

        Raise `InvalidError` or `msgspec.ValidationError` if the record is malformed; yield one if only a part is.
        """

    def finish(self) -> Iterable[Event | Skipped]:
        """Whatever was being held back when the file ended."""
        return ()


def event_id(*key: object, time: datetime | None = None) -> str:
    """An id that depends only on the source's own key for a record, and on its time if it has one."""
    digest = sha256(ascii(key).encode()).digest()
    return derived_id(time, digest) if time else digest[:16].hex()


def identity_edge(
    identity: str, access: ResourceAccess, *, is_exact: bool, time: datetime, **fields: Any
) -> EdgeObservation:
    """An access by an identity. Unless `is_exact`, the identity only approximates who acted."""
    return EdgeObservation(
        origin_kind="identity",
        origin_ref=identity,
        resource_kind=access.resource_kind,
        resource_ref=access.resource,
        mode=access.mode,
        confidence="attributed" if is_exact else "approximate",
        observed_at=time,
        **fields,
    )


def finding(
    id: str, *, source: str, kind: str, identity: str, title: str, time: datetime, labels: Mapping[str, str] = {}
) -> Event:
    """A finding about something that an identity did and that is not an access, such as a denied call."""
    title = excerpt(title + "".join(f" ({name} {value})" for name, value in labels.items()), 500)
    report = FindingReport(
        kind=kind,
        severity="medium",
        subject_kind="identity",
        subject_ref=identity,
        title=title,
        detail_hash=sha256(title.encode()).hexdigest(),
        occurred_at=time,
    )
    return Event.of(report, id=id, source=source)


def masked(event: Event) -> dict[str, Any]:
    """The event as it may leave this machine: a credential can turn up even in a path or a table's name."""
    return {name: _masked(part) for name, part in msgspec.to_builtins(event).items()}


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return scrub_id(value.encode(errors="replace").decode())
    if isinstance(value, dict):
        return {name: _masked(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(part) for part in value]
    return value
