"""PostgreSQL's log inside the JSON of CloudNativePG, Google's Cloud Logging and Amazon's CloudWatch Logs."""

import re
from collections.abc import Iterator
from datetime import UTC
from typing import Any

import msgspec

from factbus.connectors.importers.framing import Frame, Framer, JsonObjects
from factbus.connectors.importers.importer import Skipped
from factbus.connectors.importers.postgres_log import Entries, Entry
from factbus.errors import InvalidError
from factbus.events.payloads.fields import Time

_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_MAY_START_JSON = re.compile(r"\s*(?:\[\s*)?(?:\{\s*)?")
_NOT_POSTGRES = Skipped("a message of the operator or the service, not of PostgreSQL")

# The names of a log entry's fields, and of an audit record's first seven, in each wrapper.
_OPERATOR_FIELDS = {
    "timestamp": "log_time",
    "user": "user_name",
    "dbname": "database_name",
    "pid": "process_id",
    "line_num": "session_line_num",
    "state_code": "sql_state_code",
    **{name: name for name in ("session_id", "error_severity", "message", "context", "application_name")},
}
_OPERATOR_AUDIT = ("audit_type", "statement_id", "substatement_id", "class", "command", "object_type", "object_name")
_GOOGLE_AUDIT = ("auditType", "statementId", "substatementId", "auditClass", "command", "objectType", "object")


class LogOrJson:
    """Log entries from a file of log lines or, if it starts like JSON, of JSON objects that are or wrap entries."""

    def __init__(self, prefix: str | None) -> None:
        self._lines = Entries(prefix)
        self._framer: Framer | None = None
        self._start = ""

    def feed(self, text: str, *, last: bool) -> Iterator[Frame]:
        if not self._framer:
            text = self._start = self._start[-1000:] + text
            if _MAY_START_JSON.fullmatch(text) and not last:
                return
            self._framer = JsonObjects(lists=("events",)) if _JSON_START.match(text) else self._lines
        for line, record in self._framer.feed(text, last=last):
            for entry in self._unwrap(record) if isinstance(record, dict) else [record]:
                yield Frame(line, entry)

    def _unwrap(self, wrapper: Any) -> list[Entry | Skipped | InvalidError]:
        try:
            match wrapper:
                case {"logEvents": [*events]} | {"events": [*events]} | {"entries": [*events]} | {"results": [*events]}:
                    return [entry for event in events for entry in self._unwrap(event)]
                case list(fields):  # a row of CloudWatch Logs Insights
                    return self._unwrap({it["field"]: it["value"] for it in fields})
                case {"log": str(text)} if text.startswith("{"):  # from a container's log file
                    return self._unwrap(msgspec.json.decode(text))
            return [self._entry(wrapper)]
        except InvalidError as error:
            return [error]
        except (msgspec.DecodeError, RecursionError, KeyError, TypeError, ValueError) as error:
            detail = f" ({error})" if isinstance(error, msgspec.DecodeError) else ""
            return [InvalidError(f"Not a PostgreSQL log entry{detail}.")]

    def _entry(self, wrapper: Any) -> Entry | Skipped:
        match wrapper:
            case {"record": {"log_time": _} as record}:
                return _from_operator(record)
            case {"protoPayload": {"request": {"auditClass": _} as audit}} | {
                "jsonPayload": {"auditClass": _} as audit
            }:
                return _from_google(audit, wrapper)
            case {"protoPayload": _} | {"logger": _, "msg": _} | {"logging_pod": _, "msg": _}:
                return _NOT_POSTGRES
            case {"error_severity": _}:  # jsonlog itself
                pass
            case {"message": str(text)} | {"@message": str(text)} | {"textPayload": str(text)} | {"log": str(text)}:
                is_continuation = text.startswith(("\t", "CWL CONTROL MESSAGE"))
                return Skipped("not an audit record") if is_continuation else self._lines.parse(text.rstrip("\n"))
        return msgspec.convert(wrapper, Entry)


def _from_operator(record: dict[str, Any]) -> Entry:
    fields = {ours: record[theirs] for ours, theirs in _OPERATOR_FIELDS.items() if record.get(theirs)}
    if audit := record.get("audit"):  # The operator has taken the message apart.
        fields["message"] = _audit_message(dict(audit), _OPERATOR_AUDIT)
    return msgspec.convert(fields, Entry, strict=False)


def _from_google(audit: dict[str, Any], log_entry: Any) -> Entry | Skipped:
    if float(audit.get("chunkIndex", 1)) > 1:
        return Skipped("a further part of a long statement")
    time = msgspec.convert(log_entry["timestamp"], Time).astimezone(UTC)
    fields = {
        "timestamp": f"{time:%Y-%m-%d %H:%M:%S.%f} UTC",
        "error_severity": "LOG",
        "message": _audit_message(audit, _GOOGLE_AUDIT),
        "user": audit.get("user", ""),
        "dbname": audit.get("database", ""),
        "pid": audit.get("databaseSessionId"),
    }
    return msgspec.convert(fields, Entry, strict=False)


def _audit_message(audit: dict[str, Any], names: tuple[str, ...]) -> str:
    """The message as pgAudit wrote it, without the statement. Cloud Logging may write a whole number as 2.0."""
    values = (int(value) if isinstance(value, float) else value for value in (audit.get(name, "") for name in names))
    return "AUDIT: " + "".join('"{}",'.format(str(value).replace('"', '""')) for value in values)
