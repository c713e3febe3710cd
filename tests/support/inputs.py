"""Steps of a run whose inputs are kept, sent over HTTP."""

from base64 import b64encode

from factbus.client.digests import as_json, digest
from tests.support.facts import TIME


def a_step(id, input=None, *, run="run-1", actor="agent:billing", time=TIME, **envelope):
    payload = {"tool": {"name": "refund"}, "operation_id": id, "input_digest": input and digest(input)}
    return {
        "schema_version": "1.0.0",
        "event_id": id,
        "event_type": "tool.proposed",
        "event_time": time,
        "source": {"service": "billing"},
        "actor": {"type": "ai_agent" if actor.startswith("agent:") else "human", "id": actor},
        "execution_id": run,
        "payload": payload,
        **envelope,
    }


async def send_input(caller, event_id, input):
    content = b64encode(input if isinstance(input, bytes) else as_json(input)).decode()
    return await caller.post("/v1/inputs", json={"event_id": event_id, "content": content})


async def keep(caller, id, input, **step):
    await caller.publish(a_step(id, input, **step))
    answer = await send_input(caller, id, input)
    assert answer.status_code == 204, answer.text


async def read_input(caller, input):
    """What is kept of it, or the code of the refusal."""
    answer = await caller.get(f"/v1/inputs/{digest(input)}")
    return answer.json()["input"] if answer.is_success else answer.json()["error"]["code"]
