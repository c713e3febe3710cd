"""What a database's errors mean to a caller."""

import errno
import sqlite3

import structlog
from sqlalchemy import exc

from factbus.errors import InvalidError, UnavailableError

_READ_ONLY = "25006"
_CUT_OFF = "25P03"  # for being idle in a transaction

log = structlog.get_logger()


class StoreUnavailableError(UnavailableError):
    code = "store_unavailable"
    hint = "Send the same request again shortly. If this lasts, check the database and its disk space."


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT}


def is_outage(error: BaseException) -> bool:
    """Whether the database itself failed, rather than one statement being wrong."""
    cause = error.orig if isinstance(error, exc.DBAPIError) else error
    if isinstance(cause, sqlite3.OperationalError):
        return cause.sqlite_errorcode != sqlite3.SQLITE_ERROR
    if is_disk_full(cause) or getattr(cause, "sqlstate", None) in {_READ_ONLY, _CUT_OFF}:
        return True
    if isinstance(error, exc.DBAPIError):
        return error.connection_invalidated or isinstance(error, exc.OperationalError | exc.InterfaceError)
    return isinstance(error, exc.TimeoutError)


def explain(error: Exception) -> Exception:
    """The error to hand to the caller. A driver's own text may quote a value, so it goes no further."""
    cause = error.orig if isinstance(error, exc.StatementError) else error
    sqlstate = getattr(cause, "sqlstate", None) or ""
    if isinstance(error, exc.DataError) or isinstance(cause, OverflowError | UnicodeEncodeError) or sqlstate == "54000":
        return InvalidError(
            "A value in the request cannot be stored.",
            hint="Look for a NUL character, a lone surrogate, a very long name or a number out of range.",
        )
    return unavailable(cause) if is_outage(error) else error


def unavailable(cause: BaseException | None) -> StoreUnavailableError:
    reason = getattr(cause, "sqlite_errorname", None) or type(cause).__name__
    log.warning("store_unavailable", reason=reason)
    if is_disk_full(cause) or reason in {"SQLITE_FULL", "DiskFull"}:
        return StoreUnavailableError("The server's disk is full.")
    return StoreUnavailableError(f"The database is unavailable ({reason}).")
