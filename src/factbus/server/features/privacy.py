"""Wires erasure, retention, and the journal that carries revocations and erasures over a restore."""

from factbus.privacy.copies import DatabaseCopies
from factbus.privacy.erasure import Privacy
from factbus.privacy.journal import RevocationJournal
from factbus.privacy.retention import Retention
from factbus.privacy.revocations import Revocations
from factbus.server.hub import Hub


async def install(hub: Hub) -> None:
    folder, quarantine = hub.settings.folder, hub.intake.quarantine
    copies = DatabaseCopies(folder, hub.store)
    copies.delete_abandoned()
    privacy = hub.provide(Privacy(hub.ledger, hub.views, hub.tokens, quarantine, copies, hub.erasers))
    journal = RevocationJournal(folder, hub.store.installation_id)
    revocations = hub.provide(Revocations(hub.ledger, journal, hub.tokens, privacy, copies))
    hub.tokens.after_revoke.append(revocations.note_new)
    privacy.after_erase.append(revocations.note_new)
    await hub.run_in_background(revocations.keep_current)
    if age := hub.settings.retention:
        retention = Retention(hub.ledger, hub.views, quarantine, copies, age)
        await retention.start()
        hub.duties.add("retention", retention.run)
