"""The tokens that the tests of work and peers act as, and a check of every work event that such a test leaves."""

import json

import pytest
from jsonschema import Draft202012Validator, FormatChecker

from factbus.operations.timers import Timers
from tests.support.work import Worker, agent, person

# Every text that people write in these tests has a space, and no id, state or hash has one.
PROSE = " "


@pytest.fixture(scope="session")
def validators(shared):
    catalog = json.loads((shared / "spec" / "catalog.json").read_text())
    return {
        entry["type"]: Draft202012Validator(
            {"anyOf": [catalog["schemas"][name] for name in entry["payload"]]}, format_checker=FormatChecker()
        )
        for entry in catalog["events"]
    }


@pytest.fixture
async def admin(server, validators):
    yield Worker(server.owner, sid="admin-1")
    for event in await server.owner.events("work.*"):
        validators[event["Type"]].validate(event["Payload"])
        assert event["Source"] == "factbus.work"
        assert PROSE not in json.dumps(event["Payload"], separators=(",", ":"))


@pytest.fixture
async def ada(server, admin):
    return await agent(server, "ada")


@pytest.fixture
async def bob(server, admin):
    return await agent(server, "bob")


@pytest.fixture
async def editor(server, admin):
    return await person(server, "erin")


@pytest.fixture
def slow_timers(server, monkeypatch):
    """No timer fires, as when the task is between two servers."""

    async def doze(_timers, _tenant):
        await server.clock.sleep(0.01)

    monkeypatch.setattr(Timers, "settle", doze)
