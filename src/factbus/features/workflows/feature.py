"""Wires workflows to the timers that move them and the events that wake them."""

from factbus.features.peers.outbound import Outbound
from factbus.features.workflows.definitions import Definitions
from factbus.features.workflows.erasure import erase_from_workflows
from factbus.features.workflows.runner import ADVANCE, Runner
from factbus.features.workflows.steps import step_kinds
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    kinds = step_kinds(services[Outbound])
    services.provide(Definitions(kinds))
    runner = services.provide(Runner(services.ledger, kinds, services.authenticator.token_in))
    services.timers.handlers[ADVANCE] = runner.advance
    services.ledger.steps.append(runner.wake)
    services.erasers.append(erase_from_workflows)


FEATURE = Feature(start=start)
