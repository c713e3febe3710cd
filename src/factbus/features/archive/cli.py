"""`factbus archive`."""

from msgspec.structs import replace

from factbus.cli.operator import call
from factbus.cli.options import Json, new_app
from factbus.cli.output import progress, show
from factbus.features.archive import api
from factbus.text import counted

_TIMEOUT_SECONDS = 600

app = new_app("archive")


@app.command
def status(*, json: Json = False) -> int:
    """Show how much of each log is archived, and how much is due. Exits 1 if something stands in the way."""
    answer = call(api.STATUS)
    problems = [*filter(None, [answer.problem]), *(problem for log in answer.logs for problem in log.problems)]
    if answer.place is None:
        show(answer, "This server has no archive. Start it with --archive to move old records to one.", json=json)
    else:
        heading = f"Records older than {answer.hot} move to {answer.place}"
        show(answer, heading, *map(_sentence, answer.logs), *problems, json=json)
    return 1 if problems else 0


@app.command
def run(*, json: Json = False) -> None:
    """Move every record that is due, and return when that is done. The server also does this by itself."""
    with progress("Archiving") as advance:
        answer = call(api.RUN, timeout=_TIMEOUT_SECONDS)
        advance(moved := answer.moved)
        while answer.has_more:
            answer = call(api.RUN, timeout=_TIMEOUT_SECONDS, until=answer.until)
            advance(answer.moved)
            moved += answer.moved
    sentence = f"Moved {counted(moved, 'record')}. All that arrived by {answer.until:%Y-%m-%d %H:%M:%S}Z are archived."
    show(replace(answer, moved=moved), sentence, json=json)


def _sentence(log: api.ArchivedLog) -> str:
    archived = f"{log.archived:,} of {counted(log.records, 'record')} archived"
    pending = f" {counted(log.pending, 'segment')} to be written." if log.pending else ""
    files = f"{counted(log.segments, 'segment')} of {log.bytes / 1e6:,.1f} MB"
    return f"{log.tenant}: {archived}, in {files}. {log.due:,} due.{pending}"
