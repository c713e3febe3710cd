"""Wires erasure, retention, and the journal that carries revocations and erasures over a restore."""

from factbus.features.privacy.copies import DatabaseCopies
from factbus.features.privacy.erasure import Privacy
from factbus.features.privacy.journal import RevocationJournal
from factbus.features.privacy.retention import Retention
from factbus.features.privacy.revocations import Revocations
from factbus.features.tokens.service import Tokens
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    folder, quarantine = services.settings.folder, services.intake.quarantine
    copies = DatabaseCopies(folder, services.store)
    copies.delete_abandoned()
    privacy = services.provide(
        Privacy(services.ledger, services.views, services[Tokens], quarantine, copies, services.erasers)
    )
    journal = RevocationJournal(folder, services.store.installation_id)
    revocations = services.provide(Revocations(services.ledger, journal, services[Tokens], privacy, copies))
    services[Tokens].after_revoke.append(revocations.note_new)
    privacy.after_erase.append(revocations.note_new)
    await services.run_in_background(revocations.keep_current)
    if age := services.settings.retention:
        retention = Retention(services.ledger, services.views, quarantine, copies, age)
        await retention.start()
        services.tasks.add("retention", retention.run)


FEATURE = Feature(start=start)
