"""Goes when the overview page calls `api.STATUS`."""

from functools import partial

from factbus.features.auditing.ledger import get_ledger
from factbus.server.services import Services


class Auditing:
    def __init__(self, services: Services) -> None:
        self.status = partial(get_ledger, services)
