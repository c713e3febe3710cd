import pytest


@pytest.fixture
async def agent(server):
    return await server.caller("agent", agent="deployer", user="ana")


@pytest.fixture
async def dana(server):
    return await server.caller("approver", user="dana")


@pytest.fixture
async def eli(server):
    return await server.caller("approver", user="eli")
