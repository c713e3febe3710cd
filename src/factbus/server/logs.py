"""Structured logs on standard error: a fixed name plus fields, and never a payload."""

import logging
import sys
import traceback
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger


class _Logger(structlog.WriteLogger):
    """Drops a line that cannot be written. Raising would end the very thread that is reporting a full disk."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def configure_logs(level: str) -> None:
    """JSON lines, or plain ones on a terminal. Libraries' warnings take the same road."""
    described = structlog.processors.format_exc_info if level == "debug" else _failure_without_its_text
    processors: list[Processor] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso"), described]
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Logger(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=processors))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def _failure_without_its_text(_logger: WrappedLogger, _method: str, entry: EventDict) -> EventDict:
    """An exception's text may quote the value that it choked on, so only its type and place are logged."""
    info = entry.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    if isinstance(error, BaseException):
        entry["error"] = type(error).__name__
        entry["stack"] = [f"{it.filename}:{it.lineno} {it.name}" for it in traceback.extract_tb(error.__traceback__)]
    return entry
