"""`factbus import`."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from factbus.cli import UsageError
from factbus.cli.operator import operator_target
from factbus.cli.options import Json, new_app
from factbus.cli.output import note, print_json, progress, say
from factbus.cli.views import view_items
from factbus.client.connection import BlockingConnection
from factbus.client.http import Http
from factbus.client.modes import Async, finish
from factbus.client.sending import send
from factbus.connectors.importers.files import STDIN, find_files
from factbus.connectors.importers.follow import Follower
from factbus.connectors.importers.importer import Importer, Options
from factbus.connectors.importers.run import ImportProblem, ImportRun, Tally, known_importers, load_importer
from factbus.errors import InvalidError, NotFoundError, UnavailableError
from factbus.features.access_map.api import LIST_GRANT_SETS
from factbus.text import counted

POLL_SECONDS = 0.5
MAX_ALIKE_SHOWN = 10

app = new_app("import")


@app.default
def import_(
    kind: str,
    /,
    *paths: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    follow: bool = False,
    prefix: str | None = None,
    timezone: str | None = None,
    by_application: bool = False,
    server: str | None = None,
    origin: str | None = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    json: Json = False,
) -> int:
    """Import audit logs, grants and agent traffic. Only the facts leave this machine, and a repeat adds nothing.

    Args:
        kind: pgaudit, cloudtrail, tetragon, mcp, a2a, claude-hooks, grants, or an importer that you have installed.
        paths: Files, which may be gzipped, and folders. `-` is standard input.
        follow: Keep importing as the files grow and rotate, until interrupted.
        prefix: For pgaudit's stderr logs, the server's log_line_prefix. The common ones need not be given.
        timezone: For pgaudit, the server's log_timezone, if it is not UTC.
        by_application: For pgaudit, tell apart agents that share a role, as ROLE/APPLICATION.
        server: For mcp and a2a, the name of the server or agent that answered.
        origin: For mcp and a2a, the name of the agent that called.
        settings: NAME=VALUE, for an importer that you have installed.
    """
    importer = _importer(kind)
    follow = follow and paths != (STDIN,)  # standard input is always read until it ends
    if follow and (STDIN in paths or not importer.can_follow):
        raise UsageError(f"--follow cannot be used with {'`-` among other paths' if importer.can_follow else kind}.")
    files = _files(paths, importer, may_be_none=follow)
    http = Http(BlockingConnection(operator_target()), Async)
    options = Options(
        paths=files,
        prefix=prefix,
        timezone=timezone,
        by_application=by_application,
        server=server,
        origin=origin,
        settings=_settings(settings or []),
        grant_revisions={each.name: each.revision for each in view_items(LIST_GRANT_SETS)} if kind == "grants" else {},
    )
    try:
        importer(STDIN, options).framer()
    except InvalidError as error:
        raise UsageError(error.message, field=error.field, hint=error.hint) from None

    give_up = threading.Event()
    if not (follow or STDIN in paths):
        give_up.set()  # files that are not growing can simply be imported again

    with progress("Importing", unit="events") as advance:

        def publish(batch: list[bytes]) -> list[dict[str, Any]]:
            results = _publish(http, batch, give_up)
            advance(len(results))
            return results

        run = ImportRun(importer, options, publish, _reporter())
        if follow:
            _follow(Follower(run, paths), give_up)
        else:
            run.import_files(files)
    if json:
        print_json(run.tally)
    else:
        _summarise(run.tally)
    return 1 if run.tally.malformed or run.tally.rejected else 0


def _importer(kind: str) -> type[Importer]:
    known = known_importers()
    if kind not in known:
        raise UsageError(f"There is no importer `{kind}`.", hint=f"Choose from {', '.join(known)}.")
    return load_importer(known[kind])


def _files(paths: tuple[Path, ...], importer: type[Importer], *, may_be_none: bool) -> list[Path]:
    if not paths:
        raise UsageError("Name a file or folder to import, or `-` for standard input.")
    for path in paths:
        if str(path).startswith("--"):
            raise UsageError(f"There is no option {path}.", hint="`factbus import --help` lists them.")
        if may_be_none and not path.exists():
            note(f"Waiting for {path} to appear.")
    files = list(find_files(paths, importer.file_patterns))
    if not (files or may_be_none):
        raise NotFoundError(f"No file in {paths[0]} is named like {' or '.join(importer.file_patterns)}.")
    return files


def _settings(pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise UsageError("--set takes NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def _publish(http: Http[Async], batch: list[bytes], give_up: threading.Event) -> list[dict[str, Any]]:
    has_waited = False
    while True:
        try:
            return [msgspec.to_builtins(receipt) for receipt in finish(send(http, batch))]
        except UnavailableError as error:
            if give_up.is_set():
                raise
            if not has_waited:
                note(f"{error.message} Trying again until it answers.")
            has_waited = True
            time.sleep(2)


def _follow(follower: Follower, give_up: threading.Event) -> None:
    """Poll until a signal. The first lets the last lines be read and counted; a second does not wait."""

    def stop(number: int, _: object) -> None:
        give_up.set()
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    while not give_up.is_set():
        follower.poll()
        time.sleep(POLL_SECONDS)
    follower.poll()
    follower.stop()


def _reporter() -> Callable[[ImportProblem], None]:
    """Shows each problem, but not thousands alike, as a wrong --prefix would give."""
    seen: Counter[tuple[str, str]] = Counter()

    def report(problem: ImportProblem) -> None:
        seen[key := (problem.file, problem.message)] += 1
        if seen[key] <= MAX_ALIKE_SHOWN:
            say(f"{problem}: {problem.message}", err=True)
        if seen[key] == MAX_ALIKE_SHOWN + 1:
            note("More like this in that file are counted and not shown.")

    return report


def _summarise(tally: Tally) -> None:
    read = f"{counted(tally.records, 'record')} in {counted(tally.files, 'file')}"
    say((f"Imported {counted(tally.imported, 'event')}", "bold"), f" from {read}.")
    lines = [
        *((count, name) for name, count in tally.by_type.most_common()),
        (tally.duplicates, "already imported"),
        *((count, f"skipped: {reason}") for reason, count in tally.skipped.most_common()),
        (tally.malformed, "malformed"),
        (tally.rejected, "refused by the server"),
    ]
    for count, what in lines:
        if count:
            say(f"{count:>9,}  {what}")
