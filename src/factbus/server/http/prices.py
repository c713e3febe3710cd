"""A tenant's own prices."""

from litestar import Router, get, post, put
from litestar.params import JSONBody

from factbus.connectors.calls.repricing import RepricePeriod, Repricer, RepriceResult
from factbus.prices.rules import TenantPrices
from factbus.prices.service import Prices
from factbus.server.http.call import Call


@get()
async def get_prices(request: Call) -> TenantPrices:
    """The tenant's whole price list."""
    return await request.hub[Prices].get(request.principal)


@put()
async def replace_prices(request: Call, data: JSONBody[TenantPrices]) -> TenantPrices:
    """Replace the price list. It prices the calls that are reported from then on."""
    return await request.hub[Prices].replace(request.principal, data)


@post("/reprice", status_code=200)
async def reprice(request: Call, data: JSONBody[RepricePeriod]) -> RepriceResult:
    """Apply the price list to past calls, through reversals."""
    return await request.hub[Repricer].reprice(request.principal, data)


ROUTES = [Router("/v1/m/finops/prices", tags=["spend"], route_handlers=[get_prices, replace_prices, reprice])]
