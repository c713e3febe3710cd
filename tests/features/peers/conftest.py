"""Registered peers. The `admin` fixture checks every event that a test leaves behind."""

import pytest

from tests.support.peers import Agent, Tools


@pytest.fixture
async def translator(admin):
    async with Agent().serving() as peer:
        await admin.post("/binding-specs", name="translator", protocol="a2a", url=peer.url)
        yield peer


@pytest.fixture
async def tools(admin):
    async with Tools().serving() as peer:
        await admin.post(
            "/binding-specs", name="shout", protocol="mcp", url=peer.url, tool="shout", text_argument="text"
        )
        yield peer
