"""Workflows on the server."""

from factbus.features.peers.caller import PeerCaller
from factbus.features.workflows import definitions, runs
from factbus.features.workflows.erasure import erase_from_workflows
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    runner = services.provide(
        runs.WorkflowRunner(services.ledger, services[PeerCaller], services.authenticator.token_in)
    )
    services.timers.handlers[runs.ADVANCE] = runner.advance
    services.ledger.steps.append(runner.wake)


FEATURE = Feature(services=[definitions, runs], erasers=[erase_from_workflows], start=start)
