"""Which hosts are dialled for a target, with and without a proxy. Nothing here opens a connection."""

from ipaddress import ip_network

import pytest

from factbus.access.addresses import AddressGuard, AddressRefusedError, UnresolvedError, parse_url
from factbus.access.egress import Egress

NAMES = {"mixed.test": ["127.0.0.2", "127.0.0.1"], "forbidden.test": ["127.0.0.2"]}
PROXY = "http://proxy.test"


async def hosts_to_dial(url, proxy=None):
    async def resolve(host):
        return NAMES.get(host, [])

    return await Egress(AddressGuard([ip_network("127.0.0.1/32")], resolve), proxy=proxy).hosts_to_dial(parse_url(url))


async def test_only_permitted_addresses_are_dialled_and_a_proxy_is_given_the_name():
    assert await hosts_to_dial("https://mixed.test") == ["127.0.0.1"]
    assert await hosts_to_dial("https://mixed.test", PROXY) == ["mixed.test"]


@pytest.mark.parametrize("proxy", [None, PROXY])
async def test_a_forbidden_address_is_refused(proxy):
    with pytest.raises(AddressRefusedError):
        await hosts_to_dial("https://forbidden.test", proxy)


async def test_a_name_that_does_not_resolve_is_left_to_a_proxy_only_over_tls():
    assert await hosts_to_dial("https://unknown.test", PROXY) == ["unknown.test"]
    for url, proxy in ("https://unknown.test", None), ("http://unknown.test", PROXY):
        with pytest.raises(UnresolvedError):
            await hosts_to_dial(url, proxy)
