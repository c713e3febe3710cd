"""CounterReading and replacing a tenant's price list."""

from hashlib import sha256

import msgspec

from factbus.access.principal import Principal
from factbus.features.prices import api
from factbus.features.prices.rules import PriceList, check_prices
from factbus.features.prices.tables import read_prices, save_prices
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, reads
from factbus.store.store import Store
from factbus.store.transaction import Transaction


class PriceCache:
    """Each tenant's price list, as any server last saved it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cached: dict[int, tuple[int, PriceList]] = {}

    async def get(self, tenant: Tenant) -> PriceList:
        revision, cached = await self._store.revision(tenant.id), self._cached.get(tenant.id)
        if cached is None or cached[0] != revision:
            prices = await self._store.read(lambda tx: PriceList(read_prices(tx, tenant)))
            cached = self._cached[tenant.id] = revision, prices
        return cached[1]

    def invalidate(self, change: Change) -> None:
        self._store.revise(change.tx, change.tenant.id)


@reads(api.GET)
def get_prices(tx: Transaction, principal: Principal) -> api.TenantPrices:
    """The tenant's whole price list."""
    return api.TenantPrices(prices=read_prices(tx, principal.tenant))


@changes(api.REPLACE, using=[PriceCache])
def replace_prices(
    change: Change, principal: Principal, wanted: api.TenantPrices, cache: PriceCache
) -> api.TenantPrices:
    """Replace the price list. It prices the calls that are reported from then on."""
    check_prices(wanted.prices, [f"prices[{index}]" for index in range(len(wanted.prices))])
    save_prices(change.tx, change.tenant, wanted.prices)
    digest = sha256(msgspec.json.encode(wanted)).hexdigest()
    change.record_admin("prices.replaced", change.tenant.name, count=len(wanted.prices), sha256=digest)
    cache.invalidate(change)
    return wanted
