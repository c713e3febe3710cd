"""Erasing a person takes their name and their words out of shared work, and leaves the work."""

import sqlalchemy as sa

from factbus.store.columns import metadata
from tests.support.work import EVIDENCE, person, refused


def everything_stored(tx):
    tables = (table for name, table in metadata.tables.items() if name.startswith(("work_", "command_")))
    return repr([tx.rows(sa.select(table)) for table in tables])


async def test_erased_person_is_in_no_row(server, admin, ada):
    zoe, once = await person(server, "zoë.quill"), {"Idempotency-Key": "once"}
    id = await zoe.ready("Ask Zoë.Quill about it", owner="user:zoë.quill", acceptance=["It suits zoë.quill"])
    await zoe.lease(id, holder_sid="zoë.quill/laptop")
    await zoe.do(id, "acceptance.evaluate", key="c1", state="passed", **EVIDENCE)
    await zoe.do(id, "decision.set", key="go", statement="Go ahead", rationale="My canary sings")
    await zoe.post("/handoffs", work_item_id=id, target="agent:ada", note="My canary is ill")
    await ada.post("/decision-requests", work_item_id=id, key="when", question="By when?", decider="user:zoë.quill")
    await ada.post("/messages", once, recipient="user:zoë.quill", content="Your canary is here")
    kept = await admin.send("agent:ada", "Tell zoë.quill and zoë.quillon")

    await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": "zoë.quill"})

    stored = (await server.services.store.read(everything_stored)).lower()
    assert "canary" not in stored
    assert "zoë.quill" not in stored.replace("zoë.quillon", "")
    assert (await ada.message(kept))["content"] == "Tell [erased] and zoë.quillon"
    item = await admin.do(id, "item.assign", owner="agent:ada")
    assert (item["title"], item["acceptance"][0]["state"]) == ("Ask [erased] about it", "passed")
    repeat = ada.post("/messages", once, recipient="user:zoë.quill", content="Your canary is here")
    assert await refused(repeat) == (409, "answer_erased")
