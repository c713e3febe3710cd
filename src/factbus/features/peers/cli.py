"""`factbus bindings`."""

from datetime import timedelta
from typing import Annotated

import msgspec
from cyclopts import Group, Parameter

from factbus.cli import UsageError
from factbus.cli.operator import sdk
from factbus.cli.options import (
    UNCONDITIONAL,
    ConditionOptions,
    Csv,
    Duration,
    Json,
    LimitOption,
    WaitOption,
    new_app,
    seconds,
)
from factbus.cli.output import Columns, note, show, show_fields, show_table
from factbus.client.modes import Sync
from factbus.features.peers.api import IN_PROGRESS, Binding, BindingOutcome, PeerAuthType, PeerProtocol, PeerState
from factbus.features.peers.client import Bindings
from factbus.features.work.cli.shared import ItemArgument, with_names

app = new_app("bindings")

_PEERS = Group("Peers", sort_key=0)
_BINDINGS = Group("Bindings", sort_key=1)
_INBOUND = Group("As a peer", sort_key=2)

BindingArgument = Annotated[str, Parameter(help="The binding's id.")]
PeerArgument = Annotated[str, Parameter(help="The peer's name, or the id of one generation.")]

_PEER_COLUMNS: Columns = {
    "Name": "name",
    "Generation": "generation",
    "Protocol": "protocol",
    "Origin": "origin",
    "Tool": "tool",
    "Inbound token": "token_id",
    "Retired": "retired_at",
}
_COLUMNS: Columns = {
    "Id": "id",
    "Peer": "spec_name",
    "Direction": "direction",
    "State": "state",
    "Code": "code",
    "Work item": "work_item_id",
}


@app.command(group=_PEERS)
def register(
    name: str,
    protocol: PeerProtocol,
    url: str | None = None,
    *,
    tool: str | None = None,
    text_argument: str | None = None,
    auth_type: PeerAuthType | None = None,
    auth_value: Annotated[str | None, Parameter(env_var="FACTBUS_PEER_AUTH_VALUE")] = None,
    auth_header_name: str | None = None,
    timeout: Duration = None,
    no_context_id: bool = False,
    token_id: str | None = None,
    silence: Duration = None,
    inbox: str | None = None,
    json: Json = False,
) -> None:
    """Register an A2A agent or an MCP tool. A name that is in use gets its next generation.

    Args:
        name: What the peer is called here.
        protocol: What it speaks.
        url: An agent's base URL or card, or an MCP server's endpoint.
        tool: The MCP tool to call.
        text_argument: The tool's argument that takes the item's title and brief.
        auth_type: How the peer is to be given `--auth-value`.
        auth_value: A token, or user:password.
        auth_header_name: The header to use for `--auth-type header`.
        timeout: One deadline for a whole call, by default a minute.
        no_context_id: For an agent that refuses a context id of ours. A lost reply then needs a person.
        token_id: The id of the agent token with which the peer may open inbound bindings.
        silence: How long an inbound peer may write nothing, by default an hour.
        inbox: Who gets the messages about items that the peer brings. By default, you.
    """
    spec = sdk(Bindings[Sync]).register(
        name,
        protocol,
        url,
        tool=tool,
        text_argument=text_argument,
        auth_type=auth_type,
        auth_value=auth_value,
        auth_header_name=auth_header_name,
        timeout_seconds=seconds(timeout),
        send_context_id=not no_context_id,
        token_id=token_id,
        silence_seconds=seconds(silence),
        inbox=inbox,
    )
    show(spec, f"Registered {spec.name}, generation {spec.generation}.", json=json)


@app.command(group=_PEERS)
def peers(*, retired: bool = False, json: Json = False, csv: Csv = False) -> None:
    """List the peers.

    Args:
        retired: With the generations that take no new bindings.
    """
    found = sdk(Bindings[Sync]).peers(retired=retired)
    show_table(found, _PEER_COLUMNS, json=json, csv=csv, empty="No peers. Add one with `factbus bindings register`.")


@app.command(group=_PEERS)
def retire(peer: PeerArgument, *, json: Json = False) -> None:
    """Refuse new bindings to a peer. Those that are open go on."""
    spec = sdk(Bindings[Sync]).retire(peer)
    show(spec, f"Retired {spec.name}, generation {spec.generation}.", json=json)


