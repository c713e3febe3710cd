"""Work given to remote agents and tools, and a peer that brings its own."""

from importlib.util import find_spec

from factbus.client.clients import Client
from factbus.demo.stage import PATIENCE_SECONDS, Stage
from factbus.errors import FactbusError, MissingExtraError
from factbus.features.peers.api import Binding


def play(stage: Stage) -> None:
    if not (find_spec("a2a") and find_spec("mcp")):
        stage.warn(f"Skipped. {MissingExtraError('agents', 'Giving work to remote peers')}")
        return
    from factbus.demo.peers import serving_peers

    letters: list[str] = []
    with serving_peers(letters) as url:
        stage.owner.bindings.register("translator", "a2a", url)
        stage.owner.bindings.register("post-room", "mcp", f"{url}/mcp", tool="post_letter", text_argument="text")
        clerk = stage.agent("invoice-reviewer")
        letter = _give(clerk, "post-room", "Post the reminder for INV-7731")
        _translate(clerk)
        _receive(stage)
        lost = _await(clerk, letter, "ambiguous")
    reason = "The post room's log shows the letter."
    stage.person("reviewer", "editor").bindings.resolve(lost.id, "succeeded", reason=reason)
    stage.warn(f"A remote tool's reply was lost. It was not called again, and had posted {len(letters)} letter.")


def _translate(clerk: Client) -> None:
    _await(clerk, _give(clerk, "translator", "Translate: Your credit note is ready."), "succeeded")
    asking = _await(clerk, _give(clerk, "translator", "Translate the terms of sale."), "waiting")
    clerk.bindings.cancel(asking.id, reason="The terms are being rewritten.")
    _await(clerk, asking, "canceled")


def _receive(stage: Stage) -> None:
    supplier = stage.agent("supplier-bot")
    token = next(token for token in stage.owner.http.items("/v1/tokens") if token["name"] == "supplier-bot")
    stage.owner.bindings.register("supplier", "a2a", token_id=token["id"], inbox="agent:invoice-reviewer")
    binding = supplier.bindings.open("supplier", title="Correct the address on INV-7731")
    supplier.bindings.write(binding.id, "The corrected invoice is INV-7731-B.", state="succeeded")


def _give(clerk: Client, peer: str, title: str) -> Binding:
    item = clerk.work.create(title)
    clerk.work.transition(item.id, "item.ready")
    return clerk.bindings.start(item.id, peer)


def _await(clerk: Client, binding: Binding, state: str) -> Binding:
    binding = clerk.bindings.get(binding.id, wait=PATIENCE_SECONDS)
    if binding.state != state:
        raise FactbusError(f"The demo's binding is {binding.state}, not {state}. {binding.detail}")
    return binding
