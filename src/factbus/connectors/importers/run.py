"""One import: files in, batches of events out, and an account of every record."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from factbus.connectors.importers.files import STDIN, GrowingFile
from factbus.connectors.importers.importer import Importer, Options, Skipped, masked
from factbus.errors import FactbusError, InvalidError
from factbus.events.event import Event
from factbus.events.masking import excerpt
from factbus.text import NotUtf8Error

BATCH_EVENTS = 1000
BATCH_BYTES = 4 * 2**20
MAX_PROBLEMS_KEPT = 100

GROUP = "factbus.importers"
_BUILT_IN = {
    "pgaudit": "pgaudit:PgAudit",
    "cloudtrail": "cloudtrail:CloudTrail",
    "tetragon": "tetragon:Tetragon",
    "mcp": "mcp:McpListings",
    "a2a": "a2a:A2aTasks",
    "claude-hooks": "claude_hooks:ClaudeHooks",
    "grants": "grants:Grants",
}

# Publishes events, and returns the server's result for each.
Send = Callable[[list[bytes]], list[dict[str, Any]]]


def known_importers() -> dict[str, EntryPoint]:
    """The importers by name: ours, and those that installed packages offer."""
    ours = {name: EntryPoint(name, f"{__package__}.{target}", GROUP) for name, target in _BUILT_IN.items()}
    return ours | {entry.name: entry for entry in entry_points(group=GROUP) if entry.name not in ours}


def load_importer(entry: EntryPoint) -> type[Importer]:
    try:
        importer = entry.load()
    except Exception as error:
        raise FactbusError(f"The importer `{entry.name}` ({entry.value}) cannot be loaded: {error}.") from error
    if not (isinstance(importer, type) and issubclass(importer, Importer)):
        raise FactbusError(f"The importer `{entry.name}` ({entry.value}) is not a subclass of Importer.")
    return importer


class Position(Struct, frozen=True):
    file: str
    line: int | None = None
    record: int | None = None

    def __str__(self) -> str:
        if self.line is None:
            return self.file
        shares_its_line = self.record is not None and self.record > self.line
        return f"{self.file}, line {self.line}" + (f", record {self.record}" if shares_its_line else "")


class ImportProblem(Position, frozen=True, kw_only=True):
    message: str


class Tally(Struct):
    """What became of the records. `problems` lists the first of those that were malformed or refused."""

    files: int = 0
    records: int = 0
    imported: int = 0
    by_type: Counter[str] = field(default_factory=Counter)
    duplicates: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    malformed: int = 0
    rejected: int = 0
    problems: list[ImportProblem] = []


class ImportRun:
    """Gathers events into batches, and counts. `report` is called with each problem as it is found."""

    def __init__(
        self, importer: type[Importer], options: Options, send: Send, report: Callable[[ImportProblem], None]
    ) -> None:
        self.importer = importer
        self.options = options
        self.tally = Tally()
        self._send = send
        self._report = report
        self._batch: list[tuple[bytes, str, Position]] = []
        self._batch_bytes = 0

    def import_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            file = FileImport(self, path)
            file.advance()
            file.end()
        self.flush()

    def take(self, convert: Callable[[], Iterable[Event | Skipped | InvalidError]], position: Position) -> None:
        """Account for what one record gives. Whatever goes wrong with it, the next record is still read."""
        outcomes: list[tuple[bytes, str] | Skipped | InvalidError] = []
        try:
            for each in convert():
                outcomes.append((msgspec.json.encode(masked(each)), each.type) if isinstance(each, Event) else each)
        except InvalidError as error:
            outcomes.append(error)
        except msgspec.DecodeError as error:
            outcomes.append(InvalidError(f"{error}."))
        except Exception as error:  # an importer's own fault, whose text might quote the record
            outcomes.append(InvalidError(f"The importer failed on this record ({type(error).__name__})."))
        for result in outcomes:
            if isinstance(result, Skipped):
                self.tally.skipped[result.reason] += 1
            elif isinstance(result, InvalidError):
                self.malformed(result, position)
            else:
                self._queue(*result, position)

    def malformed(self, error: InvalidError, position: Position) -> None:
        self.tally.malformed += 1
        self._problem(str(error), position)

    def flush(self) -> None:
        if not self._batch:
            return
        results = self._send([body for body, _, _ in self._batch])
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        for (_, event_type, position), result in zip(batch, results, strict=True):
            error = result.get("error", {})
            if result["status"] == "accepted":
                self.tally.imported += 1
                self.tally.by_type[event_type] += 1
            # A record with no time of its own is stamped anew by each import, so only its id is the same.
            elif result["status"] == "duplicate" or error.get("code") == "event_id_reused":
                self.tally.duplicates += 1
            else:
                self.tally.rejected += 1
                said = f"{error.get('message', result['status'])} {error.get('hint', '')}".rstrip()
                self._problem(f"The server refused it: {said}", position)

    def _queue(self, body: bytes, type: str, position: Position) -> None:
        self._batch.append((body, type, position))
        self._batch_bytes += len(body)
        if len(self._batch) >= BATCH_EVENTS or self._batch_bytes >= BATCH_BYTES:
            self.flush()

    def _problem(self, message: str, position: Position) -> None:
        problem = ImportProblem(position.file, position.line, position.record, message=excerpt(message, 500))
        if len(self.tally.problems) < MAX_PROBLEMS_KEPT:
            self.tally.problems.append(problem)
        self._report(problem)


class FileImport:
    """The import of one file."""

    def __init__(self, run: ImportRun, path: Path) -> None:
        self.tail = GrowingFile(path)
        self.failure: InvalidError | None = None
        self._run = run
        self._importer = run.importer(path, run.options)
        self._framer = self._importer.framer()
        self._line: int | None = None
        self._records = 0
        self._is_utf8 = True
        run.tally.files += 1

    def advance(self) -> None:
        """Import the records that have been completed since the last call."""
        pieces = self.tail.read()
        while True:
            try:
                text = next(pieces)
            except StopIteration:
                return
            except InvalidError as error:
                self.failure = error
                return
            self._feed(text, last=False)
            if self.tail.path == STDIN:
                self._run.flush()  # the next read may wait for hours

    def end(self, *, whole: bool = True) -> None:
        """The file has no more to give. Unless it is `whole`, an unfinished last line is left for a later import."""
        self.tail.close()
        if whole and not self.failure:
            self._feed(self.tail.read_last(), last=True)
        self.report_failure()
        self._run.take(self._importer.finish, Position(str(self.tail.path)))

    def report_failure(self) -> None:
        if self.failure:
            self._run.malformed(self.failure, Position(str(self.tail.path), self._line, self._records or None))
            self.failure = None

    def _feed(self, text: str, *, last: bool) -> None:
        self._is_utf8 = self._is_utf8 and _is_utf8(text)
        for line, record in self._framer.feed(text, last=last):
            self._line = line
            self._records += 1
            self._run.tally.records += 1
            position = Position(str(self.tail.path), self._line, self._records)
            if isinstance(record, InvalidError):
                cause = InvalidError(f"{record.message} The file is not all UTF-8 text.", hint=NotUtf8Error.hint)
                self._run.malformed(record if self._is_utf8 else cause, position)
            elif self._is_utf8 or _is_utf8(record):
                self._run.take(partial(self._importer.convert, record), position)
            else:
                self._run.malformed(InvalidError("The record is not UTF-8 text.", hint=NotUtf8Error.hint), position)


def _is_utf8(value: object) -> bool:
    try:
        msgspec.json.encode(value, enc_hook=vars)
    except UnicodeEncodeError:
        return False
    return True
