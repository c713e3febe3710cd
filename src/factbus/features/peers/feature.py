"""Remote peers on the server."""

from factbus.features.peers import bindings, inbound, specs
from factbus.features.peers.caller import PeerCaller
from factbus.features.peers.calls import PeerConnector
from factbus.features.peers.erasure import erase_from_bindings
from factbus.features.peers.moves import BINDING_TIMER
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    egress = services.settings.egress(services.guard)
    connector = PeerConnector(services.provide(services.store.vault), egress)
    caller = services.provide(PeerCaller(services.ledger, connector))
    services.exits.push_async_callback(caller.close)
    services.timers.handlers[BINDING_TIMER] = caller.check
    services.store.signals.listen(bindings.HANG_UP, connector.hang_up)


FEATURE = Feature(
    services=[specs, bindings, inbound],
    erasers=[erase_from_bindings],
    on_revoke=[inbound.lose_bindings_of_token],
    start=start,
)
