"""Policies on the server."""

from factbus.features.policies.service import Policies
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    policies = services.provide(Policies(services.ledger))
    services.policy_validators |= policies.validators  # type: ignore[arg-type]
    policies.validators = services.policy_validators  # type: ignore[assignment]


FEATURE = Feature(start=start)
