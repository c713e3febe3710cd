"""Ids for Gemini CLI's tool calls, which come with none. Each hook is a new process, so they are counted in a file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import platformdirs

from factbus.connectors.coding_agents import GEMINI, call_id_from_input
from factbus.connectors.hooks import HookedCall, HookStep, ToolHook
from factbus.errors import InvalidError
from factbus.ids import new_id

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS steps (session, call, step, tool, stamp, operation, number, day DEFAULT CURRENT_DATE);
    CREATE INDEX IF NOT EXISTS steps_by_session ON steps (session, tool);
    CREATE INDEX IF NOT EXISTS steps_by_day ON steps (day);
    BEGIN IMMEDIATE;
    DELETE FROM steps WHERE day < date('now', '-90 days');
"""
# The newest call with this input that has not ended.
_RUNNING = """
    SELECT operation FROM steps WHERE session = :session AND tool = :tool AND call = :call
    GROUP BY operation HAVING count(*) = sum(step = 'proposed') ORDER BY max(rowid) DESC
"""


def identify(hook: ToolHook, step: HookStep) -> tuple[HookedCall, str | None]:
    """The call, and the key of this step's events. The same input given again gets the same ones.

    An outcome's key is the tool and how many of its calls have ended that way before. The server numbers the calls in
    Gemini's telemetry likewise, so that a call which both report counts once.
    """
    if not hook.session_id:
        raise InvalidError("A tool call's hook needs a `session_id`.")
    row = {
        "session": hook.session_id,
        "tool": hook.tool_name,
        "call": call_id_from_input(hook.tool_name, hook.arguments),
        "step": step,
        "stamp": hook.timestamp or new_id(),
    }
    with _steps() as database:

        def first(columns: str, *same: str) -> tuple[str | int, ...]:
            alike = " AND ".join(f"{name} = :{name}" for name in ("session", "tool", *same))
            return database.execute(f"SELECT {columns} FROM steps WHERE {alike}", row).fetchone() or ()

        if not (known := first("operation, number", "call", "step", "stamp")):
            running = None if step == "proposed" else database.execute(_RUNNING, row).fetchone()
            [repeat] = first("count(DISTINCT operation)", "call")
            operation = running[0] if running else call_id_from_input(hook.tool_name, hook.arguments, int(repeat))
            known = (operation, *first("count(*)", "step"))
            database.execute(
                "INSERT INTO steps (session, tool, call, step, stamp, operation, number) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*row.values(), *known),
            )
    call = HookedCall(GEMINI, hook, hook.session_id, str(known[0]))
    return call, None if step == "proposed" else f"{hook.tool_name}#{known[1]}"


@contextmanager
def _steps() -> Iterator[sqlite3.Connection]:
    folder = platformdirs.user_state_path("factbus") / "hook"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / "gemini-calls.sqlite")) as database, database:
        database.executescript(_SCHEMA)
        yield database
