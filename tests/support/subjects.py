"""Events that name actors, runs and sessions, and a way to make the index's parts small enough to cross."""

import uuid

from factbus.ledger.index import lookups, view
from tests.support.facts import TIME


def a_step(type="tool.proposed", *, run="run-1", actor="agent:billing", id=None, time=TIME, source="api", **payload):
    if type.startswith(("tool.", "effect.")):
        payload = {"tool": {"name": "erp.refund"}, "operation_id": "op-1", **payload}
    who = {"type": "human" if "@" in actor else "ai_agent", "id": actor}
    envelope = {"ID": id or str(uuid.uuid4()), "Type": type, "Source": source, "Time": time}
    return envelope | {"Payload": payload, "Context": {"execution_id": run, "actor": who}}


def an_effect(number, *, system="erp", **step):
    return a_step(
        "effect.confirmed", external_reference={"system": system, "type": "credit_note", "id": number}, **step
    )


def shrink_index(monkeypatch):
    for module in (lookups, view):
        monkeypatch.setattr(module, "SEGMENT_SIZE", 16)
        monkeypatch.setattr(module, "BLOCK_SIZE", 4)
    monkeypatch.setattr(lookups, "_MAX_RANGES", 3)


async def settle(server):
    assert await server.services.views.catch_up(await server.services.ledger.tenant("default"), seconds=None)
