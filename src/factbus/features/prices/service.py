"""Reading and replacing a tenant's price list."""

from hashlib import sha256

import msgspec

from factbus.access.principal import Principal
from factbus.features.prices.rules import PriceList, TenantPrices, check_prices
from factbus.features.prices.tables import read_prices, save_prices
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant


class Prices:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._cached: dict[int, tuple[int, PriceList]] = {}

    async def get(self, principal: Principal) -> TenantPrices:
        principal.require("finops:spend:read")
        return TenantPrices(prices=await self._store.read(lambda tx: read_prices(tx, principal.tenant)))

    async def replace(self, principal: Principal, wanted: TenantPrices) -> TenantPrices:
        principal.require("finops:budget:write")
        check_prices(wanted.prices, [f"prices[{index}]" for index in range(len(wanted.prices))])

        def save(change: Change) -> None:
            save_prices(change.tx, change.tenant, wanted.prices)
            digest = sha256(msgspec.json.encode(wanted)).hexdigest()
            change.record_admin("prices.replaced", change.tenant.name, count=len(wanted.prices), sha256=digest)
            self._store.revise(change.tx)

        await self._ledger.change(principal.tenant, save, by=principal.id)
        return wanted

    async def in_force(self, tenant: Tenant) -> PriceList:
        """The list as any server last saved it."""
        revision, cached = await self._store.revision(), self._cached.get(tenant.id)
        if cached is None or cached[0] != revision:
            prices = await self._store.read(lambda tx: PriceList(read_prices(tx, tenant)))
            cached = self._cached[tenant.id] = revision, prices
        return cached[1]
