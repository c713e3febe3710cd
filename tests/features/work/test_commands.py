"""The `work`, `messages` and `handoffs` commands, as people and scripts use them."""

import shlex
from hashlib import sha256

import pytest

pytestmark = pytest.mark.one_database


@pytest.fixture
def run(cli):
    """Runs a line that must succeed, and returns what it printed: decoded, if it asked for JSON."""

    async def run(line, who=None):
        ran = await cli(*shlex.split(line), token=who and who.caller.token)
        assert ran.code == 0, ran.err
        return ran.json if "--json" in line else ran.out

    return run


async def test_item_is_planned_claimed_proven_and_completed(run, cli, ada, editor, tmp_path):
    (tmp_path / "report.txt").write_bytes(b"All match")
    id = (await run("work create 'Close the books' --criterion 'It balances' --brief 'Line 1\nLine 2' --json"))["id"]
    await run(f"work criterion {id} 'It is tidy' --key tidy --optional")
    await run(f"work update {id} --priority 3 --if-match 2")
    later = (await run("work create Report --ready --json"))["id"]
    assert "is blocked" in await run(f"work depend {later} {id}")
    await run(f"work ready {id}")
    assert "with fence 1" in await run("work claim --ttl 10m", ada)
    assert (await cli("work", "claim", "--wait", "10ms", token=ada.caller.token)).code == 1
    await run(f"work renew {id} --fence 1", ada)
    assert "agent:ada" in await run("work list --status active")
    await run(f"work evaluate {id} c1 passed --evidence {tmp_path / 'report.txt'} --fence 1", ada)
    decision = (await run(f"work decide {id} tidy 'Leave it' --json", editor))["result_id"]
    await run(f"work evaluate {id} tidy waived --decision {decision}", ada)
    assert "Line 1\nLine 2" in await run(f"work show {id}", ada)
    assert "in review" in await run(f"work submit {id} --fence 1", ada)
    await run(f"work undecide {id} tidy", editor)
    await run(f"work complete {id}", editor)
    await run(f"work archive {id}")
    shown = await run(f"work show {later} --json")
    assert shown["dependencies"][0]["acceptance"][0]["evidence_hash"] == sha256(b"All match").hexdigest()

    refused = await cli("work", "ready", later)
    assert (refused.code, "item.unblock" in refused.err) == (1, True)


async def test_admin_steps_in(run, admin, ada):
    id = await admin.ready()
    await run(f"work claim {id} --session night", ada)
    assert id in await run("work end-session night")
    await run(f"work takeover {id}")
    await run(f"work release {id} --fence 3")
    await run(f"work claim {id}", ada)
    assert "is blocked" in await run(f"work revoke {id} --reason 'It loops'")
    await run(f"work unblock {id}")
    assert "owned by agent:ada" in await run(f"work assign {id} ada")
    assert "owned by nobody" in await run(f"work assign {id} nobody")
    await run(f"work block {id} --reason 'Not yet'")
    assert "is canceled" in await run(f"work cancel {id} --reason 'Not ever'")
    assert "is failed" in await run(f"work fail {await admin.draft()} --reason 'It cannot be done'")


async def test_messages_requests_and_handoffs(run, admin, ada, bob, editor):
    first = (await run("messages send bob 'Red \x1b[31malert' --ack-within 5m --escalate-to erin --json", ada))["id"]
    inbox = await run("messages inbox --wait 5s", bob)
    assert ("from agent:ada" in inbox, "\x1b" in inbox) == (True, False)
    await run(f"messages retract {first}", ada)
    assert "late" in await run(f"messages ack {first}", bob)
    assert "to user:erin" in await run(f"messages reroute {first} erin")
    assert "unmet_terminal" in await run(f"messages show {first}", ada)
    assert "alert" not in await run("messages list --state retracted --csv", editor)

    id = await admin.ready(owner="ada")
    request = (await run(f"work ask {id} erin 'Which tone?' --key tone --option firm --option kind --json", ada))["id"]
    assert "firm, kind" in await run("work requests --state pending", editor)
    assert "resolved: kind" in await run(f"work respond {request} resolve kind", editor)

    for answer, who in [("withdraw", ada), ("reject", bob), ("accept", bob)]:
        handoff = (await run(f"handoffs offer {id} bob --expires-in 10m --json", ada))["id"]
        await run(f"handoffs {answer} {handoff}", who)
    assert [it["state"] for it in await run("handoffs list --json", bob)] == ["accepted", "rejected", "withdrawn"]
    assert "agent:bob" in await run(f"handoffs show {handoff} --wait 5s")
