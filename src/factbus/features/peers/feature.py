"""Wires bindings to remote peers."""

from factbus.features.peers.courier import Courier
from factbus.features.peers.dialling import Dialler
from factbus.features.peers.erasure import erase_from_bindings
from factbus.features.peers.inbound import lose_bindings_of_token
from factbus.features.peers.moves import BINDING_TIMER
from factbus.features.peers.outbound import Outbound
from factbus.features.peers.specs import Specs
from factbus.features.peers.steering import HANG_UP
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    specs = services.provide(Specs(services.store.vault, services.guard))
    dialler = Dialler(specs, services.guard, ca_file=services.settings.ca_file, proxy=services.settings.proxy)
    courier = services.provide(Courier(services.ledger, dialler))
    services.provide(Outbound(courier))
    services.exits.push_async_callback(courier.close)
    services.timers.handlers[BINDING_TIMER] = courier.check
    services.store.signals.listen(HANG_UP, dialler.hang_up)
    services.on_revoke.append(lose_bindings_of_token)
    services.erasers.append(erase_from_bindings)


FEATURE = Feature(start=start)
