"""pgAudit: which role read or wrote which table. Statements and their parameters are never looked at."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from factbus.connectors.accesses import AccessMode, ResourceAccess
from factbus.connectors.importers.hosted_postgres import LogOrJson
from factbus.connectors.importers.importer import Importer, Options, Skipped, event_id, finding, identity_edge
from factbus.connectors.importers.postgres_log import Entry, csv_fields, read_time
from factbus.errors import InvalidError
from factbus.events.event import Event
from factbus.events.masking import excerpt

SOURCE = "pgaudit"
MODES: dict[str, AccessMode] = {"READ": "read", "WRITE": "write", "DDL": "write", "FUNCTION": "unknown"}
_INSUFFICIENT_PRIVILEGE = "42501"
_ERRORS = ("ERROR", "FATAL")
_DENIAL = re.compile(r"permission denied\b|must be (?:owner|superuser)\b|new row violates row-level security")
_DENIED_OBJECT = re.compile(r"(?:permission denied for|must be owner of|security policy.* for) ([a-z ]{4,20} .{1,130})")
_AUDIT_HEAD = re.compile(r"(?:SESSION|OBJECT),\d+,\d+,[A-Z_]+,[A-Z ?]{0,60},[A-Za-z_ -]{0,60}")
_MAX_BACKENDS = 10_000


@dataclass
class _Second:
    """The records that one server process has logged within one second."""

    latest: datetime
    lines: dict[tuple[object, ...], list[object]] = field(default_factory=dict)


class PgAudit(Importer):
    file_patterns = ("*.log*", "*.csv*", "*.json*", "postgresql*")

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        self._backends: OrderedDict[int | None, _Second] = OrderedDict()
        try:
            self._zone = ZoneInfo(options.timezone) if options.timezone else None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InvalidError(
                "That time zone is not known.", field="timezone", hint="Name it like Europe/Paris."
            ) from None

    def framer(self) -> LogOrJson:
        return LogOrJson(self.options.prefix)

    def convert(self, record: Entry | Skipped) -> Iterator[Event | Skipped]:
        if isinstance(record, Skipped):
            yield record
        elif _is_denial(record):
            yield self._denial(record)
        elif not _is_audit(record):
            yield Skipped("not an audit record")
        else:
            yield self._audited(record)

    def _audited(self, entry: Entry) -> Event | Skipped:
        head = csv_fields(entry.message.removeprefix("AUDIT: "), 7)
        if not (head and _AUDIT_HEAD.fullmatch(",".join(head[:6]))) or entry.message.count(",") < 7:
            raise InvalidError("The audit record is cut short, or its fields are not pgAudit's.")
        audit_type, statement, substatement, statement_class, command, object_type, name = head
        if not (mode := MODES.get(statement_class)):
            return Skipped("a role change or utility command, not an access")
        if not name and (mode != "write" or command == "PREPARE"):
            return Skipped("names no table, as with SELECT 1 or pgaudit.log_relation = off")

        time = read_time(entry.timestamp, self._zone)
        key = (statement, substatement, statement_class, command, name)
        # The audit type is not in the id: session and object auditing can both log one access.
        repeat = self._repeat(entry, time, (audit_type, *key))
        id_ = event_id(SOURCE, entry.pid, entry.user, entry.dbname, key, repeat, time=time.replace(microsecond=0))
        if not name:
            title = f"{command} changed something that the audit record does not name"
            return self._finding(entry, id_, "unattributed_write", title, time)
        origin = self._origin(entry)
        access = ResourceAccess("postgres." + (object_type.lower().replace(" ", "_") or "object"), name, mode)
        details = {"source": "pg_audit", "tool_ref": command or None, "labels": _labels(entry) or None}
        edge = identity_edge(origin, access, is_exact=origin == entry.user, time=time, **details)
        return Event.of(edge, id=id_, source=SOURCE)

    def _denial(self, entry: Entry) -> Event:
        time = read_time(entry.timestamp, self._zone)
        denied = _DENIED_OBJECT.search(entry.message[:300].rstrip())
        title = f"PostgreSQL denied access to {denied[1]}" if denied else "PostgreSQL denied a statement"
        repeat = self._repeat(entry, time, (title, time))
        id_ = event_id(SOURCE, entry.pid, entry.user, entry.dbname, title, repeat, time=time)
        return self._finding(entry, id_, "access_denied", title, time)

    def _finding(self, entry: Entry, id: str, kind: str, title: str, time: datetime) -> Event:
        identity = self._origin(entry)
        return finding(id, source=SOURCE, kind=kind, identity=identity, title=title, time=time, labels=_labels(entry))

    def _origin(self, entry: Entry) -> str:
        if not entry.user:
            return "[unknown]"
        application = _labels(entry).get("application_name")
        return f"{entry.user}/{application}" if application and self.options.by_application else entry.user

    def _repeat(self, entry: Entry, time: datetime, key: tuple[object, ...]) -> int:
        """How many records just like this one came before it, as when a table is joined to itself.

        Line numbers would tell them apart too, but stderr has none, and one access must have one id in every format.
        """
        second = self._backends.pop(entry.pid, None)
        read_again = second and entry.pid and time < second.latest
        if not second or read_again or int(second.latest.timestamp()) != int(time.timestamp()):
            second = _Second(time)
        second.latest = time
        self._backends[entry.pid] = second
        if len(self._backends) > _MAX_BACKENDS:
            self._backends.popitem(last=False)
        lines = second.lines.setdefault(key, [])
        line = (entry.session_id, entry.line_num) if entry.line_num else len(lines)
        if entry.line_num and line in lines:
            return lines.index(line)
        lines.append(line)
        return len(lines) - 1


def _is_denial(entry: Entry) -> bool:
    # On stderr the lines that follow an error repeat its code. csvlog and jsonlog keep it all in one entry.
    if entry.error_severity not in _ERRORS and entry.line_num is None:
        return False
    if entry.state_code:
        return entry.state_code == _INSUFFICIENT_PRIVILEGE
    return entry.error_severity in _ERRORS and _DENIAL.match(entry.message) is not None


def _is_audit(entry: Entry) -> bool:
    """pgAudit hides the context, which `RAISE LOG 'AUDIT: ...'` cannot; and a STATEMENT line only quotes the client."""
    quotes_the_client = entry.error_severity in (*_ERRORS, "STATEMENT", "DETAIL", "HINT", "CONTEXT", "QUERY")
    return entry.message.startswith("AUDIT: ") and not (entry.context or quotes_the_client)


def _labels(entry: Entry) -> dict[str, str]:
    labels = {"database": entry.dbname, "application_name": entry.application_name}
    return {name: excerpt(value, 256) for name, value in labels.items() if value not in ("", "[unknown]")}
