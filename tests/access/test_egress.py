"""Which hosts are dialled for a target, with and without a proxy. Nothing here opens a connection."""

from ipaddress import ip_network

import pytest

from factbus.access.addresses import AddressGuard, AddressRefusedError, UnresolvedError, parse_url
from factbus.access.egress import Egress, ProxyBypass
from factbus.errors import InvalidError
from factbus.server.settings import Settings

NAMES = {"mixed.test": ["127.0.0.2", "127.0.0.1"], "forbidden.test": ["127.0.0.2"]}
PROXY = "http://proxy.test"


async def hosts_to_dial(url, proxy=None, *bypass):
    async def resolve(host):
        return NAMES.get(host, [])

    guard = AddressGuard([ip_network("127.0.0.1/32")], resolve)
    return await Egress(guard, proxy=proxy, bypass=ProxyBypass.parse(bypass)).hosts_to_dial(parse_url(url))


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


async def test_a_host_that_bypasses_the_proxy_is_guarded_as_if_there_were_none():
    assert await hosts_to_dial("https://mixed.test", PROXY, "test") == ["127.0.0.1"]
    with pytest.raises(AddressRefusedError):
        await hosts_to_dial("https://forbidden.test", PROXY, "test")
    with pytest.raises(UnresolvedError):
        await hosts_to_dial("https://unknown.test", PROXY, "test")


def test_the_bypass_list_takes_domains_addresses_and_networks():
    bypass = Settings(proxy_bypass=("Corp.test, .a.test,*.b.test", "faß.test 10.0.0.0/8 [::1]")).bypassed_hosts
    direct = ["corp.test", "x.y.CORP.test.:8088", "a.test", "x.b.test", "faß.test", "10.1.2.3", "[::1]"]
    proxied = ["notcorp.test", "corp.test.other.test", "fass.test", "11.0.0.1", "10.0.0.1.test"]
    assert [host for host in direct + proxied if bypass.covers(parse_url(f"https://{host}/"))] == direct


@pytest.mark.parametrize("entry", ["https://corp.test", "corp.test:8088", "*", "10.0.0.0/33", "10.0.0.256"])
def test_a_bypass_entry_that_could_match_nothing_is_refused(entry):
    with pytest.raises(InvalidError, match="--proxy-bypass is wrong"):
        Settings(proxy_bypass=(entry,)).check()


@pytest.mark.parametrize(
    ("typed", "host"),
    [
        ("faß.test", "xn--fa-hia.test"),
        ("βόλος.test:8443", "xn--nxasmm1c.test"),
        ("BÜCHER\u3002test", "xn--bcher-kva.test"),
        ("My_Host.test", "my_host.test"),
    ],
)
def test_names_are_read_by_idna_2008(typed, host):
    assert parse_url(f"https://{typed}/").host == host


def test_a_name_with_a_hidden_joiner_is_refused():
    with pytest.raises(InvalidError):
        parse_url("https://a\u200db.test/")
