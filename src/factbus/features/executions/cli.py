"""`factbus executions`."""

from datetime import datetime

import msgspec

from factbus.cli.event_summaries import joined, ruling, step_summary
from factbus.cli.operator import call
from factbus.cli.options import Csv, Json, LimitOption, SinceOption, UntilOption, new_app
from factbus.cli.output import Columns, cell, note, print_json, say, show_fields, show_table
from factbus.cli.output import show as show_answer
from factbus.cli.views import view_items, warn_if_incomplete
from factbus.errors import NotFoundError
from factbus.events.record import Actor
from factbus.features.executions import api
from factbus.features.executions.reading import cost_in_words
from factbus.features.executions.sentences import access_verb, input_text
from factbus.features.inputs import api as inputs_api
from factbus.text import counted

app = new_app("executions")

_RUN_COLUMNS = {"ID": "id", "Started": "started_at", "Actor": "actor_id", "Steps": "step_count", "Name": "name"}


@app.command(name="list")
def list_(
    *,
    actor: str | None = None,
    since: SinceOption = None,
    until: UntilOption = None,
    gaps: bool = False,
    limit: LimitOption = 50,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List runs, the latest first.

    Args:
        actor: Only this actor's runs.
        gaps: Of the runs within `--limit`, show only those whose evidence has gaps.
    """
    runs = view_items(api.LIST, actor=actor, since=since, until=until, limit=limit)
    if not gaps:
        show_table(runs, _RUN_COLUMNS, json=json, csv=csv, empty="No runs were found.")
        return
    timelines = [call(api.GET, run.id) for run in runs]
    checked = [msgspec.to_builtins(run) | {"gaps": each.gaps} for run, each in zip(runs, timelines, strict=True)]
    columns = _RUN_COLUMNS | {"Gaps": lambda run: sorted({gap.kind for gap in run["gaps"]})}
    empty = f"No gaps in the latest {counted(len(runs), 'run')}."
    if not all(timeline.is_whole for timeline in timelines):
        empty = "No gap was found, but these runs may be incomplete."
    show_table([run for run in checked if run["gaps"]], columns, json=json, csv=csv, empty=empty)


@app.command
def show(id: str, *, json: Json = False) -> None:
    """Print a run's timeline, and point out its gaps.

    Args:
        id: The execution's id.
    """
    run = call(api.GET, id)
    if json:
        print_json(run)
        return
    about = {"execution": run.id, "name": run.name, "actor": run.actor_id, "started": run.started_at}
    show_fields(about | {"part_of": run.parent_execution_id, "cost": _cost(run)})
    say("")
    columns: Columns = {
        "Time (UTC)": lambda step: _clock(step.time).removeprefix(f"{run.started_at.date()} "),
        "Seq": "seq",
        "Step": "type",
        "Details": _details,
    }
    show_table(run.steps, columns, empty="None of its steps can be shown.")
    if approvals := [(each, approval) for each in run.operations for approval in each.approvals]:
        _heading("Approvals")
        for operation, approval in approvals:
            say(f"  {operation.tool.name if operation.tool else operation.operation_id}: {_approval(approval)}")
    if inputs := dict.fromkeys(
        (each.tool and each.tool.name, each.input_digest) for each in run.operations if each.input_digest
    ):
        _heading("Inputs")
        for tool, digest in inputs:
            say(f"  {tool}: {digest}")
    if touched := dict.fromkeys((each.resource_kind, each.mode, each.resource) for each in run.accesses):
        _heading("Touched")
        for kind, mode, resource in touched:
            say(f"  {access_verb(kind, mode)} {resource}")
    if run.children:
        _heading("Child runs")
        show_table(run.children, _RUN_COLUMNS)
    say("")
    if run.gaps or run.is_whole:
        _show_gaps(run.gaps)
    warn_if_incomplete(run)


@app.command
def find(system: str, id: str, *, json: Json = False) -> None:
    """Trace a thing in another system back to its attempt, approval, policy decision and input.

    Args:
        system: The system, as the agent named it when confirming: `erp`, say.
        id: What that system calls the thing.
    """
    effects = view_items(api.FIND_EFFECTS, system=system, id=id)
    if not effects:
        raise NotFoundError(f"No recorded run had an effect on {id} in {system}.", hint="Names must match exactly.")
    if json:
        print_json(effects)
        return
    for number, effect in enumerate(effects):
        if number:
            say("")
        decision = effect.policy_decision
        fields = {
            "execution": joined(effect.execution_id, _by(effect.actor)),
            "tool": effect.tool and effect.tool.name,
            "operation": joined(effect.operation_id, effect.idempotency_key and f"key {effect.idempotency_key}"),
            "attempt": f"{effect.attempt}, {effect.outcome or 'no outcome'}, {cell(effect.started_at)}",
            "policy": ruling(msgspec.to_builtins(decision)) if decision else "no decision was recorded",
            "approval": _approval(effect.approval) if effect.approval else "none",
            "input": effect.input_digest,
            "records": [f"#{seq}" for seq in effect.seqs],
        }
        show_fields(fields)
        _show_gaps(effect.gaps)


@app.command(name="input")
def input_(digest: str, *, json: Json = False) -> None:
    """Show an input that was kept. Reading it is put on the record.

    Args:
        digest: A step's `input_digest`.
    """
    kept = call(inputs_api.READ, digest)
    if not json:
        note(f"Record {kept.seq} seals this input's digest." + " Parts of it are masked." * kept.masked)
    show_answer(kept, *input_text(kept.input).splitlines(), json=json)


def _cost(run: api.Timeline) -> str | None:
    unknown = f"{counted(run.missing_costs, 'call')} not counted" if run.missing_costs else None
    return joined(cost_in_words(run.costs), unknown) or None


def _details(step: api.TimelineStep) -> str:
    details = step_summary(step.type, step.payload)
    if step.type != "approval.recorded":
        return details
    return joined(details, _by(step.actor), None if step.source == api.GOVERNANCE_SOURCE else "claimed")


def _clock(time: datetime) -> str:
    return time.replace(tzinfo=None).isoformat(" ", "milliseconds")


def _by(actor: Actor | None) -> str | None:
    return f"by {actor.id}" if actor else None


def _approval(approval: api.OperationApproval) -> str:
    votes = (f"{vote.decision} {_by(vote.actor) or ''}".strip() for vote in approval.decisions)
    claimed = "claimed by the producer only" if approval.claimed else None
    return joined(approval.id, approval.status, *votes, claimed)


def _heading(text: str) -> None:
    say("")
    say((text, "bold"))


def _show_gaps(gaps: list[api.Gap]) -> None:
    if not gaps:
        say(("No gaps.", "green"))
    for gap in gaps:
        records = ", ".join(f"#{seq}" for seq in gap.seqs[:8]) + (", ..." if len(gap.seqs) > 8 else "")
        say(("Gap: ", "yellow"), gap.message, (f" ({records})", "dim"))
