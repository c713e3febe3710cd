"""Wires erasure and retention."""

from factbus.privacy.copies import DatabaseCopies
from factbus.privacy.erasure import Privacy
from factbus.privacy.retention import Retention
from factbus.server.hub import Hub


async def install(hub: Hub) -> None:
    copies = DatabaseCopies(hub.settings.folder, hub.store)
    hub.provide(Privacy(hub.ledger, hub.views, hub.tokens, hub.intake.quarantine, hub.erasers))
    if age := hub.settings.retention:
        retention = Retention(hub.ledger, hub.views, hub.intake.quarantine, copies, age)
        await retention.start()
        hub.duties.add("retention", retention.run)
