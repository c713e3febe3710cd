"""`factbus agents`."""

from typing import Annotated, Any

from cyclopts import Parameter

from factbus.api.operation import Operation
from factbus.cli.operator import call
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import Columns, note, show, show_table
from factbus.cli.views import view_items
from factbus.features.agents import api
from factbus.features.agents.api import EVERY_AGENT
from factbus.text import dollars

app = new_app("agents")

AgentName = Annotated[str, Parameter(help="The agent's name, or '*' in quotes for every agent.")]
ReasonOption = Annotated[str | None, Parameter(help="Why. It is sealed in the log.")]

_COLUMNS: Columns = {
    "Agent": "name",
    "State": "state",
    "Gated": "gated",
    "Last seen": "last_seen_at",
    f"Spend, {api.SPEND_DAYS} days": lambda it: None if it.spend_micro_usd is None else dollars(it.spend_micro_usd),
    "Unpriced": "unpriced_calls",
    "Latest run": lambda agent: [run.id for run in agent.recent_runs[:1]],
    "Reason": lambda agent: agent.suspension and agent.suspension.reason,
}


@app.default
@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the agents, and which of them are stopped. One that is not gated is only observed."""
    empty = "There are no agents. See `factbus tokens create --agent`."
    listing: Operation[Any] = api.LIST
    show_table(view_items(listing), _COLUMNS, json=json, csv=csv, empty=empty)


@app.command
def suspend(name: AgentName, /, *, reason: ReasonOption = None, json: Json = False) -> None:
    """Deny an agent's gated calls, approvals and leases. It can still report."""
    state = call(api.SUSPEND, name.replace("/", api.SLASH), reason=reason)
    who = "every agent" if state.name == EVERY_AGENT else state.name
    show(state, f"Suspended {who}. Gated calls are denied; an agent behind no gate is only observed.", json=json)
    if not state.known:
        note(f"No token names {state.name}. If it is misspelt, resume it and see `factbus agents list`.")


@app.command
def resume(name: AgentName, /, *, reason: ReasonOption = None, json: Json = False) -> None:
    """Lift a suspension."""
    state = call(api.RESUME, name.replace("/", api.SLASH), reason=reason)
    if state.suspended:
        outcome = f"{state.name} stays suspended, because every agent is. Lift that with `factbus agents resume '*'`."
    elif state.name == EVERY_AGENT:
        outcome = "Agents are running, except any that were suspended by name."
    else:
        outcome = f"{state.name} is not suspended."
    show(state, outcome, json=json)
    if not state.known:
        note(f"No token names {state.name}. See `factbus agents list` for the names.")
