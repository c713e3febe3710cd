"""`factbus executions`."""

from datetime import datetime
from typing import Any

from factbus.cli.operator import connect
from factbus.cli.options import Csv, Json, Limit, Since, Until, new_app
from factbus.cli.output import Columns, cell, print_json, say, show_fields, show_table
from factbus.cli.text import counted
from factbus.cli.views import warn_if_stale
from factbus.client.http import segment
from factbus.errors import NotFoundError
from factbus.features.events.cli.event_lines import joined, key_name, ruling, step_summary, tool_name

app = new_app("executions")

_RUN_COLUMNS = {"ID": "id", "Started": "started_at", "Actor": "actor_id", "Steps": "step_count", "Name": "name"}


@app.command(name="list")
def list_(
    *,
    actor: str | None = None,
    since: Since = None,
    until: Until = None,
    gaps: bool = False,
    limit: Limit = 50,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List runs, the latest first.

    Args:
        actor: Only this actor's runs.
        gaps: Of the runs within `--limit`, show only those whose evidence has gaps.
    """
    http = connect()
    runs = list(http.items("/v1/executions", actor=actor, since=since, until=until, limit=limit))
    if not gaps:
        show_table(runs, _RUN_COLUMNS, json=json, csv=csv, empty="No runs were found.")
        return
    checked = [run | {"gaps": http.get(f"/v1/executions/{segment(run['id'])}")["gaps"]} for run in runs]
    columns = _RUN_COLUMNS | {"Gaps": lambda run: sorted({gap["kind"] for gap in run["gaps"]})}
    empty = f"No gaps in the latest {counted(len(runs), 'run')}."
    show_table([run for run in checked if run["gaps"]], columns, json=json, csv=csv, empty=empty)


@app.command
def show(id: str, *, json: Json = False) -> None:
    """Print a run's timeline, and point out its gaps.

    Args:
        id: The execution's id.
    """
    run = connect().get(f"/v1/executions/{segment(id)}")
    if json:
        print_json(run)
        return
    about = {"execution": run["id"], "name": run["name"], "actor": run["actor_id"], "started": run["started_at"]}
    show_fields(about | {"part_of": run["parent_execution_id"]})
    say("")
    first_day = run["started_at"][:10]
    columns: Columns = {
        "Time (UTC)": lambda step: _clock(step["time"]).removeprefix(f"{first_day} "),
        "Seq": "seq",
        "Step": "type",
        "Details": _details,
    }
    show_table(run["steps"], columns, empty="None of its steps can be shown.")
    if approvals := [(each, approval) for each in run["operations"] for approval in each["approvals"]]:
        _heading("Approvals")
        for operation, approval in approvals:
            say(f"  {tool_name(operation) or operation['operation_id']}: {_approval(approval)}")
    if run["children"]:
        _heading("Child runs")
        show_table(run["children"], _RUN_COLUMNS)
    say("")
    if run["gaps"] or not (run["stale"] or run["damaged"]):
        _show_gaps(run["gaps"])
    warn_if_stale(run)


@app.command
def find(system: str, id: str, *, json: Json = False) -> None:
    """Trace a thing in another system back to its attempt, approval, policy decision and input.

    Args:
        system: The system, as the agent named it when confirming: `erp`, say.
        id: What that system calls the thing.
    """
    effects = list(connect().items("/v1/effects", system=system, id=id))
    if not effects:
        raise NotFoundError(f"No recorded run had an effect on {id} in {system}.", hint="Names must match exactly.")
    if json:
        print_json(effects)
        return
    for number, effect in enumerate(effects):
        if number:
            say("")
        decision = effect["policy_decision"]
        fields = {
            "execution": joined(effect["execution_id"], _by(effect)),
            "tool": tool_name(effect),
            "operation": joined(effect["operation_id"], key_name(effect)),
            "attempt": f"{effect['attempt']}, {effect['outcome'] or 'no outcome'}, {cell(effect['started_at'])}",
            "policy": ruling(decision) if decision else "no decision was recorded",
            "approval": _approval(effect["approval"]) if effect["approval"] else "none",
            "input": effect["input_digest"],
            "records": [f"#{seq}" for seq in effect["seqs"]],
        }
        show_fields(fields)
        _show_gaps(effect["gaps"])


def _details(step: dict[str, Any]) -> str:
    details = step_summary(step["type"], step["payload"])
    if step["type"] != "approval.recorded":
        return details
    return joined(details, _by(step), None if step["source"] == "factbus.governance" else "claimed")


def _clock(time: str) -> str:
    return datetime.fromisoformat(time).replace(tzinfo=None).isoformat(" ", "milliseconds")


def _by(item: dict[str, Any]) -> str | None:
    return f"by {item['actor']['id']}" if item.get("actor") else None


def _approval(approval: dict[str, Any]) -> str:
    votes = (f"{vote['decision']} {_by(vote) or ''}".strip() for vote in approval["decisions"])
    claimed = "claimed by the producer only" if approval["claimed"] else None
    return joined(approval["id"], approval["status"], *votes, claimed)


def _heading(text: str) -> None:
    say("")
    say((text, "bold"))


def _show_gaps(gaps: list[dict[str, Any]]) -> None:
    if not gaps:
        say(("No gaps.", "green"))
    for gap in gaps:
        records = ", ".join(f"#{seq}" for seq in gap["seqs"][:8]) + (", ..." if len(gap["seqs"]) > 8 else "")
        say(("Gap: ", "yellow"), gap["message"], (f" ({records})", "dim"))
