"""A case as one HTML page that has no script and fetches nothing."""

from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from msgspec import Struct

from factbus.features.auditing.reports.case import CaseFile, CaseRun
from factbus.features.executions import reading, sentences
from factbus.proofs.ranges import Ranges, ranges_text
from factbus.server.console.wording import number, spelt_out
from factbus.text import counted


class UnprovenFacts(Struct, kw_only=True):
    """What a server knows beside the log, as far as the report's maker may read it. No export proves any of it.

    Attributes:
        names: People, by pseudonym.
        inputs: Kept inputs, by digest.
        masked: The digests of those in which something was replaced.
        policies: Policies' present names, by id.
        remarks: For an approval's id, its reason and its deciders' notes, each after the words that introduce it.
    """

    names: dict[str, str] = {}
    inputs: dict[str, str] = {}
    masked: set[str] = set()
    policies: dict[str, str] = {}
    remarks: dict[str, list[tuple[str, str]]] = {}


def render_report(case: CaseFile, unproven: UnprovenFacts | None = None) -> bytes:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = sentences.quoted, sentences.thing, sentences.describe, sentences.vote_verb, sentences.access_verb
    figures = reading.cost_in_words, counted, number, ranges_text, _day, _clock, _spans, _contents
    templates.filters |= {function.__name__.lstrip("_"): function for function in (*words, sentences.ruling, *figures)}
    page = templates.get_template("report.html").render(
        case=case, unproven=unproven or UnprovenFacts(), is_from_server=unproven is not None
    )
    return page.encode(errors="replace")


def _shown(value: object) -> object:
    return "" if value is None else value if isinstance(value, Markup) else spelt_out(str(value))


def _day(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time.day} {time:%B %Y}"


def _clock(time: datetime) -> str:
    return f"{time.astimezone(UTC):%H:%M:%S}"


def _contents(run: CaseRun) -> str:
    """Only what is there. A run that records no call to a model, or no effect, may well have had some."""
    read = run.reading
    attempts = [attempt for operation in read.operations for attempt in operation.attempts]
    counts = (
        (sum(step.type == "model.called" for step in read.steps), "call to a model", "calls to a model"),
        (sum(bool(operation.attempts) for operation in read.operations), "use of a tool", "uses of a tool"),
        (sum(len(attempt.effects) for attempt in attempts), "effect in another system", "effects in other systems"),
        (len(read.accesses), "access to a file or other resource", "accesses to files or other resources"),
    )
    *most, last = [counted(*each) for each in counts if each[0]] or [counted(len(read.steps), "step")]
    return f"{', '.join(most)} and {last}" if most else last


def _spans(seqs: list[int]) -> list[tuple[int, int]]:
    return list(Ranges((seq, seq) for seq in sorted(set(seqs))))