@app.command(group=_BINDINGS)
def start(
    item: ItemArgument,
    peer: PeerArgument,
    *,
    text: str | None = None,
    arguments: str | None = None,
    reply_to: str | None = None,
    wait: WaitOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> int:
    """Give a ready work item to a peer. With `--wait`, exit 0 only if it succeeds.

    Args:
        text: What to send in place of the item's title and brief.
        arguments: A JSON object: a tool's arguments, or data for an agent.
        reply_to: Whose inbox gets the reply. By default, yours.
    """
    try:
        given = msgspec.json.decode(arguments or "{}", type=dict)
    except (msgspec.DecodeError, UnicodeError):
        raise UsageError("--arguments is not a JSON object.", hint="""Write, say, '{"to": "fr"}'.""") from None
    binding = sdk(Bindings[Sync], conditions).start(item, peer, text=text, arguments=given, reply_to=reply_to)
    return _follow(binding, wait, hoping_for="succeeded", json=json)


@app.command(name="list", group=_BINDINGS)
def list_(
    *, state: str | None = None, item: str | None = None, limit: LimitOption = 100, json: Json = False, csv: Csv = False
) -> None:
    """List bindings, newest first.

    Args:
        state: Only those in this state, such as ambiguous.
        item: Only those of this work item.
    """
    found = sdk(Bindings[Sync]).list(state=state, work_item_id=item, limit=limit)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No bindings.")


@app.command(name="show", group=_BINDINGS)
def show_(id: BindingArgument, *, wait: WaitOption = None, json: Json = False) -> None:
    """Show a binding."""
    binding = sdk(Bindings[Sync]).get(id, wait=seconds(wait) or 0)
    show_fields(binding if json else with_names(binding), json=json)


@app.command(group=_BINDINGS)
def answer(
    id: BindingArgument,
    text: str,
    *,
    wait: WaitOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> int:
    """Give an A2A agent the input that it waits for. With `--wait`, exit 0 only if it then succeeds.

    Args:
        text: The input.
    """
    return _follow(sdk(Bindings[Sync], conditions).answer(id, text), wait, hoping_for="succeeded", json=json)


@app.command(group=_BINDINGS)
def cancel(
    id: BindingArgument,
    *,
    reason: str | None = None,
    wait: WaitOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> int:
    """Ask the peer to stop, which cancels the item. With `--wait`, exit 0 only if it confirms.

    Args:
        reason: Why. It stays with the binding, and out of the log.
    """
    return _follow(sdk(Bindings[Sync], conditions).cancel(id, reason=reason), wait, hoping_for="canceled", json=json)


@app.command(group=_BINDINGS)
def reconcile(id: BindingArgument, *, json: Json = False) -> None:
    """Ask an A2A agent now how the work stands. The work is not sent again."""
    _report(sdk(Bindings[Sync]).reconcile(id), json=json)


@app.command(group=_BINDINGS)
def resolve(
    id: BindingArgument,
    outcome: BindingOutcome,
    *,
    reason: str,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Say how the work ended, when the peer cannot.

    Args:
        outcome: What you found.
        reason: How you know. It stays with the binding, and out of the log.
    """
    _report(sdk(Bindings[Sync], conditions).resolve(id, outcome, reason=reason), json=json)


@app.command(name="open", group=_INBOUND)
def open_(
    peer: PeerArgument,
    *,
    item: str | None = None,
    title: str | None = None,
    brief: str | None = None,
    external_id: str | None = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Open an inbound binding, under the peer's own token.

    Args:
        item: A ready work item to take on.
        title: Or else the title of a new one.
        brief: The new item's brief.
        external_id: The peer's own id for the work.
    """
    bindings = sdk(Bindings[Sync], conditions)
    _report(bindings.open(peer, work_item_id=item, title=title, brief_md=brief, external_id=external_id), json=json)


@app.command(group=_INBOUND)
def write(
    id: BindingArgument,
    content: str,
    *,
    state: PeerState | None = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Write to an inbound binding, under the peer's own token.

    Args:
        content: The message.
        state: How the work stands.
    """
    _report(sdk(Bindings[Sync], conditions).write(id, content, state=state), json=json)


def _follow(binding: Binding, wait: timedelta | None, *, hoping_for: str, json: bool) -> int:
    if wait:
        binding = sdk(Bindings[Sync]).get(binding.id, wait=wait.total_seconds())
    _report(binding, json=json)
    return int(bool(wait) and binding.state != hoping_for)


def _report(binding: Binding, *, json: bool) -> None:
    id, state, outbound = binding.id, binding.state, binding.direction == "outbound"
    show(binding, f"Binding {id} is {state}. {binding.detail}", json=json)
    if json or not outbound:
        return
    if binding.message_id and state not in IN_PROGRESS:
        note(f"Read the peer's last reply with: factbus messages show {binding.message_id}")
    if state == "waiting":
        note(f"Give it input with: factbus bindings answer {id} TEXT")
    if state == "ambiguous":
        note(f"It will not be sent again. Once you know: factbus bindings resolve {id} OUTCOME --reason TEXT")
