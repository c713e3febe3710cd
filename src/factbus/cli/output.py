"""What commands print: sentences, tables, JSON, CSV and progress. Any text may be passed in; it stays text."""

import csv as csv_format
import json as json_format
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from textwrap import indent
from typing import Any

import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from factbus.cli.text import printable

# A heading, and the name of the row's field for it or a function of the row.
Columns = Mapping[str, str | Callable[[Any], object]]

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.\d+)?(?:Z|\+00:00)")
_NUMBER = re.compile(r"-?\$?[\d,]+(?:\.\d+)?%?")


def say(*parts: str | tuple[str, str], err: bool = False) -> None:
    """Print one line. A part is text, or text with a style: `say(("Valid.", "green"), " 12 records")`."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    _console(err=err).print(Text.assemble(*((printable(text), style) for text, style in styled)), soft_wrap=True)


def note(text: str) -> None:
    """A remark for the person, kept out of what is piped."""
    say((text, "dim"), err=True)


def print_json(value: object, *, line: bool = False) -> None:
    """Print a document, or with `line` one line of a stream."""
    print(json_format.dumps(msgspec.to_builtins(value), indent=None if line else 2), flush=True)


def show(answer: object, *sentences: str, json: bool) -> None:
    """What a command did: the server's answer as JSON, or else the sentences."""
    if json:
        print_json(answer)
        return
    for sentence in sentences:
        say(sentence)


def show_fields(item: object, *, json: bool = False) -> None:
    """One thing, a field a line. Empty fields are left out."""
    if json:
        print_json(item)
        return
    filled = {name: cell(value) for name, value in msgspec.to_builtins(item).items() if value not in (None, "", [], {})}
    width = max(map(len, filled), default=0)
    for name, text in filled.items():
        say((f"{name.replace('_', ' '):<{width}}  ", "dim"), text)


def show_table(
    rows: Iterable[Any], columns: Columns, *, json: bool = False, csv: bool = False, empty: str = "Nothing to show."
) -> None:
    """A list. JSON is an array of the whole rows; the table and CSV hold the columns."""
    if json:
        _print_array(rows)
        return
    values = ([pick(row) if callable(pick) else _field(row, pick) for pick in columns.values()] for row in rows)
    if csv:
        writer = csv_format.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_csv_cell, columns))
        writer.writerows(map(_csv_cell, row) for row in values)
    elif cells := [[cell(value) for value in row] for row in values]:
        _print_table([printable(heading) for heading in columns], cells)
    else:
        say(empty)


def cell(value: object) -> str:
    """A value as people read it."""
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case str():
            return f"{time[1]} {time[2]}Z" if (time := _TIME.fullmatch(value)) else printable(value)
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
        case list() | tuple():
            return ", ".join(map(cell, value))
    return printable(msgspec.json.encode(value).decode())


@contextmanager
def progress(doing: str, *, total: int | None = None, unit: str = "") -> Iterator[Callable[[int], None]]:
    """A bar on the terminal, if there is one, while the block runs. Call what it yields with each amount done."""
    console = _console(err=True)
    amount = TextColumn(f"{{task.completed:,}} {unit}") if unit else TaskProgressColumn()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), amount, TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(printable(doing), total=total)
        yield lambda done: bar.advance(task, done)


def _field(row: Any, name: str) -> object:
    return row.get(name) if isinstance(row, Mapping) else msgspec.to_builtins(getattr(row, name))


def _print_array(rows: Iterable[object]) -> None:
    """Row by row, so that a whole log fits through."""
    opening = "["
    for row in rows:
        print(opening, indent(json_format.dumps(msgspec.to_builtins(row), indent=2), "  "), sep="\n", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_table(headings: list[str], rows: list[list[str]]) -> None:
    """Columns are never cut, since an id that is cut short cannot be pasted. A long last column wraps."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(cell_len, (heading, *column))) for heading, column in zip(headings, columns, strict=True)]
    numeric = [all(_NUMBER.fullmatch(text) for text in column if text) and any(column) for column in columns]

    def line(row: list[str]) -> str:
        gaps = (" " * (width - cell_len(text)) for width, text in zip(widths, row, strict=True))
        padded = (gap + text if right else text + gap for text, gap, right in zip(row, gaps, numeric, strict=True))
        return "  ".join(padded).rstrip()

    say((line(headings), "bold"))
    print(*map(line, rows), sep="\n")


def _csv_cell(value: object) -> object:
    if isinstance(value, int | float) or value is None:
        return value
    text = printable(value) if isinstance(value, str) else cell(value)
    # A spreadsheet would run such a cell as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def _console(*, err: bool) -> Console:
    return _Console(stderr=err, highlight=False)
