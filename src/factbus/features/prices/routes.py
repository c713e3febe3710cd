"""A tenant's own prices."""

from litestar import Router, get, post, put
from litestar.params import JSONBody

from factbus.features.prices.rules import TenantPrices
from factbus.features.prices.service import Prices
from factbus.features.telemetry.calls.repricing import RepricePeriod, Repricer, RepriceResult
from factbus.server.http.request import Request


@get()
async def get_prices(request: Request) -> TenantPrices:
    """The tenant's whole price list."""
    return await request.services[Prices].get(request.principal)


@put()
async def replace_prices(request: Request, data: JSONBody[TenantPrices]) -> TenantPrices:
    """Replace the price list. It prices the calls that are reported from then on."""
    return await request.services[Prices].replace(request.principal, data)


@post("/reprice", status_code=200)
async def reprice(request: Request, data: JSONBody[RepricePeriod]) -> RepriceResult:
    """Apply the price list to past calls, through reversals."""
    return await request.services[Repricer].reprice(request.principal, data)


ROUTES = [Router("/v1/m/finops/prices", tags=["spend"], route_handlers=[get_prices, replace_prices, reprice])]
