"""`factbus publish`."""

import gzip
import sqlite3
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from hashlib import sha256
from io import BufferedIOBase
from json import dumps
from pathlib import Path
from typing import Annotated, cast

import msgspec
from cyclopts import Parameter

from factbus.api.events import Problem, Receipt
from factbus.cli import UsageError
from factbus.cli.operator import operator_target
from factbus.cli.options import Json, new_app
from factbus.cli.output import note, print_json, progress, say
from factbus.client.connection import BlockingConnection
from factbus.client.http import Http
from factbus.client.modes import Async, finish
from factbus.client.sending import send
from factbus.client.wire import Envelope
from factbus.errors import InvalidError, TooLargeError, UnavailableError
from factbus.events.fingerprints import KEYED
from factbus.events.limits import read_json
from factbus.features.events.cli.json_files import FoundValue, read_values
from factbus.text import NotUtf8Error, counted

CHUNK_BYTES = 2**19
MOST_ERRORS_SHOWN = 1000

app = new_app("publish")


@app.default
def publish(*files: Annotated[str, Parameter(allow_leading_hyphen=True)], json: Json = False) -> int:
    """Publish events from files. Publishing a file again adds nothing, so mend what was refused and repeat.

    Args:
        files: One event, a JSON array or JSON Lines, in UTF-8. A name that ends in `.gz` is inflated; `-` is stdin.
    """
    if not files:
        raise UsageError("No file was named.", hint="Name one or more, or `-` for stdin.")
    if options := [name for name in files if name.startswith("-") and name != "-"]:
        raise UsageError(f"There is no option {options[0]}.")
    size = sum(Path(name).stat().st_size for name in files if name != "-")
    http = Http(BlockingConnection(operator_target()), Async)
    tally = _Tally(quiet=json)
    try:
        with progress("Publishing", total=None if "-" in files else size) as advance:
            for name in files:
                _publish_file(http, name, tally, advance)
    except UnavailableError as error:
        error.hint = f"{tally.summary()} Run the same command again to send the rest. {error.hint or ''}".strip()
        raise
    if json:
        print_json(tally.document())
    else:
        say(tally.summary())
    return 1 if tally.counts["rejected"] else 0


def _publish_file(http: Http[Async], name: str, tally: "_Tally", advance: Callable[[int], None]) -> None:
    place, number = "stdin" if name == "-" else name, 0
    with closing(_DerivedIds()) as ids:
        for values in read_values(_chunks(name, advance)):
            prepared = [_prepared(found, ids) for found in values]
            receipts = iter(finish(send(http, [event for event in prepared if isinstance(event, bytes)])))
            for found, event in zip(values, prepared, strict=True):
                number += 1
                receipt = next(receipts) if isinstance(event, bytes) else Receipt("rejected", error=event)
                tally.add(receipt, place, found.line, number)
    if not number:
        note(f"There are no events in {place}.")


def _chunks(name: str, advance: Callable[[int], None]) -> Iterator[bytes]:
    with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
        content = cast(BufferedIOBase, gzip.open(file) if name.lower().endswith(".gz") else file)  # noqa: SIM115
        done = 0
        try:
            # read1 hands over what a pipe has so far, so that a slow writer's events do not wait for a full chunk.
            while chunk := content.read1(CHUNK_BYTES):
                yield chunk
                if file.seekable():
                    advance(file.tell() - done)
                    done = file.tell()
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InvalidError(f"{name} is not a whole gzip file: {error}.") from error


def _prepared(found: FoundValue, ids: "_DerivedIds") -> bytes | Problem:
    if found.problem:
        return Problem("invalid_json", found.problem)
    if not isinstance(found.value, dict):
        return Problem("invalid", "An event is a JSON object, and this is not.")
    try:
        text = found.text.encode()
    except UnicodeError:
        return Problem("invalid_json", "This is not UTF-8.", hint=NotUtf8Error.hint)
    envelope = Envelope(found.value)
    if envelope.id is not None or envelope.has_time:
        return text
    envelope.stamp(ids.next_for(found.value))
    try:
        read_json(text)  # Encoding it again would hide a repeated key from the server.
        return envelope.encode()
    except (InvalidError, TooLargeError) as error:
        return Problem(**error.describe())


class _DerivedIds:
    """Ids for events with neither id nor time, from their content and how often the file has held it so far.

    Equal lines thus stay separate events, and mending one line changes no other's id. The counts are on disk.
    """

    def __init__(self) -> None:
        self._seen = sqlite3.connect("")
        self._seen.execute("CREATE TABLE seen (digest TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")

    def next_for(self, event: object) -> str:
        digest = sha256(dumps(event, sort_keys=True).encode()).hexdigest()[:32]
        count = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times"
        [(times,)] = self._seen.execute(count, (digest,))
        return f"{KEYED}{digest}-{times}"

    def close(self) -> None:
        self._seen.close()


class _Tally:
    def __init__(self, *, quiet: bool) -> None:
        self.counts = Counter[str]()
        self._errors: list[dict[str, object]] = []
        self._quiet = quiet
        self._last_place = ("", 0)

    def add(self, receipt: Receipt, file: str, line: int, number: int) -> None:
        self.counts[receipt.status] += 1
        shares_line, self._last_place = self._last_place == (file, line), (file, line)
        if not (error := receipt.error) or len(self._errors) == MOST_ERRORS_SHOWN:
            return
        self._errors.append({"file": file, "line": line, "event": number, **msgspec.to_builtins(error)})
        if not self._quiet:
            place = f"{file}, line {line}" + (f", event {number}" if shares_line else "")
            field = f"{error.field}: " if error.field and error.field not in error.message else ""
            say((f"{place}: ", "bold"), f"{field}{error.message} {error.hint or ''}".strip(), err=True)

    def summary(self) -> str:
        others = {
            "duplicate": "already there",
            "quarantined": "quarantined",
            "rejected": "refused" + (f" (the first {MOST_ERRORS_SHOWN:,} are shown)" if self._cut() else ""),
        }
        rest = "".join(f", {self.counts[status]:,} {words}" for status, words in others.items() if self.counts[status])
        return f"{counted(self.counts['accepted'], 'event')} accepted{rest}."

    def document(self) -> dict[str, object]:
        return {
            "accepted": self.counts["accepted"],
            "duplicates": self.counts["duplicate"],
            "rejected": self.counts["rejected"],
            "quarantined": self.counts["quarantined"],
            "errors": self._errors,
        }

    def _cut(self) -> bool:
        return self.counts["rejected"] > len(self._errors)
