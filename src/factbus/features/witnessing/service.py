"""The witnesses as an auditor reads them."""

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.features.witnessing import api
from factbus.features.witnessing.problems import MEANINGS
from factbus.features.witnessing.tables import witness_problems
from factbus.ledger.signing.cosigned import read_cosigned
from factbus.ledger.tree import read_head
from factbus.operations.handlers import serves
from factbus.proofs.cosignatures import WitnessKey
from factbus.server.services import Services
from factbus.store.transaction import Transaction


@serves(api.WITNESSES)
async def list_witnesses(services: Services, principal: Principal) -> api.Witnesses:
    """How much of the log each witness has cosigned, and why not more."""
    tenant = principal.tenant

    def read(tx: Transaction) -> api.Witnesses:
        latest = {each.witness: each for each in read_cosigned(tx, services.store, tenant)}
        problems = {row.witness: row for row in tx.rows(sa.select(witness_problems).filter_by(tenant_id=tenant.id))}

        def status(key: WitnessKey) -> api.WitnessStatus:
            last, row = latest.get(key), problems.get(str(key))
            size, time = (last.checkpoint.size, last.time) if last else (None, None)
            problem, since = (f"It {MEANINGS[row.problem].words}.", row.since) if row else (None, None)
            return api.WitnessStatus(key.name, str(key), size, time, problem, since)

        asked = [each.key for each in services.settings.witnesses if each.witnesses(tenant.name)]
        return api.Witnesses(read_head(tx, tenant).size, list(map(status, asked)))

    return await services.store.read(read)
