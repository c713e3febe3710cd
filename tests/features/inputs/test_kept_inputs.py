"""An input is kept only under the digest that was sealed for it, masked, and outside the log."""

import pytest
import sqlalchemy as sa

from factbus.api.inputs import MAX_INPUT_BYTES
from factbus.client.digests import digest
from factbus.features.inputs.masking import masked_input
from factbus.features.inputs.tables import kept_inputs
from factbus.features.privacy.search import rows_of
from tests.support.inputs import a_step, keep, read_input, send_input

REFUND = {"invoice": "INV-canary-7", "amount": 4200, "password": "hunter2-hunter2"}


async def test_an_auditor_reads_a_masked_input_and_that_is_recorded(server):
    agent, auditor = await server.caller("agent"), await server.caller("auditor")
    await keep(agent, "step", REFUND)
    assert (await send_input(agent, "step", REFUND)).status_code == 204

    kept = await auditor.ok("GET", f"/v1/inputs/{digest(REFUND)}")
    assert kept["input"] == REFUND | {"password": "[redacted:credential]"}
    assert (kept["masked"], kept["execution_id"]) == (True, "run-1")
    for caller in (agent, await server.caller("viewer"), await server.caller("approver")):
        assert await read_input(caller, REFUND) == "forbidden"
    assert await read_input(await server.tenant("other"), REFUND) == "not_found"

    tenant = await server.services.ledger.tenant("default")
    rows = await server.services.store.read(lambda tx: list(map(str, rows_of(tx, tenant))))
    assert not [row for row in rows if "canary" in row or "hunter2" in row]
    [read] = [row for row in rows if "input.read" in row]
    assert auditor.token_id in read


async def test_no_other_input_can_be_put_under_a_digest(server):
    agent, other = await server.caller("agent", agent="billing"), await server.caller("agent", agent="other")
    await agent.publish(a_step("step", REFUND), a_step("bare"))
    forged = REFUND | {"amount": 1}
    assert (await send_input(agent, "step", forged)).json()["error"]["code"] == "digest_mismatch"
    assert (await send_input(agent, "bare", REFUND)).json()["error"]["code"] == "digest_mismatch"
    assert (await send_input(agent, "unknown", REFUND)).status_code == 404
    assert (await send_input(other, "step", REFUND)).status_code == 404
    assert await read_input(server.owner, REFUND) == "not_found"

    successor = await server.caller("agent", agent="billing")
    assert (await send_input(successor, "step", REFUND)).status_code == 204
    await keep(agent, "forged", forged)
    source = sa.select(kept_inputs.c.content).filter_by(digest=digest(forged))
    await server.services.store.write(lambda tx: tx.execute(sa.update(kept_inputs).values(content=tx.scalar(source))))
    assert await read_input(server.owner, REFUND) == "not_found"


@pytest.mark.one_database
async def test_an_input_is_bounded_in_size(server):
    largest = b"x" * MAX_INPUT_BYTES
    await keep(server.owner, "largest", largest)
    assert await read_input(server.owner, largest) == largest.decode()
    assert (await send_input(server.owner, "largest", largest + b"x")).status_code == 413
    assert (await server.owner.get("/v1/inputs/nonsense")).json()["error"]["field"] == "digest"


@pytest.mark.parametrize(
    ("content", "kept", "is_masked"),
    [
        (b'{"amount":4200,"to":"kim@example.test"}', {"amount": 4200, "to": "kim@example.test"}, False),
        (b'{"cards":["4111 1111 1111 1111",4111111111111111]}', {"cards": ["[redacted:card]"] * 2}, True),
        (b'{"max_tokens":100000,"password":482913}', {"max_tokens": 100000, "password": "[redacted:credential]"}, True),
        (b'{"amount":9000,"amount":1}', '{"amount":9000,"amount":1}', False),
        (b"caf\xe9", "caf\ufffd", True),
        (b"[" * 5000 + b"]" * 5000, "[" * 5000 + "]" * 5000, False),
    ],
    ids=["plain", "cards", "numbers", "repeated key", "not text", "deep"],
)
def test_what_is_kept_of_an_input(content, kept, is_masked):
    assert masked_input(content) == (kept, is_masked)


async def test_an_erasure_reaches_inputs_that_name_the_person_or_are_theirs(server):
    naming, theirs, unrelated = {"note": "Dear Kim,\nhello"}, {"amount": 1}, {"note": "Dear Kimberly"}
    await keep(server.owner, "naming", naming)
    await keep(server.owner, "theirs", theirs, actor="user:kim")
    await keep(server.owner, "unrelated", unrelated)
    for dry_run in (True, False):
        erased = await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": "kim", "dry_run": dry_run})
        assert (erased["records"], erased["inputs"]) == (1, 2)

    await send_input(server.owner, "naming", naming)
    await send_input(server.owner, "theirs", theirs)
    found = [await read_input(server.owner, each) for each in (naming, theirs, unrelated)]
    assert found == ["input_erased", "not_found", unrelated]
