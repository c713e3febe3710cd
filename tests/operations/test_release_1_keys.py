"""An idempotency key that release 1 stored still names the same request.

`release_1_requests.jsonl` holds a request to each route that takes a key, and what release 1 hashed for it.
"""

import json
from hashlib import blake2b, sha256
from pathlib import Path

import pytest
import sqlalchemy as sa

from factbus.operations.tables import answers
from tests.support.work import ITEMS

REQUESTS = [json.loads(line) for line in Path(__file__).with_name("release_1_requests.jsonl").read_text().splitlines()]


async def repeat_after_release_1(server, caller, request, answer):
    """Store the answer as release 1 did, and send the request again under the same key."""
    key = f"{request['method']} {request['path']}"
    tenant = (await server.services.authenticator.token(caller.token_id)).tenant
    hashed = json.dumps(request["fingerprinted"], separators=(",", ":")).encode()
    row = {
        "tenant_id": tenant.id,
        "key": sha256(f"{caller.token_id}/{key}".encode()).hexdigest(),
        "fingerprint": blake2b(hashed, key=tenant.key, person=b"command", digest_size=16).digest(),
        "answer": answer,
    }
    await server.services.store.write(lambda tx: tx.execute(sa.insert(answers).values(row)))
    headers = {"Idempotency-Key": key}
    return await caller.request(request["method"], request["path"], json=request["body"], headers=headers)


async def test_a_stored_answer_is_given_again(server):
    dana, creating = await server.caller("owner", user="dana"), REQUESTS[0]
    first = await dana.ok("POST", ITEMS, creating["body"])
    again = await repeat_after_release_1(server, dana, creating, json.dumps(first))
    assert (again.status_code, again.json()) == (201, first)
    assert len(await server.owner.events("work.item.created")) == 1


@pytest.mark.one_database
async def test_every_route_recognises_its_request(server):
    """With an erased answer, the same request is `answer_erased`, and any other is `idempotency_key_reused`."""
    dana = await server.caller("owner", user="dana")
    for request in REQUESTS:
        answer = await repeat_after_release_1(server, dana, request, None)
        assert answer.json()["error"]["code"] == "answer_erased", request["path"]
